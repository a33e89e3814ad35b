// SPDX-License-Identifier: Apache-2.0
#include "engine/import/tokenizer_settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "engine/base/progress.h"
#include "engine/import/keys.h"
#include "engine/plan/config.h"

namespace plangate {
namespace {

constexpr auto kUsualRoles = names("bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                                   "cls_token", "mask_token");

// Any key that ends in _token is honoured too.
constexpr auto kHonouredSettings =
    names("tokenizer_class", "added_tokens_decoder", "additional_special_tokens",
          "extra_special_tokens", "model_specific_special_tokens", "add_prefix_space", "legacy",
          "split_special_tokens", "fix_mistral_regex");

// These concern chats, batches, offsets, other classes and where files were. transformers does not
// clean up the spaces of BPE, and runs the code that auto_map names only if it is told to.
constexpr auto kSettingsWithNoEffect = names(
    "chat_template", "response_template", "response_schema", "use_default_system_prompt",
    "model_max_length", "max_len", "max_length", "stride", "truncation", "truncation_side",
    "truncation_strategy", "padding", "padding_side", "pad_to_multiple_of", "pad_token_type_id",
    "model_input_names", "vocab_size", "trim_offsets", "errors", "clean_up_tokenization_spaces",
    "spaces_between_special_tokens", "sp_model_kwargs", "do_lower_case", "remove_space",
    "keep_accents", "use_fast", "from_slow", "backend", "processor_class", "auto_map",
    "trust_remote_code", "name_or_path", "is_local", "local_files_only", "files_loaded", "verbose",
    "tokenizer_file", "vocab_file", "merges_file", "special_tokens_map_file");

constexpr auto kRefusedSettings = names(
    "vocab", "merges", "init_inputs", "fast_tokenizer_files", "gguf_file", "post_processor",
    "tokenizer_object", "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output");

[[noreturn]] void refuse_setting(const Field& value, std::string_view key,
                                 std::string_view remedy) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: {} is {}, which is not supported", value.file(), key,
                     value.json().dump_compact().substr(0, 80)),
         fmt::format("{}, or tokenize with another tool and give --ids", remedy));
}

std::optional<TokenizerClass> class_of_family(std::string_view type) {
  if (type.starts_with("qwen3_5")) return TokenizerClass::kQwen35;
  if (type.starts_with("qwen")) return TokenizerClass::kQwen2;
  if (type.starts_with("gemma")) return TokenizerClass::kGemma;
  if (type == "gpt2") return TokenizerClass::kGpt2;
  if (is_listed(type, "mistral ministral phi3")) return TokenizerClass::kAsWritten;
  return std::nullopt;
}

// Whether fix_mistral_regex makes transformers replace the pattern.
bool mistral_pattern_is_replaced(const Field& config, std::size_t pieces) {
  const std::string version = config.string_or("transformers_version", "");
  return pieces > 100'000 && config.find("model_type") &&
         (version.empty() ||
          (version < "5" && config.at("model_type").string().find("stral") != std::string::npos));
}

bool is_token(const Json& value) {
  return value.get<std::string>() != nullptr || value.find("content") != nullptr;
}

void set_role(ListedTokens& listed, std::string_view key, const Field& value,
              bool special = false) {
  std::optional<WrittenToken> token;
  if (!value.json().is_null()) token = written_token(value);
  if (token && special) token->special = true;
  const auto role =
      std::ranges::find(listed.roles, key, [](const auto& each) { return each.first; });
  if (role == listed.roles.end()) {
    listed.roles.emplace_back(key, token);
  } else {
    role->second = token;
  }
}

void set_roles(ListedTokens& listed, const Field& file, bool special) {
  for (const auto& [key, value] : file.members()) {
    if (std::ranges::count(kUsualRoles, key) != 0 ||
        (key.ends_with("_token") && (is_token(value.json()) || value.json().is_null())))
      set_role(listed, key, value, special);
  }
}

// A list gives extra tokens, and an object gives roles.
void add_extra(ListedTokens& listed, const Field& tokens, bool final) {
  if (tokens.json().get<Json::Object>() != nullptr) {
    for (const auto& [key, value] : tokens.members()) set_role(listed, key, value);
    return;
  }
  if (!final && listed.extra_is_final) return;
  listed.extra_is_final = final;
  for (const Field& token : tokens.items()) listed.extra.push_back(written_token(token));
}

