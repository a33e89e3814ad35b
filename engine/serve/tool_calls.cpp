// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/tool_calls.h"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "engine/text/unicode.h"

namespace plangate::serve {
namespace {

const Json* member_at(const Json& root, std::initializer_list<std::string_view> path) {
  const Json* at = &root;
  for (const std::string_view key : path) at = at == nullptr ? nullptr : at->find(key);
  return at;
}

bool allows(const Json* schema, std::string_view type) {
  const Json* own = schema != nullptr ? schema->find("type") : nullptr;
  if (own != nullptr)
    return own->get<Json::Array>() != nullptr
               ? std::ranges::count(*own->get<Json::Array>(), Json(type)) != 0
               : *own == Json(type);
  return schema != nullptr &&
         std::ranges::any_of(names("anyOf", "oneOf"), [&](std::string_view key) {
           const Json* list = schema->find(key);
           return list != nullptr && list->get<Json::Array>() != nullptr &&
                  std::ranges::any_of(*list->get<Json::Array>(),
                                      [&](const Json& each) { return allows(&each, type); });
         });
}

// Templates write a value that is no text as JSON, or as Python prints it.
Json tagged_value(std::string_view text, const Json* schema) {
  const bool is_null = text == "None" || text == "null";
  if (allows(schema, "string") && !(is_null && allows(schema, "null"))) return text;
  if (text == "True" || text == "False") return text == "True";
  return is_null ? Json() : parse_or_nothing(text).value_or(text);
}

class CallReader {
 public:
  CallReader(std::string_view text, const Json::Array& tools) : rest_(text), tools_(tools) {}

  std::vector<ToolCall> all() {
    for (skip_frames(); !rest_.empty(); skip_frames()) {
      const bool is_json = rest_.front() == '{' || rest_.front() == '[';
      if (!(take("<function=") ? tagged_call() : is_json ? json_calls() : named_call())) return {};
    }
    return std::move(calls_);
  }

 private:
  bool take(std::string_view word) {
    rest_ = strip_left(rest_);
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  std::optional<std::string_view> take_until(std::string_view end) {
    const std::size_t at = rest_.find(end);
    if (at == std::string_view::npos) return std::nullopt;
    return std::exchange(rest_, rest_.substr(at + end.size())).substr(0, at);
  }

  void skip_frames() {
    const auto taken = [&](std::string_view word) { return take(word); };
    while (std::ranges::any_of(call_openers(), taken) ||
           std::ranges::any_of(names("</tool_call>", "<|/tool_call|>", ";", ","), taken)) {
    }
  }

  // The shortest start of the rest that is JSON.
  std::optional<Json> take_json() {
    std::ptrdiff_t depth = 0;
    bool quoted = false;
    for (std::size_t i = 0; i < rest_.size(); ++i) {
      const char c = rest_[i];
      i += quoted && c == '\\' ? 1 : 0;
      quoted ^= c == '"';
      depth += !quoted && (c == '{' || c == '[') ? 1 : 0;
      if (!quoted && (c == '}' || c == ']') && --depth == 0)
        return parse_or_nothing(std::exchange(rest_, rest_.substr(i + 1)).substr(0, i + 1));
    }
    return std::nullopt;
  }

  [[nodiscard]] const Json* tool_named(const Json& name) const {
    const auto found = std::ranges::find_if(tools_, [&](const Json& tool) {
      return *member_at(tool, {"function", "name"}) == name;
    });
    return found == tools_.end() ? nullptr : &*found;
  }

  bool add(const Json& name, std::optional<Json> arguments) {
    if (arguments && arguments->get<std::string>() != nullptr)
      arguments = parse_or_nothing(*arguments->get<std::string>());
    if (tool_named(name) == nullptr || !arguments || arguments->get<Json::Object>() == nullptr)
      return false;
    calls_.push_back({*name.get<std::string>(), *std::move(arguments)});
    return true;
  }

  // {"name": ..., "arguments": ...}, or a list of those.
  bool json_calls() {
    const std::optional<Json> json = take_json();
    if (!json) return false;
    const auto* list = json->get<Json::Array>();
    return std::ranges::all_of(list != nullptr ? *list : Json::Array{*json}, [&](const Json& call) {
      const Json* name = call.find("name");
      const Json* arguments =
          call.find(call.find("arguments") != nullptr ? "arguments" : "parameters");
      return name != nullptr && arguments != nullptr && add(*name, *arguments);
    });
  }

  // name[ARGS]{...}, with any [CALL_ID] between.
  bool named_call() {
    const auto name = take_until("[ARGS]");
    return name && add(name->substr(0, name->find("[CALL_ID]")), take_json());
  }

  // <function=name><parameter=key>value</parameter></function>. The schema says which are texts.
  bool tagged_call() {
    const Json name = take_until(">").value_or("");
    const Json* tool = tool_named(name);
    if (tool == nullptr) return false;
    Json arguments = Json::object();
    while (take("<parameter=")) {
      const auto key = take_until(">");
      auto value = take_until("</parameter>");
      if (!key || !value) return false;
      if (value->starts_with('\n')) value->remove_prefix(1);
      if (value->ends_with('\n')) value->remove_suffix(1);
      arguments[*key] =
          tagged_value(*value, member_at(*tool, {"function", "parameters", "properties", *key}));
    }
    return take("</function>") && add(name, std::move(arguments));
  }

  std::string_view rest_;
  const Json::Array& tools_;
  std::vector<ToolCall> calls_;
};

std::string call_text(const Json& call) {
  const Json* arguments = member_at(call, {"function", "arguments"});
  return fmt::format(
      "<tool_call>\n{}\n</tool_call>",
      Json::object({{"name", *member_at(call, {"function", "name"})},
                    {"arguments", arguments != nullptr ? *arguments : Json::object()}})
          .dump_compact());
}

}  // namespace

const std::vector<std::string>& call_openers() {
  static const std::vector<std::string> openers{"<tool_call>", "[TOOL_CALLS]", "<|python_tag|>",
                                                "<|tool_call|>"};
  return openers;
}

std::optional<Json> parse_or_nothing(std::string_view text) {
  try {
    return Json::parse(text, "");
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

std::vector<ToolCall> read_tool_calls(std::string_view text, const Json::Array& tools) {
  return CallReader(text, tools).all();
}

void spell_out_tools(Conversation& conversation) {
  for (Json& message : conversation.messages) {
    if (*message.find("role") == Json("tool")) {
      message["role"] = "user";
      message["content"] =
          fmt::format("<tool_response>\n{}\n</tool_response>", content_text(message));
    } else if (const Json* calls = message.find("tool_calls")) {
      const std::string text = content_text(message);
      const std::string written = join(collect(*calls->get<Json::Array>(), call_text), "\n");
      message["content"] = text.empty() ? written : fmt::format("{}\n{}", text, written);
    }
  }
  if (conversation.tools.empty()) return;
  const std::string guide = fmt::format(
      "You can call these functions:\n<tools>\n{}\n</tools>\nTo call one, reply in this form:\n"
      "<tool_call>\n{{\"name\":\"the function's name\",\"arguments\":{{}}}}\n</tool_call>",
      join(collect(std::exchange(conversation.tools, {}), &Json::dump_compact), "\n"));
  Json::Array& messages = conversation.messages;
  const bool has_system = *messages.front().find("role") == Json("system");
  if (!has_system) messages.insert(messages.begin(), Json::object({{"role", "system"}}));
  messages.front()["content"] =
      has_system ? content_text(messages.front()) + "\n\n" + guide : guide;
}

}  // namespace plangate::serve
