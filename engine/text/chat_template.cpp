// SPDX-License-Identifier: Apache-2.0
#include "engine/text/chat_template.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/text/unicode.h"

namespace plangate {
namespace {

constexpr const char* kToolTemplate = "tool_use";

void check_message(const Field& message) {
  static_cast<void>(message.at("role").string());
  const auto content = message.find("content");
  if (!content || content->json().get<std::string>() != nullptr) return;
  if (content->json().get<Json::Array>() == nullptr) content->reject("a text, or a list of parts");
  for (const Field& part : content->items()) {
    if (part.at("type").string() != "text")
      part.at("type").reject("text, as the model reads nothing else");
    static_cast<void>(part.at("text").string());
  }
}

jinja::Template default_template(const ChatSettings& settings, const std::string& model) {
  const auto found = settings.templates.find(kDefaultTemplate);
  if (found == settings.templates.end())
    refuse(Reason::kTemplateMissing, model + " has no chat template",
           "give one with --chat-template FILE, or pack the model again from its source");
  return {found->second, "the chat template of " + model};
}

// As in transformers, a mark goes after the last message. Its space shows whether the template
// trims.
constexpr std::string_view kContinueMark = "PLANGATE_CONTINUES_HERE ";

void cut_at_mark(jinja::Rendered& rendered) {
  const std::size_t at = rendered.text.rfind(strip_right(kContinueMark));
  if (at == std::string::npos)
    refuse(Reason::kConversationRefused, "the template leaves out the last message",
           "leave out continue_final_message");
  const std::string_view kept = std::string_view(rendered.text).substr(0, at);
  const bool trims = rendered.text.compare(at, kContinueMark.size(), kContinueMark) != 0;
  rendered.text.resize(trims ? strip_right(kept).size() : at);
  rendered.typed.resize(rendered.text.size());
}

Json said(std::string_view role, Json content = "Hi") {
  return Json::object({{"role", role}, {"content", std::move(content)}});
}

}  // namespace

Conversation Conversation::read(const Field& given) {
  const bool bare = given.json().get<Json::Array>() != nullptr;
  const Field messages = bare ? given : given.at("messages");
  Conversation conversation;
  for (const Field& message : messages.items()) {
    check_message(message);
    conversation.messages.push_back(message.json());
  }
  if (conversation.messages.empty()) messages.reject("a list of at least one message");
  if (bare) return conversation;
  conversation.tools = collect(given.items_in("tools"), &Field::json);
  if (const auto variables = given.find("chat_template_kwargs")) {
    for (const auto& [name, value] : variables->members()) {
      if (name == "messages" || name == "tools") value.reject("left out, and given beside it");
      conversation.variables.emplace_back(name, value.json());
    }
  }
  conversation.continue_final_message = given.boolean_or("continue_final_message", false);
  conversation.add_generation_prompt =
      given.boolean_or("add_generation_prompt", !conversation.continue_final_message);
  if (conversation.add_generation_prompt && conversation.continue_final_message)
    given.at("add_generation_prompt").reject("false, with continue_final_message");
  return conversation;
}

void Conversation::add(std::string_view role, std::string_view content) {
  if (const std::size_t valid = valid_utf8_prefix(content); valid != content.size())
    refuse(Reason::kTextNotUtf8,
           fmt::format("the {}'s message is not UTF-8 from byte {}", role, valid),
           "convert it with `iconv -t UTF-8`");
  messages.push_back(said(role, content));
}

std::string content_text(const Json& message) {
  const Json* content = message.find("content");
  if (content == nullptr || content->is_null()) return "";
  if (const auto* text = content->get<std::string>()) return *text;
  return join(collect(*content->get<Json::Array>(),
                      [](const Json& part) { return *part.find("text")->get<std::string>(); }),
              "\n");
}

void name_usual_tokens(ChatSettings& settings, const Tokenizer& tokenizer,
                       const std::vector<Token>& stop_tokens) {
  if (tokenizer.bos()) settings.tokens.emplace("bos_token", tokenizer.spelling(*tokenizer.bos()));
  if (!stop_tokens.empty())
    settings.tokens.emplace("eos_token", tokenizer.spelling(stop_tokens[0]));
}

ChatTemplate::ChatTemplate(ChatSettings settings, const Tokenizer& tokenizer,
                           std::vector<Token> stop_tokens, const std::string& model)
    : settings_(std::move(settings)),
      tokenizer_(tokenizer),
      stop_tokens_(std::move(stop_tokens)),
      plain_(default_template(settings_, model)),
      model_(model) {
  name_usual_tokens(settings_, tokenizer, stop_tokens_);
  if (const auto eos = settings_.tokens.find("eos_token"); eos != settings_.tokens.end()) {
    if (const auto token = tokenizer.special_token(eos->second)) stop_tokens_.push_back(*token);
  }
  learn_by_probing();
}

void ChatTemplate::learn_by_probing() {
  const Json tool = Json::parse(
      R"({"type": "function", "function": {"name": "probed_tool", "description": "Probes.",
      "parameters": {"type": "object", "properties": {}, "required": []}}})",
      "a probe");
  const Json user = said("user");
  shows_tools_ = settings_.templates.contains(kToolTemplate) ||
                 probe({user}, {tool}).find("probed_tool") != std::string::npos;

  const auto with_call = [&](const Json& content, const Json& result) {
    Json call = said("assistant", content);
    call["tool_calls"] = Json::parse(R"([{"id": "123456789", "type": "function",
        "function": {"name": "probed_tool", "arguments": {}}}])",
                                     "a probe");
    Json answer = said("tool", result);
    answer["tool_call_id"] = "123456789";
    return probe({user, call, answer}, {tool});
  };
  const std::string with_null = with_call(Json(), "Hi");
  prints_null_ = std::ranges::any_of(names("None", "null"), [&](std::string_view word) {
    return with_null.find(word) != std::string::npos &&
           with_call("", "Hi").find(word) == std::string::npos;
  });

  const auto with_content = [&](std::string_view role, const Json& content) {
    return role == "tool"        ? with_call("", content)
           : role == "system"    ? probe({said(role, content), user})
           : role == "assistant" ? probe({user, said(role, content), user})
                                 : probe({said(role, content)});
  };
  const Json parts = Json::Array{Json::object({{"type", "text"}, {"text", "Hi"}})};
  for (const char* role : {"system", "user", "assistant", "tool"}) {
    if (const std::string text = with_content(role, "Hi");
        !text.empty() && text == with_content(role, parts))
      roles_with_parts_.insert(role);
  }

  for (const Token token :
       tokenizer_.encode(with_content("system", "Hi") + with_content("assistant", "Hi"))) {
    if (tokenizer_.is_added(token) &&
        tokenizer_.spelling(token).find_first_of("<[") != std::string::npos)
      turn_tokens_.push_back(token);
  }
}

