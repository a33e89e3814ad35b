// SPDX-License-Identifier: Apache-2.0
#include "engine/import/stops.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace plangate {
namespace {

constexpr auto kEndingTexts =
    names("<|eot_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<|return|>", "<|call|>", "<|flush|>",
          "<|calls|>", "<end_of_turn>", "<|endoftext|>", "</s>", "<|eom_id|>", "<EOT>", "_<EOT>",
          "[EOT]", "[EOS]", "<|end_of_text|>", "<end_of_utterance>", "<eos>", "<turn|>",
          "<|tool_response>", "<｜end▁of▁sentence｜>", "[e~[", "<|ifm|im_end|>");

// A token for filling in the middle of a file. Its text counts only where no key names it.
struct InfillRole {
  std::array<std::string_view, 2> keys;
  std::array<std::string_view, 8> texts;
  bool stops = false;
};

constexpr std::array kInfillRoles{
    InfillRole{{"fim_pre", "prefix"},
               {"<|fim_prefix|>", "<fim-prefix>", "<fim_prefix>", "<｜fim▁begin｜>", "<PRE>",
                "▁<PRE>", "<|code_prefix|>", "<|prefix|>"}},
    InfillRole{{"fim_suf", "suffix"},
               {"<|fim_suffix|>", "<fim-suffix>", "<fim_suffix>", "<｜fim▁hole｜>", "<SUF>",
                "▁<SUF>", "<|code_suffix|>", "<|suffix|>"}},
    InfillRole{{"fim_mid", "middle"},
               {"<|fim_middle|>", "<fim-middle>", "<fim_middle>", "<｜fim▁end｜>", "<MID>",
                "▁<MID>", "<|code_middle|>", "<|middle|>"}},
    InfillRole{{"fim_pad"}, {"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "[PAD]"}, true},
    InfillRole{
        {"fim_rep"}, {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>"}, true},
    InfillRole{{"fim_sep"}, {"<|file_sep|>"}, true},
};

void add_stop(std::vector<Token>& stops, Token id) {
  if (std::ranges::count(stops, id) == 0) stops.push_back(id);
}

std::vector<Token> eos_tokens_in(const Field& settings) {
  std::vector<Token> stops;
  const auto eos = settings.find("eos_token_id");
  if (!eos) return stops;
  for (const Field& item :
       eos->json().get<Json::Array>() != nullptr ? eos->items() : std::vector{*eos}) {
    if (const std::int64_t id = item.integer(-1, kMaxVocabulary); id >= 0) add_stop(stops, id);
  }
  return stops;
}

// An id past the vocabulary counts as none.
std::optional<Token> token_in_role(const Gguf& file, std::string_view role,
                                   std::size_t vocabulary) {
  const std::size_t id = file.size(fmt::format("tokenizer.ggml.{}_token_id", role), vocabulary);
  return id < vocabulary ? std::optional<Token>(id) : std::nullopt;
}

}  // namespace

std::vector<Token> hf_stop_tokens(const Path& folder, const Field& config) {
  if (const Path path = folder / "generation_config.json"; is_present(path)) {
    const Json settings = read_json(path);
    const JsonOrigin origin{path.string(), Reason::kConfigInvalid, "mend or remove that file"};
    return eos_tokens_in(Field(settings, origin));
  }
  return eos_tokens_in(config.find("eos_token_id") ? config
                                                   : config.find("text_config").value_or(config));
}

KnownTokens gguf_known_tokens(const Gguf& file) {
  KnownTokens known;
  if (!file.has("tokenizer.ggml.tokens")) return known;
  const std::vector<std::string_view> tokens = file.strings("tokenizer.ggml.tokens");
  std::unordered_map<std::string_view, Token> ids;
  for (Token id = 0; id < tokens.size(); ++id) {
    if (tokens[id].find_first_of("<[") != std::string_view::npos) ids.emplace(tokens[id], id);
  }
  const auto has = [&](std::string_view text) { return ids.contains(text); };
  // In these chat formats <|end|> closes a message within a turn, and </s> is markup.
  const bool end_is_printed =
      (has("<|call|>") || has("<|calls|>")) && (has("<|return|>") || has("<|flush|>"));
  const bool s_is_ordinary = has("<|tool_response>");
  for (const std::string_view text : kEndingTexts) {
    if (!has(text)) continue;
    (text == "<|end|>" && end_is_printed ? known.printed
     : text == "</s>" && s_is_ordinary   ? known.ordinary
                                         : known.stops)
        .push_back(ids[text]);
  }
  known.control = known.stops;
  for (const InfillRole& role : kInfillRoles) {
    std::optional<Token> id = token_in_role(file, role.keys[0], tokens.size());
    if (!id) id = token_in_role(file, role.keys[1], tokens.size());
    if (const auto* text = std::ranges::find_if(role.texts, has); !id && text != role.texts.end())
      id = known.control.emplace_back(ids[*text]);
    if (id && role.stops) known.stops.push_back(*id);
  }
  for (const std::string_view text : {"<|channel|>", "<|message|>", "<|start|>", "<|constrain|>"}) {
    if (has(text)) known.printed.push_back(ids[text]);
  }
  return known;
}

std::vector<Token> gguf_stop_tokens(const Gguf& file, std::size_t vocabulary) {
  constexpr Token kSentencePieceEos = 2;
  std::vector<Token> stops;
  if (!token_in_role(file, "eos", vocabulary) && file.string("tokenizer.ggml.model", "") == "llama")
    stops.push_back(kSentencePieceEos);
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    if (const auto id = token_in_role(file, role, vocabulary)) add_stop(stops, *id);
  }
  const KnownTokens known = gguf_known_tokens(file);
  for (const Token id : known.stops) add_stop(stops, id);
  std::erase_if(stops, [&](Token id) { return id >= vocabulary; });
  return stops;
}

}  // namespace plangate
