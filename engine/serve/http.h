// SPDX-License-Identifier: Apache-2.0
// HTTP/1.1 on Boost.Beast, which is too slow to compile anywhere but behind this header.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "engine/serve/client.h"
#include "engine/serve/metrics.h"

namespace plangate::serve {

inline constexpr std::size_t kMostHeaderBytes = 16 << 10;
inline constexpr std::size_t kMostConnections = 512;

struct HttpSettings {
  std::string host = "127.0.0.1";
  std::size_t port = 8080;  // 0 takes any that is free.
  std::size_t most_body_bytes = 4 << 20;
  // For a whole request to arrive, and for a client to take each piece of an answer.
  double idle_seconds = 30;
  std::string cors_origin;  // Empty for no CORS header.
};

struct Head {
  std::string method;
  std::string path;
  std::string authorization;
};

struct Rejection {
  int status;
  std::string code;
  std::string message;
};

// Both are called on the server's thread, and must not wait.
class Routes {
 public:
  virtual ~Routes() = default;
  // Comes before the body is read.
  [[nodiscard]] virtual std::optional<Rejection> screen(const Head& head) const = 0;
  virtual void answer(const Head& head, std::string body, std::shared_ptr<Client> client) = 0;
};

// It must outlive every Client that it has given out.
class HttpServer {
 public:
  // Listens at once. Connections wait until `run`.
  HttpServer(HttpSettings settings, Metrics& metrics);
  ~HttpServer();

  [[nodiscard]] std::string url() const;
  [[nodiscard]] bool is_loopback() const;
  // From now on, SIGTERM and SIGINT stop it gently, and a second one ends the process.
  void catch_signals();
  // Returns once a signal has come and every request in hand has been answered.
  void run(Routes& routes);
  // Makes `run` return at once. Any thread may call it.
  void halt();

  class State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace plangate::serve
