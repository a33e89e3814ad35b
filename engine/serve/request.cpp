// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/request.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <utility>

#include "engine/serve/tool_calls.h"
#include "engine/text/unicode.h"

namespace plangate::serve {
namespace {

constexpr auto kCommonFields =
    names("max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "min_p", "seed",
          "presence_penalty", "frequency_penalty", "repetition_penalty", "repeat_penalty",
          "logit_bias", "stop", "stop_token_ids", "ignore_eos", "n", "stream", "stream_options",
          "logprobs", "return_token_ids");
constexpr auto kChatFields = names("messages", "tools", "tool_choice", "parallel_tool_calls",
                                   "top_logprobs", "reasoning_effort", "chat_template_kwargs",
                                   "add_generation_prompt", "continue_final_message");
constexpr auto kCompletionFields = names("prompt", "echo", "add_special_tokens");
// These change no answer.
constexpr auto kIgnoredFields =
    names("model", "user", "metadata", "store", "service_tier", "safety_identifier", "prediction",
          "prompt_cache_key", "prompt_cache_retention", "cache_prompt", "request_id", "id",
          "chat_id", "session_id", "priority", "keep_alive");
// These are taken only with the value that changes nothing.
constexpr std::string_view kNeutralFields = R"({
  "response_format": {"type": "text"}, "best_of": 1, "suffix": "", "modalities": ["text"],
  "functions": [], "function_call": "none", "verbosity": "medium", "min_tokens": 0, "mirostat": 0,
  "typical_p": 1, "length_penalty": 1, "use_beam_search": false, "grammar": "", "echo": false,
  "skip_special_tokens": true, "include_stop_str_in_output": false})";

bool is_among(std::span<const std::string_view> all, std::string_view name) {
  return std::ranges::count(all, name) != 0;
}

void check_fields(const Field& body, std::span<const std::string_view> own) {
  static const Json neutrals = Json::parse(kNeutralFields, "the neutral fields");
  for (const auto& [name, field] : body.members()) {
    if (field.json().is_null() || is_among(kCommonFields, name) || is_among(own, name) ||
        is_among(kIgnoredFields, name))
      continue;
    const Json* neutral = neutrals.find(name);
    if (neutral == nullptr) field.reject("left out, since this server does not support it");
    const auto* whole = neutral->get<std::int64_t>();
    if (whole != nullptr ? field.number() != static_cast<double>(*whole) : field.json() != *neutral)
      field.reject(neutral->dump_compact() + ", since this server supports nothing else");
  }
}

void read_number(const Field& body, std::string_view key, double low, double high, double& value) {
  const auto field = body.find(key);
  if (!field) return;
  value = field->number();
  if (value < low || value > high) field->reject(fmt::format("from {} to {}", low, high));
}

std::vector<Token> read_tokens(const Field& list, const Offer& offer) {
  return collect(list.items(), [&](const Field& id) {
    return static_cast<Token>(id.size(0, offer.vocabulary - 1));
  });
}

void read_bias(const Field& biases, const Offer& offer, GenerateOptions& options) {
  for (const auto& [key, value] : biases.members()) {
    Token id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size() || id >= offer.vocabulary)
      value.reject(fmt::format("under a token id from 0 to {}", offer.vocabulary - 1));
    if (std::abs(value.number()) > 100) value.reject("from -100 to 100");
    options.logit_bias.emplace_back(id, static_cast<float>(value.number()));
  }
}

void read_sampling(const Field& body, const Offer& offer, GenerateOptions& options) {
  Sampling& sampling = options.sampling;
  read_number(body, "temperature", 0, 100, sampling.temperature);
  read_number(body, "top_p", 0, 1, sampling.top_p);
  read_number(body, "min_p", 0, 1, sampling.min_p);
  read_number(body, "presence_penalty", -2, 2, options.presence_penalty);
  read_number(body, "frequency_penalty", -2, 2, options.frequency_penalty);
  read_number(body, "repeat_penalty", 0.01, 100, options.repetition_penalty);
  read_number(body, "repetition_penalty", 0.01, 100, options.repetition_penalty);
  using Limits = std::numeric_limits<std::int64_t>;
  if (const auto top_k = body.find("top_k"))
    sampling.top_k = std::max<std::int64_t>(top_k->integer(-1, Limits::max()), 0);
  if (const auto seed = body.find("seed")) {
    sampling.seed = seed->integer(Limits::min(), Limits::max());
  } else if (!offer.fixed_seed) {
    sampling.seed = random_seed();
  }
  if (const auto biases = body.find("logit_bias")) read_bias(*biases, offer, options);
}

