// SPDX-License-Identifier: Apache-2.0
#include "engine/text/chat_settings.h"

#include "engine/base/output.h"
#include "engine/base/text_file.h"

namespace plangate {
namespace {

constexpr std::string_view kChatFormat = "plangate.chat";

Json texts_as_json(const std::map<std::string, std::string>& texts) {
  return Json::Object(texts.begin(), texts.end());
}

void read_named_tokens(const Field& tokens, bool any_name, ChatSettings& settings) {
  for (const auto& [key, value] : tokens.members()) {
    const Json* content = value.json().find("content");
    const auto* text = (content != nullptr ? *content : value.json()).get<std::string>();
    if (text != nullptr && (any_name || key.ends_with("_token")))
      settings.tokens[std::string(key)] = *text;
  }
}

}  // namespace

void ChatSettings::read(const Field& tokenizer_config) {
  read_named_tokens(tokenizer_config, false, *this);
  if (const auto extra = tokenizer_config.find("extra_special_tokens");
      extra && extra->json().get<Json::Object>() != nullptr)
    read_named_tokens(*extra, true, *this);
  const auto given = tokenizer_config.find("chat_template");
  if (!given) return;
  if (given->json().get<Json::Array>() != nullptr) {
    for (const Field& each : given->items())
      templates[each.at("name").string()] = each.at("template").string();
  } else if (given->json().get<Json::Object>() != nullptr) {
    for (const auto& [name, text] : given->members()) templates[std::string(name)] = text.string();
  } else if (!given->string().empty()) {
    templates[kDefaultTemplate] = given->string();
  }
}

void write_chat_settings(const ChatSettings& settings, const Path& pack_folder) {
  if (settings.templates.empty()) return;
  write_file(pack_folder / kChatFile,
             Json::object({{"format", kChatFormat},
                           {"version", 1},
                           {"templates", texts_as_json(settings.templates)},
                           {"tokens", texts_as_json(settings.tokens)}})
                 .dump());
}

ChatSettings load_chat_settings(const Path& pack_folder) {
  const Path path = pack_folder / kChatFile;
  if (!is_present(path)) return {};
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kConfigInvalid, "pack the model again"};
  const Field root(json, origin);
  root.format_version(kChatFormat, 1);
  ChatSettings settings;
  for (const auto& [name, text] : root.at("templates").members())
    settings.templates[std::string(name)] = text.string();
  read_named_tokens(root.at("tokens"), true, settings);
  return settings;
}

void override_chat_template(const Path& file, ChatSettings& settings) {
  const std::string text = read_text(file);
  const std::string remedy =
      "give a file of Jinja, or a tokenizer_config.json with a chat_template";
  if (text.empty()) refuse(Reason::kFileEmpty, file.string() + " is empty", remedy);
  settings.templates.clear();
  if (file.extension() != ".json") {
    settings.templates[kDefaultTemplate] = text;
    return;
  }
  const Json json = Json::parse(text, file.string());
  const JsonOrigin origin{file.string(), Reason::kTemplateMissing, remedy};
  settings.read(Field(json, origin));
  origin.require(!settings.templates.empty(), "it has no chat_template");
}

}  // namespace plangate
