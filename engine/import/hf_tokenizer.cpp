// SPDX-License-Identifier: Apache-2.0
// Reads the `tokenizers` library's tokenizer.json. A step that is not reproduced exactly is
// refused.
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "engine/import/hf.h"

namespace plangate {
namespace {

using Ids = std::unordered_map<std::string_view, Token>;

[[noreturn]] void refuse_step(const Field& step, std::string_view stage) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: the {} {} is not supported", step.file(), stage,
                     step.json().dump_compact().substr(0, 120)),
         "tokenize with another tool, and give --ids");
}

// A stage's steps in order, with sequences flattened.
std::vector<Field> steps_of(const std::optional<Field>& stage, std::string_view list) {
  if (!stage) return {};
  if (stage->at("type").string() != "Sequence") return {*stage};
  std::vector<Field> steps;
  for (const Field& item : stage->at(list).items())
    std::ranges::copy(steps_of(item, list), std::back_inserter(steps));
  return steps;
}

void read_normalizer(const Field& step, TokenizerSpec& spec) {
  const std::string& type = step.at("type").string();
  if (type == "NFC") {
    spec.nfc = true;
  } else if (type == "Prepend" && step.at("prepend").string() == kSpaceMark) {
    spec.space_prefix = SpacePrefix::kEveryRun;
    spec.prefix_even_after_space = true;
  } else if (type != "Replace" || step.at("pattern").string_or("String", "") != " " ||
             step.at("content").string() != kSpaceMark) {
    refuse_step(step, "normalizer");
  }
}

void read_pre_tokenizer(const Field& step, TokenizerSpec& spec) {
  const std::string& type = step.at("type").string();
  if (spec.alphabet == Alphabet::kBytes) refuse_step(step, "pre-tokenizer after ByteLevel,");
  if (type == "ByteLevel" && (spec.splits.empty() || !step.boolean_or("add_prefix_space", false))) {
    spec.alphabet = Alphabet::kBytes;
    if (step.boolean_or("add_prefix_space", false)) spec.space_prefix = SpacePrefix::kEveryRun;
    if (step.boolean_or("use_regex", true)) spec.splits.emplace_back(kGpt2Split);
  } else if (type == "Split" && step.at("pattern").find("Regex") &&
             step.at("behavior").string() == "Isolated") {
    spec.splits.push_back(step.at("pattern").at("Regex").string());
  } else if (type == "Digits") {
    spec.splits.emplace_back(step.boolean_or("individual_digits", false) ? R"(\p{N})"
                                                                         : R"(\p{N}+)");
  } else if (type == "Metaspace" && spec.splits.empty() &&
             step.at("replacement").string() == kSpaceMark) {
    const std::string scheme = step.string_or(
        "prepend_scheme", step.boolean_or("add_prefix_space", true) ? "always" : "never");
    if (scheme != "never")
      spec.space_prefix = scheme == "first" ? SpacePrefix::kFirstRun : SpacePrefix::kEveryRun;
    if (step.boolean_or("split", true))
      spec.splits.push_back(fmt::format("{0}[^{0}]*", kSpaceMark));
  } else {
    refuse_step(step, "pre-tokenizer");
  }
}

void read_post_processor(const Field& step, TokenizerSpec& spec) {
  const std::string& type = step.at("type").string();
  if (type == "ByteLevel") return;
  if (type != "TemplateProcessing") refuse_step(step, "post-processor");
  std::vector<Token>* side = &spec.before;
  for (const Field& part : step.at("single").items()) {
    const auto special = part.find("SpecialToken");
    if (!special) {
      side = &spec.after;
      continue;
    }
    for (const Field& id :
         step.at("special_tokens").at(special->at("id").string()).at("ids").items())
      side->push_back(id.size(0, spec.pieces.size() - 1));
  }
}

void set_piece(TokenizerSpec& spec, std::size_t id, std::string piece) {
  if (id >= spec.pieces.size()) spec.pieces.resize(id + 1);
  spec.pieces[id] = std::move(piece);
}