// A special token has no text in a reply, so a stop string that spells one stops at that token.
void read_stops(const Field& body, const Offer& offer, Request& request) {
  if (body.boolean_or("ignore_eos", false)) request.stop_tokens.clear();
  if (const auto ids = body.find("stop_token_ids"))
    std::ranges::copy(read_tokens(*ids, offer), std::back_inserter(request.stop_tokens));
  const auto stop = body.find("stop");
  if (!stop) return;
  const std::vector<Field> all =
      stop->json().get<Json::Array>() != nullptr ? stop->items() : std::vector{*stop};
  if (all.size() > kMostStops) stop->reject(fmt::format("a list of at most {}", kMostStops));
  for (const Field& each : all) {
    const std::string& text = each.string();
    if (text.size() > kLongestStop) each.reject(fmt::format("at most {} bytes", kLongestStop));
    if (text.empty()) continue;
    request.stops.push_back(text);
    if (const auto token = require_tokenizer(offer.tokenizer, offer.name).special_token(text))
      request.stop_tokens.push_back(*token);
  }
}

void read_common(const Field& body, const Offer& offer, Request& request) {
  request.options = offer.defaults;
  read_sampling(body, offer, request.options);
  read_stops(body, offer, request);
  for (const char* key : {"max_tokens", "max_completion_tokens"}) {
    if (const auto most = body.find(key)) request.max_tokens = most->size(request.chat ? 1 : 0);
  }
  if (const auto copies = body.find("n")) request.copies = copies->size(1, kMostChoices);
  request.stream = body.boolean_or("stream", false);
  if (const auto options = body.find("stream_options"))
    request.stream_usage = options->boolean_or("include_usage", false);
  request.token_ids = body.boolean_or("return_token_ids", false);
}

void check_lengths(const Request& request, const Offer& offer) {
  for (const Prompt& prompt : request.prompts) {
    const std::size_t length = prompt.tokens.size();
    const std::size_t most = request.max_tokens.value_or(1);
    if (length > offer.context || positions_needed(length, most) > offer.context) {
      refuse(Reason::kContextExceeded,
             fmt::format("the maximum context length is {} tokens, and the prompt has {}{}",
                         offer.context, length,
                         request.max_tokens ? fmt::format(", with max_tokens {}", most) : ""),
             "shorten the prompt, lower max_tokens, or serve with a larger --context");
    }
    check_tokens(prompt.tokens, offer.vocabulary, 0, offer.context);
  }
}

void check_tool(const Field& tool) {
  if (tool.at("type").string() != "function") tool.at("type").reject("function");
  const Field function = tool.at("function");
  static_cast<void>(function.at("name").string());
  if (function.boolean_or("strict", false))
    function.at("strict").reject("false, since this server cannot hold a reply to a schema");
}

// The API gives a call's arguments as a text of JSON, and templates take an object.
void adapt_calls(const Field& given, Json& message) {
  const std::vector<Field> calls = given.items_in("tool_calls");
  for (std::size_t i = 0; i < calls.size(); ++i) {
    const Field function = calls[i].at("function");
    static_cast<void>(function.at("name").string());
    const auto arguments = function.find("arguments");
    const auto* text = arguments ? arguments->json().get<std::string>() : nullptr;
    if (const auto parsed =
            text != nullptr ? parse_or_nothing(text->empty() ? "{}" : *text) : std::nullopt)
      message["tool_calls"].items()[i]["function"]["arguments"] = *parsed;
  }
  // Clients send back every field of a reply, and templates only ask whether one is there.
  std::erase_if(message.members(), [&](const Json::Member& member) {
    return member.first == "tool_calls" ? calls.empty()
                                        : member.first != "content" && member.second.is_null();
  });
}

Conversation read_conversation(const Field& body, const ChatTemplate& chat) {
  Conversation conversation = Conversation::read(body);
  const std::vector<Field> messages = body.at("messages").items();
  for (std::size_t i = 0; i < messages.size(); ++i) {
    const Field role = messages[i].at("role");
    if (!is_among(jinja::kRoles, role.string())) role.reject("one of " + join(jinja::kRoles));
    if (role.string() != "assistant") static_cast<void>(messages[i].at("content"));
    if (role.string() == "developer" && !chat.mentions("developer"))
      conversation.messages[i]["role"] = "system";
    adapt_calls(messages[i], conversation.messages[i]);
  }
  std::ranges::for_each(body.items_in("tools"), check_tool);
  if (const auto choice = body.find("tool_choice"); choice && choice->json() != Json("auto")) {
    if (choice->json() != Json("none"))
      choice->reject("auto or none, since this server cannot force a call");
    conversation.tools.clear();
  }
  if (const auto effort = body.find("reasoning_effort")) {
    if (chat.mentions("reasoning_effort")) {
      conversation.variables.emplace_back("reasoning_effort", effort->string());
    } else if (effort->string() != "none") {
      effort->reject("none, since this model's template has no such setting");
    }
    if (effort->string() == "none") conversation.variables.emplace_back("enable_thinking", false);
  }
  return conversation;
}

