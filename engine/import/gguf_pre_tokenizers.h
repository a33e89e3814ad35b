// SPDX-License-Identifier: Apache-2.0
// A GGUF file only names the steps of a byte-level tokenizer. These are the steps of each name.
#pragma once

#include <array>
#include <string_view>

#include "engine/import/vocabulary.h"

namespace plangate {

struct PreTokenizer {
  std::string_view names;  // Between spaces. Export writes the first.
  std::array<std::string_view, 6> splits;
  bool nfc = false;
  bool whole_words = false;
  bool bos = false;  // Where the file does not say.
};

namespace patterns {

inline constexpr std::string_view kLlama3 =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kDeepSeekV3 =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kDeepSeekLetters =
    R"(\s?[A-Za-z\x{B5}\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{1BA}\x{1BC}-\x{1BF}\x{1C4}-\x{293})"
    R"(\x{295}-\x{2AF}\x{370}-\x{373}\x{376}\x{377}\x{37B}-\x{37D}\x{37F}\x{386}\x{388}-\x{38A})"
    R"(\x{38C}\x{38E}-\x{3A1}\x{3A3}-\x{3F5}\x{3F7}-\x{481}\x{48A}-\x{52F}\x{531}-\x{556})"
    R"(\x{10A0}-\x{10C5}\x{13A0}-\x{13F5}\x{13F8}-\x{13FD}\x{1C90}-\x{1CBA}\x{1CBD}-\x{1CBF})"
    R"(\x{1D00}-\x{1D2B}\x{1D6B}-\x{1D77}\x{1D79}-\x{1D9A}\x{1E00}-\x{1F15}\x{1F18}-\x{1F1D})"
    R"(\x{1F20}-\x{1F45}\x{1F48}-\x{1F4D}\x{1F50}-\x{1F57}\x{1F59}\x{1F5B}\x{1F5D}\x{1F5F}-)"
    R"(\x{1F7D}\x{1F80}-\x{1FB4}\x{1FB6}-\x{1FBC}\x{1FBE}\x{1FC2}-\x{1FC4}\x{1FC6}-\x{1FCC})"
    R"(\x{1FD0}-\x{1FD3}\x{1FD6}-\x{1FDB}\x{1FE0}-\x{1FEC}\x{1FF2}-\x{1FF4}\x{1FF6}-\x{1FFC})"
    R"(\x{2102}\x{2107}\x{210A}-\x{2113}\x{2115}\x{2119}-\x{211D}\x{2124}\x{2126}\x{2128})"
    R"(\x{212A}-\x{212D}\x{212F}-\x{2134}\x{2139}\x{213C}-\x{213F}\x{2145}-\x{2149}\x{214E})"
    R"(\x{2183}\x{2184}\x{2C00}-\x{2C7B}\x{2C7E}-\x{2CE4}\x{2CEB}-\x{2CEE}\x{2CF2}\x{2CF3})"
    R"(\x{A640}-\x{A66D}\x{A680}-\x{A69B}\x{A722}-\x{A76F}\x{A771}-\x{A787}\x{A78B}-\x{A78E})"
    R"(\x{AB70}-\x{ABBF}\x{FB00}-\x{FB06}\x{FB13}-\x{FB17}\x{FF21}-\x{FF3A}\x{FF41}-\x{FF5A})"
    R"(\x{10400}-\x{1044F}\x{104B0}-\x{104D3}\x{104D8}-\x{104FB}\x{10C80}-\x{10CB2}\x{10CC0}-)"
    R"(\x{10CF2}\x{118A0}-\x{118DF}\x{1E900}-\x{1E943}]+)";
// In llama.cpp, a range in these two takes no white space.
inline constexpr std::string_view kDeepSeekPunctuation =
    R"(\s?[!-/:-~\x{FF01}-\x{FF0F}\x{FF1A}-\x{FF5E}\x{2018}-\x{201F}\x{3001}-\x{3002}]+)";
inline constexpr std::string_view kDeepSeekScripts = R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}&&\S]+)";
inline constexpr std::string_view kBloom =
    R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{FF0C}\x{3001}\x{964}\x{6D4}\x{60C})]+)";

}  // namespace patterns

inline constexpr std::array kPreTokenizers{
    PreTokenizer{
        .names =
            " gpt-2 phi-2 mpt olmo jais trillion granite-docling exaone4 gigachat mellum a.x-4.0 ",
        .splits = {kGpt2Split}},
    PreTokenizer{.names = " smollm starcoder refact codeshell exaone minerva-7b ",
                 .splits = {R"(\p{N})", kGpt2Split}},
    PreTokenizer{.names = " llama-bpe llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 ",
                 .splits = {patterns::kLlama3},
                 .whole_words = true,
                 .bos = true},
    PreTokenizer{.names = " smaug-bpe dbrx chatglm-bpe ", .splits = {patterns::kLlama3}},
    PreTokenizer{.names = " qwen2 deepseek-r1-qwen ", .splits = {kQwen2Split}, .nfc = true},
    PreTokenizer{.names = " stablelm2 megrez hunyuan solar-open grok-2 kormo ",
                 .splits = {kQwen2Split}},
    PreTokenizer{.names = " qwen35 ", .splits = {kQwen35Split}, .nfc = true},
    PreTokenizer{.names = " tekken pixtral ",
                 .splits = {patterns::kTekken},
                 .whole_words = true,
                 .bos = true},
    PreTokenizer{.names = " gpt-4o llama4 ", .splits = {patterns::kGpt4o}},
    PreTokenizer{.names = " deepseek-llm ",
                 .splits = {R"([\r\n])", patterns::kDeepSeekLetters, patterns::kDeepSeekPunctuation,
                            R"(\s+\z)", patterns::kDeepSeekScripts, R"(\p{N}+)"}},
    PreTokenizer{.names = " deepseek-coder ",
                 .splits = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", patterns::kDeepSeekScripts,
                            R"(\p{N})"}},
    PreTokenizer{.names = " deepseek-v3 hunyuan-dense ",
                 .splits = {R"(\p{N}{1,3})", R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
                            patterns::kDeepSeekV3}},
    PreTokenizer{.names = " falcon ",
                 .splits = {R"([\p{P}$+<=>^~|`]+)", kGpt2Split, "[0-9][0-9][0-9]"}},
    PreTokenizer{.names = " bloom poro-chat gpt3-finnish ", .splits = {patterns::kBloom}},
    PreTokenizer{.names = " viking ", .splits = {patterns::kBloom, R"(\p{N})"}},
    PreTokenizer{.names = " default ",
                 .splits = {R"([\p{P}$+<=>^~|]+)", kGpt2Split, R"(\p{N}+)", "[0-9][0-9][0-9]"}},
};

}  // namespace plangate
