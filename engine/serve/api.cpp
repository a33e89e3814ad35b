// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/api.h"

#include <fmt/core.h>
#include <sodium.h>

#include <algorithm>
#include <cctype>
#include <new>
#include <utility>

#include "engine/serve/completion.h"

namespace plangate::serve {
namespace {

constexpr auto kGetRoutes =
    names("/health", "/v1/health", "/metrics", "/v1/models", "/tokenizer_info");
constexpr auto kPostRoutes =
    names("/v1/chat/completions", "/v1/completions", "/tokenize", "/detokenize");
constexpr std::string_view kModelRoute = "/v1/models/";

bool is_bearer_of(std::string_view authorization, const std::string& key) {
  constexpr std::string_view kScheme = "bearer ";
  return authorization.size() == kScheme.size() + key.size() &&
         std::ranges::equal(
             authorization.substr(0, kScheme.size()), kScheme,
             [](unsigned char given, char wanted) { return std::tolower(given) == wanted; }) &&
         sodium_memcmp(authorization.data() + kScheme.size(), key.data(), key.size()) == 0;
}

}  // namespace

Api::Api(const Offer& offer, Metrics& metrics, std::string key, std::size_t most_requests)
    : offer_(offer),
      metrics_(metrics),
      key_(std::move(key)),
      most_requests_(most_requests),
      reader_([this] {
        while (const auto task = unread_.take(true)) (*task)();
        ready_.close();
      }) {}

void Api::close() { unread_.close(); }

std::optional<Rejection> Api::screen(const Head& head) const {
  const bool is_health = head.path == "/health" || head.path == "/v1/health";
  if (!key_.empty() && !is_health && !is_bearer_of(head.authorization, key_))
    return Rejection{401, "invalid-api-key", "send the server's key as Authorization: Bearer KEY"};
  const bool is_post = std::ranges::count(kPostRoutes, head.path) != 0;
  if (!is_post && std::ranges::count(kGetRoutes, head.path) == 0 &&
      !head.path.starts_with(kModelRoute))
    return Rejection{404, "route-unknown",
                     fmt::format("the routes are {}, {}", join(kPostRoutes), join(kGetRoutes))};
  if (is_post ? head.method != "POST" : head.method != "GET" && head.method != "HEAD")
    return Rejection{405, "method-not-allowed", is_post ? "use POST" : "use GET"};
  return std::nullopt;
}

Json Api::model_json() const {
  return Json::object({{"id", offer_.name},
                       {"object", "model"},
                       {"created", started_},
                       {"owned_by", "plangate"},
                       {"max_model_len", offer_.context}});
}

Json Api::tokenizer_info() const {
  const ChatSettings& chat = offer_.chat_settings;
  Json info = Json::object({{"eos_token", Json()}, {"model_max_length", offer_.context}});
  for (const auto& [role, text] : chat.tokens) info[role] = text;
  if (const auto found = chat.templates.find(kDefaultTemplate); found != chat.templates.end())
    info["chat_template"] = found->second;
  return info;
}

void Api::answer(const Head& head, std::string body, std::shared_ptr<Client> client) {
  if (head.path == "/metrics")
    return client->send(200, metrics_.text(), "text/plain; version=0.0.4; charset=utf-8");
  if (head.method != "POST") {
    const Json json = head.path.starts_with(kModelRoute) ? model_json()
                      : head.path == "/v1/models"
                          ? Json::object({{"object", "list"}, {"data", Json::Array{model_json()}}})
                      : head.path == "/tokenizer_info" ? tokenizer_info()
                                                       : Json::object({{"status", "ok"}});
    return client->send(200, json.dump_compact());
  }
  std::erase_if(in_hand_, [](const auto& each) {
    const auto held = each.lock();
    return !held || held->is_answered();
  });
  if (in_hand_.size() >= most_requests_) {
    return client->send(503, error_body(503, "queue-full",
                                        fmt::format("{} requests are running or waiting; try again "
                                                    "soon, or serve with a larger --queue",
                                                    most_requests_)));
  }
  in_hand_.push_back(client);
  unread_.post([this, path = head.path, body = std::move(body), client = std::move(client),
                arrival = Stopwatch()] {
    if (!client->has_left()) prepare(path, body, client, arrival);
  });
}

void Api::prepare(const std::string& path, const std::string& body,
                  const std::shared_ptr<Client>& client, Stopwatch arrival) {
  try {
    const Body json(body);
    const Field root = json.root();
    if (path == "/tokenize") return client->send(200, tokenized(root, offer_).dump_compact());
    if (path == "/detokenize") return client->send(200, detokenized(root, offer_).dump_compact());
    ready_.post(jobs_for(path == "/v1/completions" ? read_completion_request(root, offer_)
                                                   : read_chat_request(root, offer_),
                         client, offer_, metrics_, arrival));
  } catch (const Refusal& refusal) {
    client->send(400, error_body(400, refusal));
  } catch (const std::bad_alloc&) {
    client->send(503, error_body(503, name_of(Reason::kOutOfMemory), "an allocation failed"));
  }
}

void Api::run(Host& host) {
  for (;;) {
    while (auto jobs = ready_.take(!host.is_busy())) {
      for (Job& job : *jobs) host.add(std::move(job));
    }
    if (!host.is_busy()) return;
    host.step();
    metrics_.running = host.running();
    metrics_.waiting = host.waiting();
    metrics_.prefix_bytes = host.prefix_bytes();
    metrics_.target_failures = host.target_failures();
  }
}

}  // namespace plangate::serve
