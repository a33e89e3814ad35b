// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_vocabulary.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/base/utf8.h"
#include "engine/export/merge_scores.h"
#include "engine/import/chat.h"
#include "engine/import/gguf.h"
#include "engine/text/tokenizer.h"

namespace plangate {
namespace {

enum TokenType : std::int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
constexpr auto kStopKeys = names("eos", "eot", "eom");

void add_stop_keys(const std::vector<Token>& stops, GgufWriter& writer) {
  for (std::size_t i = 0; i < std::min(stops.size(), kStopKeys.size()); ++i)
    writer.add_size(fmt::format("tokenizer.ggml.{}_token_id", kStopKeys[i]), stops[i]);
}

// A fixture's tokenizer is made up, and its text is noise, so nothing is lost without it.
bool is_made_up(const TokenizerSpec& spec) {
  return spec.splits == decltype(spec.splits){{R"( ?\S+|\s)"}};
}

// The nearest tokenizer that GGUF can describe.
class GgufVocabulary {
 public:
  GgufVocabulary(const TokenizerSpec& spec, const ModelConfig& config, ChatSettings chat)
      : spec_(spec),
        config_(config),
        chat_(std::move(chat)),
        scored_(spec.alphabet == Alphabet::kCharacters) {
    tokens_.reserve(spec.pieces.size());
    types_.reserve(spec.pieces.size());
    for (const std::string& piece : spec.pieces) {
      tokens_.push_back(scored_ ? piece : to_printable(piece));
      types_.push_back(scored_ && piece.size() == 6 && piece.starts_with("<0x") ? kByte : kNormal);
    }
    for (const AddedToken& added : spec.added) {
      tokens_[added.id] = spec.text_of(added);
      types_[added.id] = added.id == spec.unknown ? kUnknown
                         : added.special          ? kControl
                                                  : kUserDefined;
    }
    tokens_.resize(std::max(config.vocabulary, tokens_.size()));
    types_.resize(tokens_.size());
    for (std::size_t id = 0; id < tokens_.size(); ++id) {
      if (!tokens_[id].empty()) continue;
      tokens_[id] = fmt::format("[PAD{}]", id);
      types_[id] = kUnused;
    }
    if (!scored_) return;
    scores_ = spec.merges.empty() && !spec.scores.empty() ? MergeScores{spec.scores}
                                                          : scores_from_merges(spec);
    scores_.scores.resize(tokens_.size(), std::numeric_limits<float>::lowest());
  }

  // Why llama.cpp could not load it; empty if it could.
  [[nodiscard]] std::string obstacle() const {
    if (!scored_ && !gguf_pre_tokenizer(spec_))
      return "it splits text in a way that GGUF has no name for";
    if (tokens_.size() > config_.vocabulary)
      return fmt::format("it has {} tokens, and the model has {}", tokens_.size(),
                         config_.vocabulary);
    std::set<std::string_view> seen;
    for (const std::string& token : tokens_) {
      if (!seen.insert(token).second) return fmt::format("it has the token \"{}\" twice", token);
    }
    return "";
  }

  // How llama.cpp would differ; empty if it would not. Requires that there is no obstacle.
  [[nodiscard]] std::string difference() const {
    if (config_.stop_tokens.size() > kStopKeys.size())
      return fmt::format("it has {} stop tokens, and GGUF holds {}", config_.stop_tokens.size(),
                         kStopKeys.size());
    if (scored_ && std::ranges::count(types_, kByte) < 256)
      return "it lacks some byte tokens, without which llama.cpp fails on an unknown character";
    if (scores_.unmerged)
      return fmt::format("llama.cpp would make the token \"{}\", which its merges do not",
                         tokens_[*scores_.unmerged]);
    const Tokenizer own(spec_);
    const Tokenizer exported(read_back());
    for (const std::string& text : trial_texts(own)) {
      if (valid_utf8_prefix(text) != text.size()) continue;
      const std::vector<Token> wanted = own.encode(text);
      if (const std::vector<Token> given = exported.encode(text); given != wanted)
        return fmt::format("llama.cpp would read \"{}\" as [{}], and not [{}]", text, join(given),
                           join(wanted));
    }
    return "";
  }

