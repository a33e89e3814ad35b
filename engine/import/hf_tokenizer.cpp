// SPDX-License-Identifier: Apache-2.0
// Puts a folder's tokenizer together as transformers does: a class, a vocabulary and added tokens.
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/import/hf.h"
#include "engine/import/tokenizer_settings.h"
#include "engine/import/vocabulary.h"

namespace plangate {
namespace {

bool is_byte_level(TokenizerClass kind) {
  return kind == TokenizerClass::kGpt2 || kind == TokenizerClass::kGptNeoX ||
         kind == TokenizerClass::kQwen2 || kind == TokenizerClass::kQwen35;
}

// The tokens that a class has where the files name none.
Json usual_tokens(TokenizerClass kind) {
  const char* const end = "<|endoftext|>";
  switch (kind) {
    case TokenizerClass::kAsWritten:
      break;
    case TokenizerClass::kLlama:
      return Json::object({{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}});
    case TokenizerClass::kCodeLlama:
      return Json::object({{"bos_token", "<s>"},
                           {"eos_token", "</s>"},
                           {"unk_token", "<unk>"},
                           {"prefix_token", "▁<PRE>"},
                           {"middle_token", "▁<MID>"},
                           {"suffix_token", "▁<SUF>"},
                           {"eot_token", "▁<EOT>"},
                           {"fill_token", "<FILL_ME>"}});
    case TokenizerClass::kGemma:
      return Json::object({{"bos_token", "<bos>"},
                           {"eos_token", "<eos>"},
                           {"unk_token", "<unk>"},
                           {"pad_token", "<pad>"},
                           {"mask_token", "<mask>"}});
    case TokenizerClass::kGpt2:
      return Json::object({{"bos_token", end}, {"eos_token", end}, {"unk_token", end}});
    case TokenizerClass::kGptNeoX:
      return Json::object({{"bos_token", end},
                           {"eos_token", end},
                           {"unk_token", end},
                           {"pad_token", "<|padding|>"}});
    case TokenizerClass::kQwen2:
    case TokenizerClass::kQwen35:
      return Json::object({{"eos_token", end}, {"unk_token", end}, {"pad_token", end}});
  }
  return Json::object();
}

// Requires a class that has steps of its own.
TokenizerSpec steps_of_class(TokenizerClass kind, const Field& settings) {
  const bool prefix = settings.boolean_or("add_prefix_space", !is_byte_level(kind));
  if (is_byte_level(kind)) {
    const bool qwen = kind == TokenizerClass::kQwen2 || kind == TokenizerClass::kQwen35;
    const SpacePrefix where = qwen ? SpacePrefix::kEveryWord : SpacePrefix::kEveryRun;
    return {.splits = {{std::string(kind == TokenizerClass::kQwen2 ? kQwen2Split
                                    : qwen                         ? kQwen35Split
                                                                   : kGpt2Split)}},
            .nfc = kind != TokenizerClass::kGpt2,
            .space_prefix = prefix ? where : SpacePrefix::kNone};
  }
  TokenizerSpec spec{.alphabet = Alphabet::kCharacters,
                     .strays = Strays{.as_bytes = true, .fused = true}};
  if (kind == TokenizerClass::kGemma) {
    spec.space_marking = SpaceMarking::kInNormalizing;
  } else if (prefix) {
    const bool legacy = kind == TokenizerClass::kLlama && settings.boolean_or("legacy", false);
    spec.space_prefix = legacy ? SpacePrefix::kEveryRun : SpacePrefix::kFirstRun;
  }
  return spec;
}

class FolderTokenizer {
 public:
  explicit FolderTokenizer(const Path& folder)
      : folder_(folder),
        json_(folder / "tokenizer.json"),
        settings_(folder / "tokenizer_config.json"),
        config_(folder / "config.json"),
        kind_(tokenizer_class_of(settings_.root(), config_.root())),
        vocabulary_(spec_, folder.string()) {}

