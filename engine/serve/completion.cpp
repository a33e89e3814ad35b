// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/completion.h"

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <deque>
#include <utility>

#include "engine/base/hash.h"
#include "engine/serve/logprobs.h"
#include "engine/serve/reply.h"
#include "engine/text/stop_strings.h"

namespace plangate::serve {
namespace {

constexpr std::size_t kDefaultCompletionTokens = 16;

std::size_t characters_in(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xc0) != 0x80; });
}

struct Choice {
  Choice(const Request& request, std::size_t own_index)
      : index(own_index),
        prompt(request.prompts[index / request.copies]),
        stops(request.stops),
        splitter(request) {}

  std::size_t index;
  const Prompt& prompt;
  StopStrings stops;
  ReplySplitter splitter;
  std::span<const float> logits;  // Of the token that is being chosen.
  std::size_t prompt_scored = 1;
  std::size_t characters = 0;
  std::size_t generated = 0;
  bool ended_by_token = false;
  bool opened = false;  // Its first chunk has gone.
  Json finish_reason;

  // What the client has yet to get.
  ReplyPart part;
  std::vector<Scored> scored;
  std::vector<Token> tokens;
};

class Completion : public std::enable_shared_from_this<Completion> {
 public:
  Completion(Request request, std::shared_ptr<Client> client, const Offer& offer, Metrics& metrics,
             Stopwatch arrival)
      : request_(std::move(request)),
        client_(std::move(client)),
        offer_(offer),
        metrics_(metrics),
        arrival_(arrival),
        id_(fmt::format("{}-{:08x}{:08x}", request_.chat ? "chatcmpl" : "cmpl", random_seed(),
                        random_seed())) {}

  std::vector<Job> jobs() {
    std::vector<Job> all;
    all.reserve(request_.prompts.size() * request_.copies);
    for (std::size_t i = 0; i < request_.prompts.size() * request_.copies; ++i)
      all.push_back(job_for(choices_.emplace_back(request_, i)));
    return all;
  }

 private:
  Job job_for(Choice& choice) {
    const Prompt& prompt = choice.prompt;
    Job job{prompt.tokens, request_.stop_tokens, request_.options, prompt.settled};
    GenerateOptions& options = job.options;
    const std::size_t room = offer_.context - prompt.tokens.size() + 1;
    options.max_tokens = request_.max_tokens.value_or(
        request_.chat ? room : std::min(room, kDefaultCompletionTokens));
    options.sampling.seed += choice.index % request_.copies;
    options.is_cancelled = [this, &choice] {
      return choice.stops.stopped() || failed_ || client_->has_left();
    };
    options.on_token = [this, &choice](Token token) { take_token(choice, token); };
    if (request_.top_logprobs)
      options.on_logits = [&choice](std::span<const float> row) { choice.logits = row; };
    if (request_.top_logprobs && request_.echo)
      options.on_prompt_logits = [this, &choice](std::span<const float> rows) {
        score_prompt(choice, rows);
      };
    job.on_end = [self = shared_from_this(), &choice](const Outcome& outcome) {
      self->end(choice, outcome);
    };
    if (request_.echo) echo(choice);
    return job;
  }

  [[nodiscard]] std::string spelling(Token token) const {
    return offer_.tokenizer ? offer_.tokenizer->spelling(token) : "";
  }

  void echo(Choice& choice) const {
    const Prompt& prompt = choice.prompt;
    choice.part.content =
        prompt.text
            ? *prompt.text
            : repair_utf8(
                  join(collect(prompt.tokens, [&](Token token) { return spelling(token); }), ""));
    choice.characters = characters_in(choice.part.content);
    if (!request_.top_logprobs) return;
    // Counted from the end, since a tokenizer may put a token or a space before the text.
    choice.scored.resize(prompt.tokens.size());
    for (std::size_t i = prompt.tokens.size(), offset = choice.characters; i-- > 0;) {
      offset -= std::min(offset, characters_in(spelling(prompt.tokens[i])));
      choice.scored[i] = {.token = prompt.tokens[i], .offset = offset};
    }
  }

  void score_prompt(Choice& choice, std::span<const float> rows) const {
    for (; !rows.empty() && choice.prompt_scored < choice.prompt.tokens.size();
         rows = rows.subspan(offer_.vocabulary)) {
      Scored& entry = choice.scored[choice.prompt_scored++];
      const std::size_t offset = entry.offset;
      entry = score(rows.first(offer_.vocabulary), entry.token, request_.top_logprobs.value());
      entry.offset = offset;
    }
  }

  void take_token(Choice& choice, Token token) {
    if (choice.generated++ == 0) metrics_.time_first_token(arrival_.seconds());
    ++metrics_.generated_tokens;
    choice.ended_by_token = std::ranges::count(request_.stop_tokens, token) != 0;
    std::string bytes;
    if (offer_.tokenizer && !choice.ended_by_token)
      bytes = choice.splitter.is_marker(spelling(token)) ? spelling(token)
                                                         : offer_.tokenizer->decode(token);
    if (request_.token_ids) choice.tokens.push_back(token);
    if (request_.top_logprobs)
      choice.scored.emplace_back(score(choice.logits, token, *request_.top_logprobs)).offset =
          choice.characters;
    choice.characters += characters_in(bytes);
    choice.part.append(choice.splitter.push(choice.stops.push(bytes), false));
    if (!request_.stream) return;
    // The first token always gives a chunk, so that a client can time it.
    if (!choice.opened || !choice.part.content.empty() || !choice.part.thought.empty() ||
        !choice.scored.empty() || !choice.tokens.empty() || !offer_.tokenizer)
      stream(envelope({take_json(choice)}).dump_compact());
  }

