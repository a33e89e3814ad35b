// SPDX-License-Identifier: Apache-2.0
// The routes. Requests are read on a thread of their own, so that neither the connections nor the
// model ever wait for a tokenizer or a template.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "engine/base/progress.h"
#include "engine/serve/host.h"
#include "engine/serve/http.h"
#include "engine/serve/mailbox.h"
#include "engine/serve/offer.h"

namespace plangate::serve {

class Api final : public Routes {
 public:
  // Past `most_requests` at a time, it answers 503. The offer and the metrics must outlive it.
  Api(const Offer& offer, Metrics& metrics, std::string key, std::size_t most_requests);
  ~Api() override { close(); }

  [[nodiscard]] std::optional<Rejection> screen(const Head& head) const override;
  void answer(const Head& head, std::string body, std::shared_ptr<Client> client) override;

  // Runs the model on this thread, until `close` has been called and every job has ended.
  void run(Host& host);
  void close();

 private:
  [[nodiscard]] Json model_json() const;
  [[nodiscard]] Json tokenizer_info() const;
  void prepare(const std::string& path, const std::string& body,
               const std::shared_ptr<Client>& client, Stopwatch arrival);

  const Offer& offer_;
  Metrics& metrics_;
  std::string key_;
  std::size_t most_requests_;
  std::time_t started_ = std::time(nullptr);
  std::vector<std::weak_ptr<Client>> in_hand_;  // A client lives until its request has ended.
  Mailbox<std::function<void()>> unread_;
  Mailbox<std::vector<Job>> ready_;
  std::jthread reader_;
};

}  // namespace plangate::serve