  TokenizerSpec read() && {
    if (json_.exists() && kind_ != TokenizerClass::kAsWritten &&
        has_byte_level_step(json_.root()) != is_byte_level(kind_)) {
      // DeepSeek's models are like this, and transformers excepts them by name.
      notice(fmt::format(
          "warning: {} cannot use the vocabulary of {}, so that file's own steps are used",
          name_of(kind_), json_.root().file()));
      kind_ = TokenizerClass::kAsWritten;
    }
    if (kind_ != TokenizerClass::kAsWritten) spec_ = steps_of_class(kind_, settings_.root());
    listed_ = listed_tokens(folder_, settings_.root(), json_.root(), usual_tokens(kind_));
    if (json_.exists()) {
      read_tokenizer_json();
    } else if (is_byte_level(kind_) && is_present(folder_ / "vocab.json")) {
      read_vocab_and_merges();
    } else if (!is_byte_level(kind_) && is_present(folder_ / "tokenizer.model")) {
      read_sentencepiece_pieces();
    } else {
      refuse(
          Reason::kFeatureUnsupported,
          fmt::format("{} has no vocabulary that its class, {}, reads", folder_.string(),
                      name_of(kind_)),
          "put tokenizer.json there, or name the right tokenizer_class in tokenizer_config.json");
    }
    review_tokenizer_settings(settings_.root(), config_.root(), spec_.pieces.size());
    if (const WrittenToken* unknown = listed_.in_role("unk_token");
        unknown != nullptr &&
        (kind_ == TokenizerClass::kGemma || kind_ == TokenizerClass::kCodeLlama))
      spec_.unknown = vocabulary_.id_of(unknown->content);
    add_listed_tokens();
    add_ends();
    if (!spec_.scores.empty())
      spec_.scores.resize(spec_.pieces.size(), std::numeric_limits<float>::lowest());
    spec_.overlaps = Overlaps::kLeftmostOfAll;
    spec_.find_special = !settings_.root().boolean_or("split_special_tokens", false);
    return std::move(spec_);
  }

 private:
  void read_tokenizer_json() {
    const Field root = json_.root();
    if (kind_ == TokenizerClass::kAsWritten) read_text_steps(root, spec_);
    read_pieces_and_merges(root.at("model"), vocabulary_);
    if (kind_ != TokenizerClass::kAsWritten) return;
    read_model_options(root.at("model"), vocabulary_, spec_);
    if (const auto added = root.find("added_tokens")) {
      for (const Field& token : added->items())
        vocabulary_.add_token(written_token(token), token.at("id").size());
    }
  }

  void read_vocab_and_merges() {
    const TokenizerFile pieces(folder_ / "vocab.json");
    vocabulary_.add_pieces(pieces.root());
    if (!is_present(folder_ / "merges.txt"))
      refuse(Reason::kFeatureUnsupported, folder_.string() + " has vocab.json, but no merges.txt",
             "get that file too");
    std::istringstream lines(read_text(folder_ / "merges.txt"));
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      if (!line.empty() && !line.starts_with("#version")) vocabulary_.add_merge(line);
    }
  }

  // transformers makes merges from the pieces' order. The scores are kept for export.
  void read_sentencepiece_pieces() {
    SentencePieceModel model = read_sentencepiece(folder_ / "tokenizer.model");
    if (kind_ == TokenizerClass::kAsWritten) take_steps_and_roles(model);
    for (std::size_t id = 0; id < model.spec.pieces.size(); ++id)
      vocabulary_.add_piece(model.spec.pieces[id], id);
    vocabulary_.add_every_merge();
    if (!spec_.merges.empty()) spec_.scores = std::move(model.spec.scores);
    if (listed_.extra_is_final) return;
    listed_.extra.clear();
    for (const AddedToken& token : model.spec.added) {
      if (token.id != model.spec.unknown)
        listed_.extra.push_back({.content = model.spec.pieces[token.id],
                                 .special = token.special,
                                 .normalized = false});
    }
  }

  // With no class, a listed token takes the place of the piece that has its id.
  void take_steps_and_roles(SentencePieceModel& model) {
    std::vector<std::string>& pieces = model.spec.pieces;
    spec_ = {.alphabet = Alphabet::kCharacters,
             .unknown = model.spec.unknown,
             .space_marking = SpaceMarking::kInNormalizing,
             .strays = Strays{.as_bytes = model.byte_fallback, .fused = true}};
    Json usual = Json::object();
    if (!model.spec.before.empty()) usual["bos_token"] = pieces[model.spec.before.front()];
    if (model.eos) usual["eos_token"] = pieces[*model.eos];
    if (model.spec.unknown) usual["unk_token"] = pieces[*model.spec.unknown];
    listed_ = listed_tokens(folder_, settings_.root(), json_.root(), usual);
    for (const auto& [id, token] : listed_.numbered) {
      if (id < pieces.size() && std::ranges::count(pieces, token.content) == 0)
        pieces[id] = token.content;
    }
  }