  void end(Choice& choice, const Outcome& outcome) {
    ++ended_;
    metrics_.drafted_tokens += outcome.drafts.drafted;
    metrics_.accepted_drafts += outcome.drafts.accepted;
    if (failed_) return;
    if (outcome.failure || client_->has_left()) return fail(outcome.failure);
    if (choice.index % request_.copies == 0) {
      prompt_tokens_ += choice.prompt.tokens.size();
      reused_ += outcome.reused;
    }
    generated_ += choice.generated;
    choice.part.append(choice.splitter.push(choice.stops.finish(), true));
    const bool stopped = choice.ended_by_token || choice.stops.stopped();
    choice.finish_reason = !stopped ? "length" : choice.part.calls.empty() ? "stop" : "tool_calls";
    if (request_.stream) stream(envelope({take_json(choice)}).dump_compact());
    if (ended_ == choices_.size()) finish();
  }

  void finish() {
    metrics_.prompt_tokens += prompt_tokens_;
    metrics_.reused_tokens += reused_;
    Json::Array all;
    for (Choice& choice : choices_) {
      if (!request_.stream) all.push_back(take_json(choice));
    }
    Json last = envelope(std::move(all));
    last["usage"] =
        Json::object({{"prompt_tokens", prompt_tokens_},
                      {"completion_tokens", generated_},
                      {"total_tokens", prompt_tokens_ + generated_},
                      {"prompt_tokens_details", Json::object({{"cached_tokens", reused_}})}});
    if (!request_.stream) return client_->send(200, last.dump_compact());
    if (request_.stream_usage) stream(last.dump_compact());
    stream("[DONE]", true);
  }

  // With no refusal, the client has left.
  void fail(const std::optional<Refusal>& refusal) {
    failed_ = true;
    if (!refusal) {
      ++metrics_.cancelled;
      return;
    }
    notice(fmt::format("a request failed: {}", refusal->what()));
    const int status = refusal->reason() == Reason::kOutOfMemory ? 503 : 500;
    streaming_ ? stream(error_body(status, *refusal), true)
               : client_->send(status, error_body(status, *refusal));
  }

  void stream(std::string_view data, bool last = false) {
    streaming_ = true;
    client_->stream(fmt::format("data: {}\n\n", data), last);
  }

  [[nodiscard]] Json envelope(Json::Array choices) const {
    Json json = Json::object({{"id", id_},
                              {"object", !request_.chat    ? "text_completion"
                                         : request_.stream ? "chat.completion.chunk"
                                                           : "chat.completion"},
                              {"created", created_},
                              {"model", offer_.name},
                              {"system_fingerprint", offer_.fingerprint},
                              {"choices", std::move(choices)}});
    if (request_.options.sampling.temperature != 0) json["seed"] = request_.options.sampling.seed;
    return json;
  }

  // An id has nine letters or digits, as Mistral's templates require, and is the same every time.
  [[nodiscard]] Json call_json(const Choice& choice, const ToolCall& call,
                               std::size_t index) const {
    const std::string arguments = call.arguments.dump_compact();
    const std::string unique = fmt::format(
        "{} {} {} {}", hash_bytes(bytes_of(choice.prompt.tokens)), index, call.name, arguments);
    Json json =
        Json::object({{"id", to_hex(hash_bytes(bytes_of(unique))).substr(0, 9)},
                      {"type", "function"},
                      {"function", Json::object({{"name", call.name}, {"arguments", arguments}})}});
    if (request_.stream) json["index"] = index;
    return json;
  }

  [[nodiscard]] Json message_json(const Choice& choice, const ReplyPart& part) const {
    Json message = Json::object();
    if (!choice.opened) message["role"] = "assistant";
    if (!part.content.empty() || !choice.opened)
      message["content"] =
          part.content.empty() && !part.calls.empty() ? Json() : Json(part.content);
    if (!part.thought.empty()) message["reasoning_content"] = part.thought;
    Json::Array calls;
    calls.reserve(part.calls.size());
    for (const ToolCall& call : part.calls) calls.push_back(call_json(choice, call, calls.size()));
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
    return message;
  }

  // All that the client has yet to get of a choice.
  Json take_json(Choice& choice) const {
    const ReplyPart part = std::exchange(choice.part, {});
    const std::vector<Scored> scored = std::exchange(choice.scored, {});
    Json json = Json::object({{"index", choice.index}});
    json[!request_.chat    ? "text"
         : request_.stream ? "delta"
                           : "message"] =
        request_.chat ? message_json(choice, part) : Json(part.content);
    json["logprobs"] = !request_.top_logprobs || (request_.stream && scored.empty()) ? Json()
                       : request_.chat ? chat_logprobs(scored, offer_.tokenizer)
                                       : legacy_logprobs(scored, offer_.tokenizer);
    json["finish_reason"] = choice.finish_reason;
    if (request_.token_ids) json["token_ids"] = Json::array(std::exchange(choice.tokens, {}));
    choice.opened = true;
    return json;
  }

  Request request_;
  std::shared_ptr<Client> client_;
  const Offer& offer_;
  Metrics& metrics_;
  Stopwatch arrival_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  std::deque<Choice> choices_;
  std::size_t ended_ = 0;
  std::size_t prompt_tokens_ = 0;
  std::size_t reused_ = 0;
  std::size_t generated_ = 0;
  bool streaming_ = false;
  bool failed_ = false;
};

}  // namespace

std::vector<Job> jobs_for(Request request, std::shared_ptr<Client> client, const Offer& offer,
                          Metrics& metrics, Stopwatch arrival) {
  return std::make_shared<Completion>(std::move(request), std::move(client), offer, metrics,
                                      arrival)
      ->jobs();
}

}  // namespace plangate::serve