  // Requires that there is no obstacle.
  void add_to(GgufWriter& writer) const {
    // A template's eos_token is read from the first of the stop keys.
    std::vector<Token> stops = config_.stop_tokens;
    if (const auto eos = template_token("eos_token"); eos && spec_.after.empty())
      std::ranges::stable_partition(stops, [&](Token stop) { return stop == *eos; });
    add_stop_keys(stops, writer);
    writer.add_string("tokenizer.ggml.model", scored_ ? "llama" : "gpt2");
    if (!scored_) writer.add_string("tokenizer.ggml.pre", gguf_pre_tokenizer(spec_).value_or(""));
    writer.add_strings("tokenizer.ggml.tokens", tokens_);
    writer.add_ints("tokenizer.ggml.token_type", types_);
    if (scored_) {
      writer.add_floats("tokenizer.ggml.scores", scores_.scores);
      writer.add_bool("tokenizer.ggml.add_space_prefix", spec_.space_prefix != SpacePrefix::kNone);
    } else {
      std::vector<std::string> merges;
      merges.reserve(spec_.merges.size());
      for (const auto& [left, right] : spec_.merges)
        merges.push_back(tokens_[left] + " " + tokens_[right]);
      writer.add_strings("tokenizer.ggml.merges", merges);
    }
    writer.add_bool("tokenizer.ggml.add_bos_token", !spec_.before.empty());
    writer.add_bool("tokenizer.ggml.add_eos_token",
                    !spec_.after.empty() && !stops.empty() && spec_.after.front() == stops.front());
    if (const auto bos = spec_.before.empty() ? template_token("bos_token") : spec_.before.front())
      writer.add_size("tokenizer.ggml.bos_token_id", *bos);
    std::vector<std::string> others;
    for (const auto& [name, text] : chat_.templates) {
      if (name != kDefaultTemplate) others.push_back(name);
      writer.add_string(
          std::string(kGgufTemplateKey) + (name == kDefaultTemplate ? "" : "." + name), text);
    }
    if (!others.empty()) writer.add_strings("tokenizer.chat_templates", others);
  }

 private:
  [[nodiscard]] std::optional<Token> template_token(const std::string& role) const {
    const auto named = chat_.tokens.find(role);
    if (chat_.templates.empty() || named == chat_.tokens.end()) return std::nullopt;
    const auto found = std::ranges::find(tokens_, named->second);
    return found == tokens_.end() ? std::nullopt : std::optional<Token>(found - tokens_.begin());
  }

  // The GGUF reader follows llama.cpp, so it shows the effect of any setting that has no key.
  [[nodiscard]] TokenizerSpec read_back() const {
    GgufWriter writer;
    add_to(writer);
    const TempFolder folder;
    writer.write(folder.path() / "tokenizer.gguf");
    return read_gguf_tokenizer(Gguf(folder.path() / "tokenizer.gguf")).value_or(TokenizerSpec{});
  }

  // They reach the settings for spaces, unknown characters, added tokens and whole words.
  [[nodiscard]] std::vector<std::string> trial_texts(const Tokenizer& own) const {
    std::vector<std::string> texts{"a", " a", "  a  b ", "It's 1234,\n\n\tso",
                                   "\u00e9\U0001F30A\U0010FFFD"};
    texts.reserve(texts.size() + 2 * spec_.added.size() + (scored_ ? tokens_.size() + 1 : 0));
    for (const AddedToken& added : spec_.added) {
      texts.push_back(fmt::format("a{}a", spec_.text_of(added)));
      texts.push_back(fmt::format("a {} a", spec_.text_of(added)));
    }
    if (!scored_) return texts;
    texts.emplace_back("e\u0301");
    for (Token id = 0; id < spec_.pieces.size(); ++id) texts.push_back(own.decode(id));
    return texts;
  }

  const TokenizerSpec& spec_;
  const ModelConfig& config_;
  ChatSettings chat_;
  bool scored_;
  std::vector<std::string> tokens_;
  std::vector<std::int32_t> types_;
  MergeScores scores_;
};

[[noreturn]] void refuse_vocabulary(const Source& source, std::string_view why,
                                    std::string remedy) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: GGUF cannot describe the tokenizer: {}", source.origin, why),
         std::move(remedy));
}

}  // namespace

void add_tokenizer_keys(const Source& source, TokenizerExport choice, GgufWriter& writer) {
  const std::optional<TokenizerSpec> spec =
      choice == TokenizerExport::kNone ? std::nullopt : source.tokenizer();
  if (!spec || is_made_up(*spec)) {
    if (spec) notice("GGUF cannot describe this tokenizer, so it is left out");
    add_stop_keys(source.config.stop_tokens, writer);
    return writer.add_string("tokenizer.ggml.model", "no_vocab");
  }
  const GgufVocabulary vocabulary(*spec, source.config, chat_or_notice(source));
  if (const std::string why = vocabulary.obstacle(); !why.empty())
    refuse_vocabulary(source, why, "add --tokenizer none, and give llama.cpp token ids");
  if (const std::string why = vocabulary.difference(); !why.empty()) {
    if (choice == TokenizerExport::kExact)
      refuse_vocabulary(
          source, why,
          "add --tokenizer nearest to accept that, or --tokenizer none to leave it out");
    notice("the exported tokenizer differs: " + why);
  }
  if (source.config.stop_tokens.empty())
    notice("the model has no stop token, so llama.cpp chooses one unless it is given --ignore-eos");
  vocabulary.add_to(writer);
}

}  // namespace plangate