void read_model(const Field& model, TokenizerSpec& spec) {
  const bool plain = model.string_or("continuing_subword_prefix", "").empty() &&
                     model.string_or("end_of_word_suffix", "").empty() &&
                     model.number_or("dropout", 0) == 0;
  if (model.string_or("type", "BPE") != "BPE" || !plain) refuse_step(model, "model");
  Ids ids;
  for (const auto& [piece, field] : model.at("vocab").members()) {
    const std::size_t id = field.size(0, kMaxVocabulary - 1);
    ids.emplace(piece, id);
    set_piece(spec, id,
              spec.alphabet == Alphabet::kBytes ? from_printable(piece) : std::string(piece));
  }
  if (ids.empty()) model.at("vocab").reject("a vocabulary");
  for (const Field& merge : model.at("merges").items()) {
    if (merge.json().get<std::string>() != nullptr) {
      add_merge(spec, ids, merge.string(), model.file());
    } else {
      const std::vector<Field> pair = merge.items();
      if (pair.size() != 2) merge.reject("a pair");
      add_merge(spec, ids, pair[0].string(), pair[1].string(), model.file());
    }
  }
  spec.whole_words = model.boolean_or("ignore_merges", false);
  if (const auto unknown = ids.find(model.string_or("unk_token", "")); unknown != ids.end())
    spec.unknown = unknown->second;
}

void add_token(TokenizerSpec& spec, std::size_t id, const Field& token) {
  if (token.boolean_or("single_word", false)) refuse_step(token, "added token");
  if (std::ranges::count(spec.added, id, &AddedToken::id) != 0) return;
  set_piece(spec, id, token.at("content").string());
  spec.added.push_back({static_cast<Token>(id), token.boolean_or("special", false),
                        token.boolean_or("lstrip", false), token.boolean_or("rstrip", false)});
}

TokenizerSpec read_tokenizer_json(const Path& path) {
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kTokenizerInvalid, "get tokenizer.json again"};
  const Field root(json, origin);
  TokenizerSpec spec{.alphabet = Alphabet::kCharacters};
  for (const Field& step : steps_of(root.find("normalizer"), "normalizers"))
    read_normalizer(step, spec);
  for (const Field& step : steps_of(root.find("pre_tokenizer"), "pretokenizers"))
    read_pre_tokenizer(step, spec);
  read_model(root.at("model"), spec);
  if (const auto added = root.find("added_tokens")) {
    for (const Field& token : added->items())
      add_token(spec, token.at("id").size(0, kMaxVocabulary - 1), token);
  }
  for (const Field& step : steps_of(root.find("post_processor"), "processors"))
    read_post_processor(step, spec);
  return spec;
}

// transformers adds these tokens to the ones in the tokenizer's own file.
void apply_tokenizer_config(const Path& path, bool sentencepiece, TokenizerSpec& spec) {
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kTokenizerInvalid, "mend or remove that file"};
  const Field root(json, origin);
  if (sentencepiece && !root.boolean_or("add_bos_token", true)) spec.before.clear();
  const auto added = root.find("added_tokens_decoder");
  if (!added) return;
  for (const auto& [key, token] : added->members()) {
    std::size_t id = kMaxVocabulary;
    std::from_chars(key.data(), key.data() + key.size(), id);
    if (id >= kMaxVocabulary) token.reject("keyed by a token id");
    add_token(spec, id, token);
  }
}

}  // namespace

void add_merge(TokenizerSpec& spec, const Ids& ids, std::string_view left, std::string_view right,
               std::string_view origin) {
  const auto first = ids.find(left);
  const auto second = ids.find(right);
  if (first == ids.end() || second == ids.end()) {
    refuse(Reason::kTokenizerInvalid,
           fmt::format("{}: merge {} joins \"{}\" and \"{}\", which are not both in the vocabulary",
                       origin, spec.merges.size(), left, right),
           "get the file again");
  }
  spec.merges.push_back({first->second, second->second});
}

void add_merge(TokenizerSpec& spec, const Ids& ids, std::string_view both,
               std::string_view origin) {
  const std::size_t space = both.find(' ', 1);
  add_merge(spec, ids, both.substr(0, space),
            space == std::string_view::npos ? "" : both.substr(space + 1), origin);
}

std::optional<TokenizerSpec> read_hf_tokenizer(const Path& folder) {
  const bool sentencepiece = !is_present(folder / "tokenizer.json");
  if (sentencepiece && !is_present(folder / "tokenizer.model")) return std::nullopt;
  TokenizerSpec spec = sentencepiece ? read_sentencepiece(folder / "tokenizer.model")
                                     : read_tokenizer_json(folder / "tokenizer.json");
  if (is_present(folder / "tokenizer_config.json"))
    apply_tokenizer_config(folder / "tokenizer_config.json", sentencepiece, spec);
  return spec;
}

}  // namespace plangate
