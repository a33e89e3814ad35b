// SPDX-License-Identifier: Apache-2.0
#include "engine/import/chat.h"

#include <fmt/core.h>

#include <string>
#include <utility>

#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/import/hf.h"
#include "engine/import/tokenizer_settings.h"

namespace plangate {

// As in transformers, files of Jinja come before the templates of tokenizer_config.json.
ChatSettings read_hf_chat(const Path& folder) {
  ChatSettings chat;
  chat.read(TokenizerFile(folder / "tokenizer_config.json").root());
  std::map<std::string, std::string> files;
  if (const Path path = folder / "chat_template.jinja"; is_present(path))
    files[kDefaultTemplate] = read_text(path);
  if (const Path more = folder / kMoreTemplatesFolder; is_folder(more)) {
    for (const Path& path : list_folder(more)) {
      if (path.extension() == ".jinja") files[path.stem()] = read_text(path);
    }
  }
  if (!files.empty()) chat.templates = std::move(files);
  if (chat.templates.empty()) return chat;
  for (const auto& [role, token] : hf_token_roles(folder)) chat.tokens[role] = token;
  return chat;
}

ChatSettings read_gguf_chat(const Gguf& file) {
  ChatSettings chat;
  if (file.has(kGgufTemplateKey)) chat.templates[kDefaultTemplate] = file.string(kGgufTemplateKey);
  const std::string prefix = fmt::format("{}.", kGgufTemplateKey);
  for (const std::string_view key : file.keys_under(prefix))
    chat.templates[std::string(key.substr(prefix.size()))] = file.string(key);
  if (!file.has("tokenizer.ggml.tokens")) return chat;
  const std::vector<std::string_view> tokens = file.strings("tokenizer.ggml.tokens");
  for (const auto& [role, key] :
       {std::pair{"bos", "bos"}, {"eos", "eos"}, {"unk", "unknown"}, {"pad", "padding"}}) {
    const std::size_t id = file.size(fmt::format("tokenizer.ggml.{}_token_id", key), tokens.size());
    if (id < tokens.size()) chat.tokens[fmt::format("{}_token", role)] = tokens[id];
  }
  return chat;
}

ChatSettings chat_or_notice(const Source& source) {
  try {
    return source.chat ? source.chat() : ChatSettings();
  } catch (const Refusal& refusal) {
    notice("the chat template is left out: " + refusal.detail());
    return {};
  }
}

}  // namespace plangate