  void add_listed_tokens() {
    const auto add = [&](WrittenToken token, std::optional<std::size_t> id) {
      token.special = token.special || std::ranges::any_of(listed_.roles, [&](const auto& role) {
                        return role.second && role.second->content == token.content;
                      });
      vocabulary_.add_token(token, id);
    };
    for (const auto& [id, token] : listed_.numbered) add(token, id);
    std::vector<WrittenToken> special;
    for (const auto& [role, token] : listed_.roles) {
      if (token) special.push_back(*token);
    }
    special.insert(special.end(), listed_.extra.begin(), listed_.extra.end());
    // A listed token keeps its properties. Of others with the same text, the last gives them.
    std::vector<WrittenToken> unlisted;
    for (const WrittenToken& token : special) {
      if (!vocabulary_.is_added(token.content) && std::ranges::count(unlisted, token) == 0)
        unlisted.push_back(token);
    }
    for (const WrittenToken& token : unlisted) add(token, std::nullopt);
    if (kind_ != TokenizerClass::kQwen2) return;
    for (const WrittenToken& token : special)
      vocabulary_.add_token({.content = token.content, .special = true});
  }

  // Beside tokenizer.json, add_bos_token and add_eos_token count for nothing.
  void add_ends() {
    if (json_.exists() && kind_ != TokenizerClass::kGptNeoX && kind_ != TokenizerClass::kCodeLlama)
      return read_post_processor(json_.root(), spec_);
    const auto end = [&](std::string_view role, bool usual) {
      const WrittenToken* token = listed_.in_role(role);
      const bool wanted =
          json_.exists() ? usual : settings_.root().boolean_or(fmt::format("add_{}", role), usual);
      const auto id = token != nullptr && wanted ? vocabulary_.id_of(token->content) : std::nullopt;
      return id ? std::vector{*id} : std::vector<Token>();
    };
    spec_.before = end("bos_token", kind_ == TokenizerClass::kCodeLlama);
    spec_.after = end("eos_token", false);
  }

  Path folder_;
  TokenizerFile json_;
  TokenizerFile settings_;
  TokenizerFile config_;
  TokenizerClass kind_;
  TokenizerSpec spec_;
  Vocabulary vocabulary_;
  ListedTokens listed_;
};

TokenizerSpec read_sentencepiece_alone(const Path& file) {
  SentencePieceModel model = read_sentencepiece(file);
  if (model.trims_spaces)
    refuse(Reason::kFeatureUnsupported,
           file.string() + " sets remove_extra_whitespaces, which is not supported",
           "put the model's tokenizer_config.json beside it, or tokenize with another tool and "
           "give --ids");
  return std::move(model.spec);
}

}  // namespace

std::map<std::string, std::string> hf_token_roles(const Path& folder) {
  const TokenizerFile settings(folder / "tokenizer_config.json");
  const TokenizerClass kind =
      tokenizer_class_of(settings.root(), TokenizerFile(folder / "config.json").root());
  std::map<std::string, std::string> roles;
  for (const auto& [role, token] :
       listed_tokens(folder, settings.root(), TokenizerFile(folder / "tokenizer.json").root(),
                     usual_tokens(kind))
           .roles) {
    if (token) roles[role] = token->content;
  }
  return roles;
}

std::optional<TokenizerSpec> read_hf_tokenizer(const Path& folder) {
  const auto has = [&](std::string_view name) { return is_present(folder / name); };
  if (std::ranges::none_of(names("tokenizer.json", "tokenizer.model", "vocab.json"), has))
    return std::nullopt;
  if (std::ranges::none_of(names("tokenizer.json", "vocab.json", "tokenizer_config.json",
                                 "added_tokens.json", "special_tokens_map.json"),
                           has))
    return read_sentencepiece_alone(folder / "tokenizer.model");
  return FolderTokenizer(folder).read();
}

}  // namespace plangate