ChatPrompt prompt_of(Conversation conversation, const ChatTemplate& chat) {
  if (!chat.shows_tools()) spell_out_tools(conversation);
  return chat.prompt(conversation);
}

Prompt read_prompt(const Field& given, const Offer& offer, bool add_special) {
  const auto* text = given.json().get<std::string>();
  if (text == nullptr) return {read_tokens(given, offer)};
  return {
      require_tokenizer(offer.tokenizer, offer.name).encode(*text, {.add_special = add_special}),
      *text};
}

}  // namespace

Body::Body(std::string_view text)
    : origin_{std::string(kRequestOrigin), Reason::kRequestInvalid,
              "change that field, or leave it out"} {
  try {
    json_ = Json::parse(text, "the body");
  } catch (const Refusal& refusal) {
    refuse(refusal.reason(), refusal.detail(), "send one JSON object, in UTF-8");
  }
  if (json_.get<Json::Object>() == nullptr) root().reject("an object");
}

Request read_chat_request(const Field& body, const Offer& offer) {
  check_fields(body, kChatFields);
  const ChatTemplate& chat = offer.require_chat();
  Request request{.chat = true, .stop_tokens = chat.stop_tokens()};
  read_common(body, offer, request);
  if (body.boolean_or("logprobs", false)) request.top_logprobs = 0;
  if (const auto top = body.find("top_logprobs"); top && top->size(0, kMostTopLogprobs) != 0) {
    if (!request.top_logprobs) top->reject("0, unless logprobs is true");
    request.top_logprobs = top->size();
  }
  request.parallel_calls = body.boolean_or("parallel_tool_calls", true);
  Conversation conversation = read_conversation(body, chat);
  request.tools = conversation.tools;
  ChatPrompt prompt = prompt_of(std::move(conversation), chat);
  request.may_think = chat.mentions("think>");
  request.starts_in_thought = request.may_think && strip_right(prompt.text).ends_with("<think>");
  request.prompts.push_back({std::move(prompt.tokens), std::nullopt, prompt.settled});
  check_lengths(request, offer);
  return request;
}

Request read_completion_request(const Field& body, const Offer& offer) {
  check_fields(body, kCompletionFields);
  Request request{.stop_tokens = offer.stop_tokens};
  read_common(body, offer, request);
  request.echo = body.boolean_or("echo", false);
  if (const auto top = body.find("logprobs"); top && top->json() != Json(false))
    request.top_logprobs = top->size(0, kMostTopLogprobs);
  const Field given = body.at("prompt");
  const auto* list = given.json().get<Json::Array>();
  const bool batch =
      list != nullptr && !list->empty() && list->front().get<std::int64_t>() == nullptr;
  if (batch && list->size() * request.copies > kMostChoices)
    given.reject(fmt::format("a list of at most {} prompts", kMostChoices / request.copies));
  for (const Field& each : batch ? given.items() : std::vector{given})
    request.prompts.push_back(
        read_prompt(each, offer, body.boolean_or("add_special_tokens", true)));
  check_lengths(request, offer);
  return request;
}

Json tokenized(const Field& body, const Offer& offer) {
  const bool add_special = body.boolean_or("add_special_tokens", true);
  const std::vector<Token> tokens =
      body.find("messages")
          ? prompt_of(read_conversation(body, offer.require_chat()), offer.require_chat()).tokens
          : read_prompt(body.at(body.find("content") ? "content" : "prompt"), offer, add_special)
                .tokens;
  return Json::object({{"tokens", Json::array(tokens)},
                       {"count", tokens.size()},
                       {"max_model_len", offer.context}});
}

Json detokenized(const Field& body, const Offer& offer) {
  const Tokenizer& tokenizer = require_tokenizer(offer.tokenizer, offer.name);
  std::string text;
  for (const Token token : read_tokens(body.at("tokens"), offer)) text += tokenizer.spelling(token);
  return Json::object({{"prompt", text}, {"content", text}});
}

}  // namespace plangate::serve