// What the template makes of a conversation, with no reply opened; empty if it refuses.
std::string ChatTemplate::probe(Json::Array messages, Json::Array tools) const {
  try {
    return render({.messages = std::move(messages),
                   .tools = std::move(tools),
                   .add_generation_prompt = false,
                   .now = 0})
        .text;
  } catch (const Refusal&) {
    return "";
  }
}

bool ChatTemplate::mentions(std::string_view text) const {
  return std::ranges::any_of(settings_.templates, [&](const auto& each) {
    return each.second.find(text) != std::string::npos;
  });
}

jinja::Rendered ChatTemplate::render(const Conversation& conversation) const {
  jinja::Input input{.trusted = {settings_.tokens.begin(), settings_.tokens.end()},
                     .typed = {{"documents", Json()}},
                     .now = conversation.now};
  input.trusted.emplace_back("add_generation_prompt", conversation.add_generation_prompt);
  input.typed.insert(input.typed.end(), conversation.variables.begin(),
                     conversation.variables.end());
  input.typed.emplace_back("messages", conversation.messages);
  input.typed.emplace_back("tools", conversation.tools.empty() ? Json() : conversation.tools);
  const auto for_tools = settings_.templates.find(kToolTemplate);
  if (conversation.tools.empty() || for_tools == settings_.templates.end())
    return plain_.render(input);
  return jinja::Template(for_tools->second, "the template for tools of " + model_).render(input);
}

// Clients send content as parts, or as null beside a tool call, and not every template expects it.
jinja::Rendered ChatTemplate::render_adapted(Conversation& conversation) const {
  const auto make_text = [&](bool of_all) {
    bool changed = false;
    for (Json& message : conversation.messages) {
      const Json* content = message.find("content");
      const bool absent = content == nullptr || content->is_null();
      if (!absent && content->get<std::string>() != nullptr) continue;
      if (!of_all &&
          (absent ? !prints_null_
                  : roles_with_parts_.contains(*message.find("role")->get<std::string>())))
        continue;
      message["content"] = content_text(message);
      changed = true;
    }
    return changed;
  };
  make_text(false);
  try {
    return render(conversation);
  } catch (const Refusal& refusal) {
    if (refusal.reason() != Reason::kConversationRefused || !make_text(true)) throw;
  }
  return render(conversation);
}

ChatPrompt ChatTemplate::prompt(const Conversation& conversation) const {
  Conversation adapted = conversation;
  if (Json& last = adapted.messages.back(); adapted.continue_final_message)
    last["content"] = content_text(last).append(kContinueMark);
  jinja::Rendered rendered = render_adapted(adapted);
  if (adapted.continue_final_message) cut_at_mark(rendered);
  const auto encode = [&](std::size_t from) {
    return tokenizer_.encode(std::string_view(rendered.text).substr(from),
                             {.add_special = false,
                              .typed = std::string_view(rendered.typed).substr(from),
                              .guarded = turn_tokens_});
  };
  std::vector<Token> tokens = encode(0);
  std::size_t opening = 0;
  if (std::exchange(adapted.add_generation_prompt, false)) {
    const std::string before = render(adapted).text;
    const std::size_t shared = std::ranges::mismatch(before, rendered.text).in1 - before.begin();
    opening = encode(valid_utf8_prefix(std::string_view(before).substr(0, shared))).size();
  }
  const std::size_t settled = tokens.size() - std::min(opening, tokens.size());
  return {std::move(rendered.text), std::move(tokens), settled};
}

}  // namespace plangate
