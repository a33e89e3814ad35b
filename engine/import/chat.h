// SPDX-License-Identifier: Apache-2.0
// Chat templates, from where each kind of source keeps them.
#pragma once

#include "engine/import/gguf.h"
#include "engine/text/chat_settings.h"

namespace plangate {

inline constexpr std::string_view kMoreTemplatesFolder = "additional_chat_templates";
inline constexpr std::string_view kGgufTemplateKey = "tokenizer.chat_template";

[[nodiscard]] ChatSettings read_hf_chat(const Path& folder);
[[nodiscard]] ChatSettings read_gguf_chat(const Gguf& file);
// For packing and exporting, which a template that cannot be read does not stop.
[[nodiscard]] ChatSettings chat_or_notice(const Source& source);

}  // namespace plangate