void read_older_files(const Path& folder, ListedTokens& listed) {
  const TokenizerFile map(folder / "special_tokens_map.json");
  set_roles(listed, map.root(), true);
  if (const auto extra = map.root().find("extra_special_tokens")) add_extra(listed, *extra, true);
  const TokenizerFile added(folder / "added_tokens.json");
  for (const auto& [key, id] : added.root().members()) {
    const std::string content(key);
    const bool special = std::ranges::count(listed.extra, content, &WrittenToken::content) != 0 ||
                         std::ranges::any_of(kUsualRoles, [&](std::string_view role) {
                           const WrittenToken* token = listed.in_role(role);
                           return token != nullptr && token->content == content;
                         });
    listed.numbered[id.size(0, kMaxVocabulary - 1)] = {
        .content = content, .special = special, .normalized = !special};
  }
  if (const auto more = map.root().find("additional_special_tokens"))
    add_extra(listed, *more, false);
}

}  // namespace

TokenizerFile::TokenizerFile(const Path& path)
    : exists_(is_present(path)),
      json_(exists_ ? read_json(path) : Json::object()),
      origin_{path.string(), Reason::kTokenizerInvalid,
              fmt::format("mend {}, or get it again", path.filename().string())} {}

TokenizerClass tokenizer_class_of(const Field& settings, const Field& config) {
  const std::string family = config.string_or("model_type", "");
  const std::optional<TokenizerClass> usual = class_of_family(family);
  const auto stated =
      (settings.find("tokenizer_class") ? settings : config).find("tokenizer_class");
  if (!stated) return usual.value_or(TokenizerClass::kAsWritten);
  const auto own_code = settings.find("auto_map");
  const bool has_own_code = own_code && (own_code->json().get<Json::Array>() != nullptr ||
                                         own_code->find("AutoTokenizer"));
  // transformers distrusts what these families' files say.
  if (usual && !has_own_code && (usual == TokenizerClass::kAsWritten || family == "qwen2"))
    return *usual;
  std::string_view name = stated->string();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  if (name == "PreTrainedTokenizer" || name == "PythonBackend" || name == "BloomTokenizer")
    return TokenizerClass::kAsWritten;
  if (const auto known = parse_enum<TokenizerClass>(name)) return *known;
  refuse_setting(*stated, "tokenizer_class",
                 "set it to TokenizersBackend if tokenizer.json describes the whole tokenizer");
}

void review_tokenizer_settings(const Field& settings, const Field& config, std::size_t pieces) {
  std::vector<std::string_view> unknown;
  for (const auto& [key, value] : settings.members()) {
    const Json& json = value.json();
    if (json.is_null() || json == Json(false) || json == Json(Json::Array())) continue;
    if (std::ranges::count(kRefusedSettings, key) != 0 ||
        (key == "fix_mistral_regex" && mistral_pattern_is_replaced(config, pieces)))
      refuse_setting(value, key, "remove that key");
    if (!key.ends_with("_token") && !key.starts_with('_') &&
        std::ranges::count(kHonouredSettings, key) == 0 &&
        std::ranges::count(kSettingsWithNoEffect, key) == 0)
      unknown.push_back(key);
  }
  if (!unknown.empty())
    notice(fmt::format("warning: {} has keys that have no effect, here or in transformers: {}",
                       settings.file(), join(unknown)));
}

const WrittenToken* ListedTokens::in_role(std::string_view role) const {
  for (const auto& [key, token] : roles) {
    if (key == role && token) return &*token;
  }
  return nullptr;
}

ListedTokens listed_tokens(const Path& folder, const Field& settings, const Field& json,
                           const Json& usual) {
  ListedTokens listed;
  listed.roles.reserve(kUsualRoles.size());
  for (const std::string_view role : kUsualRoles) listed.roles.emplace_back(role, std::nullopt);
  const JsonOrigin origin{"a class's usual tokens", Reason::kTokenizerInvalid, ""};
  set_roles(listed, Field(usual, origin), false);
  set_roles(listed, settings, false);
  const bool renamed = settings.json().find("extra_special_tokens") != nullptr;
  if (const auto extra =
          settings.find(renamed ? "extra_special_tokens" : "additional_special_tokens"))
    add_extra(listed, *extra, true);
  if (const auto more = settings.find("model_specific_special_tokens"))
    add_extra(listed, *more, true);

  if (const auto decoder = settings.find("added_tokens_decoder")) {
    for (const auto& [key, token] : decoder->members()) {
      std::size_t id = kMaxVocabulary;
      std::from_chars(key.data(), key.data() + key.size(), id);
      if (id >= kMaxVocabulary) token.reject("keyed by a token id");
      listed.numbered[id] = written_token(token);
    }
  } else {
    read_older_files(folder, listed);
    if (const auto added = json.find("added_tokens")) {
      for (const Field& token : added->items())
        listed.numbered[token.at("id").size(0, kMaxVocabulary - 1)] = written_token(token);
    }
  }
  if (const auto padding = json.find("padding");
      padding && settings.json().find("pad_token") == nullptr &&
      usual.find("pad_token") == nullptr && listed.in_role("pad_token") == nullptr)
    set_role(listed, "pad_token", padding->at("pad_token"));
  return listed;
}

}  // namespace plangate
