// SPDX-License-Identifier: Apache-2.0
#include "engine/import/sampling.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace plangate {
namespace {

// The settings that change which tokens come, each with the value that changes nothing.
constexpr std::string_view kNeutralSampling = R"({
  "do_sample": false, "temperature": 1, "top_k": 50, "top_p": 1, "min_p": 0, "typical_p": 1,
  "epsilon_cutoff": 0, "eta_cutoff": 0, "repetition_penalty": 1, "no_repeat_ngram_size": 0,
  "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "num_beams": 1,
  "num_beam_groups": 1, "diversity_penalty": 0, "penalty_alpha": 0, "guidance_scale": 1,
  "min_length": 0, "min_new_tokens": 0, "token_healing": false, "bad_words_ids": [],
  "suppress_tokens": [], "begin_suppress_tokens": [], "sequence_bias": [], "stop_strings": [],
  "forced_bos_token_id": null, "forced_eos_token_id": null,
  "exponential_decay_length_penalty": null})";

// Token ids are read elsewhere, and -n gives the length. The rest describe the file, or tune beams,
// caches and what transformers returns.
constexpr auto kNotSampling =
    names("bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "max_length",
          "max_new_tokens", "transformers_version", "length_penalty", "early_stopping",
          "num_return_sequences", "use_cache", "cache_implementation", "cache_config",
          "compile_config", "disable_compile", "low_memory", "output_attentions",
          "output_hidden_states", "output_logits", "output_scores", "return_dict_in_generate",
          "remove_invalid_values", "renormalize_logits", "num_assistant_tokens",
          "num_assistant_tokens_schedule", "assistant_confidence_threshold", "assistant_lookbehind",
          "target_lookbehind", "attn_implementation", "trust_remote_code", "chat_format");

bool is_neutral(const Json& value, const Json& neutral) {
  const auto* real = value.get<double>();
  const auto* whole = neutral.get<std::int64_t>();
  return value == neutral ||
         (real != nullptr && whole != nullptr && *real == static_cast<double>(*whole));
}

}  // namespace

Json::Object hf_sampling_defaults(const Path& folder) {
  const bool own_file = is_present(folder / "generation_config.json");
  const Path path = folder / (own_file ? "generation_config.json" : "config.json");
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kConfigInvalid, "mend that file"};
  const Json neutrals = Json::parse(kNeutralSampling, "the neutral settings");
  Json::Object defaults;
  for (const auto& [key, field] : Field(json, origin).members()) {
    const Json* neutral = neutrals.find(key);
    // An unknown key is kept, so that it is reported, and is refused if it is to be applied.
    const bool kept = neutral != nullptr ? !is_neutral(field.json(), *neutral)
                                         : own_file && !key.starts_with('_') &&
                                               std::ranges::count(kNotSampling, key) == 0;
    if (kept && !field.json().is_null()) defaults.emplace_back(key, field.json());
  }
  return defaults;
}

Json::Object gguf_sampling_defaults(const Gguf& file) {
  constexpr std::string_view kPrefix = "general.sampling.";
  Json::Object defaults;
  for (const std::string_view key : file.keys_under(kPrefix)) {
    const std::string_view name = key.substr(kPrefix.size());
    if (defaults.empty()) defaults.emplace_back("do_sample", true);
    defaults.emplace_back(
        name == "temp" ? "temperature" : name,
        name == "sequence" ? Json(file.string(key)) : Json(static_cast<float>(file.number(key))));
  }
  return defaults;
}

}  // namespace plangate
