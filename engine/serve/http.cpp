// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/http.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <functional>
#include <list>
#include <sstream>
#include <tuple>
#include <utility>

#include "engine/base/progress.h"

namespace plangate::serve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Error = boost::system::error_code;

constexpr double kLingerSeconds = 2;

class Connection;

}  // namespace

class HttpServer::State {
 public:
  State(HttpSettings own, Metrics& own_metrics) : settings(std::move(own)), metrics(own_metrics) {}

  void accept();
  void admit(tcp::socket socket);
  void stop();

  HttpSettings settings;
  Metrics& metrics;
  Routes* routes = nullptr;
  std::list<std::weak_ptr<Connection>> connections;  // Oldest first.
  bool stopping = false;
  asio::io_context io{1};
  tcp::acceptor acceptor{io};
  asio::signal_set signals{io};
  asio::steady_timer pause{io};
};

namespace {

// It lives while any handler, or its request's Client, holds it. Only the server's thread runs it.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(HttpServer::State& server, tcp::socket socket)
      : server_(server), socket_(std::move(socket)), timer_(server.io) {}

  void read_head() {
    answering_ = started_ = finished_ = is_head_ = false;
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(server_.settings.most_body_bytes);
    set_deadline(server_.settings.idle_seconds);
    http::async_read_header(socket_, input_, *parser_, then(&Connection::on_head));
  }

  // Its body may be unread, so the connection ends with the answer.
  void reject(const Rejection& rejection) {
    answering_ = true;
    keep_alive_ = false;
    send(rejection.status, error_body(rejection.status, rejection.code, rejection.message),
         "application/json");
  }

  void send(int status, const std::string& body, const std::string& type) {
    auto head = head_for(status, type);
    if (status != 204) head.content_length(body.size());
    write(text_of_head(head) + (is_head_ ? "" : body), true);
  }

  void stream(const std::string& events, bool last) {
    std::string out;
    if (!std::exchange(started_, true)) {
      keep_alive_ &= version_ > 10;
      auto head = head_for(200, "text/event-stream");
      head.set(http::field::cache_control, "no-cache");
      head.chunked(version_ > 10);
      out = text_of_head(head);
    }
    out += version_ > 10
               ? fmt::format("{:x}\r\n{}\r\n{}", events.size(), events, last ? "0\r\n\r\n" : "")
               : events;
    write(out, last);
  }

  void close() {
    closed_ = true;
    Error ignored;
    std::ignore = socket_.close(ignored);
    timer_.cancel();
  }

  [[nodiscard]] bool is_closed() const { return closed_; }
  // No request of its own is being answered.
  [[nodiscard]] bool is_idle() const { return !answering_ || (finished_ && sending_.empty()); }
  [[nodiscard]] HttpServer::State& server() const { return server_; }

 private:
  using Handler = std::function<void(Error, std::size_t)>;

  // One type for every handler, so that the library's templates are compiled once.
  Handler then(void (Connection::*next)(Error)) {
    return [self = shared_from_this(), next](Error error, std::size_t /*bytes*/) {
      ((*self).*next)(error);
    };
  }

  // Cancels what is being read or written.
  void set_deadline(double seconds) {
    timer_.expires_after(std::chrono::duration_cast<asio::steady_timer::duration>(
        std::chrono::duration<double>(seconds)));
    timer_.async_wait([self = shared_from_this()](Error error) {
      if (error || self->timer_.expiry() > asio::steady_timer::clock_type::now()) return;
      if (self->answering_ || (self->input_.size() == 0 && !self->parser_->got_some()))
        return self->close();
      self->reject({408, "request-timeout",
                    fmt::format("the request did not arrive within {} s",
                                self->server_.settings.idle_seconds)});
      std::ignore = self->socket_.shutdown(tcp::socket::shutdown_receive, error);
    });
  }

  void clear_deadline() { timer_.expires_at(asio::steady_timer::time_point::max()); }

  // True if the request cannot go on.
  bool read_failed(Error error) {
    if (answering_ || closed_) return true;
    if (!error) return false;
    if (error == http::error::body_limit) {
      reject({413, "body-too-large",
              fmt::format("a body may have {} bytes; serve with a larger --max-body for more",
                          server_.settings.most_body_bytes)});
    } else if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      reject({431, "headers-too-large",
              fmt::format("the headers may have {} bytes", kMostHeaderBytes)});
    } else if (error.category() == Error(http::error::bad_method).category() &&
               error != http::error::end_of_stream && error != http::error::partial_message) {
      reject({400, "http-invalid", "the request is not HTTP/1: " + error.message()});
    } else {
      close();
    }
    return true;
  }

  void on_head(Error error) {
    if (read_failed(error)) return;
    const auto& request = parser_->get();
    const std::string target(request.target());
    head_ = {std::string(request.method_string()), target.substr(0, target.find('?')),
             std::string(request[http::field::authorization])};
    version_ = request.version();
    keep_alive_ = request.keep_alive();
    is_head_ = request.method() == http::verb::head;
    if (const auto rejection = is_preflight() ? std::nullopt : server_.routes->screen(head_))
      return reject(*rejection);
    if (parser_->content_length().value_or(0) > server_.settings.most_body_bytes) {
      read_failed(http::error::body_limit);
      return;
    }
    if (boost::beast::iequals(request[http::field::expect], "100-continue"))
      write("HTTP/1.1 100 Continue\r\n\r\n", false);
    http::async_read(socket_, input_, *parser_, then(&Connection::on_body));
  }

  void on_body(Error error);

  [[nodiscard]] bool is_preflight() const {
    return head_.method == "OPTIONS" && !server_.settings.cors_origin.empty();
  }

  // A client that has closed its end has left. What it sends before that is its next request.
  void watch_for_leaving() {
    socket_.async_receive(asio::buffer(&peeked_, 1), tcp::socket::message_peek,
                          then(&Connection::on_peek));
  }

  void on_peek(Error error) {
    if (!answering_ || finished_) return;
    if (error) return close();
    const std::size_t waiting = socket_.available(error);
    if (waiting > input_.max_size() - input_.size()) return;
    if (waiting != 0) input_.commit(socket_.read_some(input_.prepare(waiting), error));
    watch_for_leaving();
  }

  http::response<http::empty_body> head_for(int status, const std::string& type) {
    server_.metrics.count_response(status);
    keep_alive_ &= !server_.stopping;
    http::response<http::empty_body> head(static_cast<http::status>(status), version_);
    head.keep_alive(keep_alive_);
    if (!type.empty()) head.set(http::field::content_type, type);
    if (status == 503) head.set(http::field::retry_after, "1");
    if (status == 401) head.set(http::field::www_authenticate, "Bearer");
    if (server_.settings.cors_origin.empty()) return head;
    head.set(http::field::access_control_allow_origin, server_.settings.cors_origin);
    if (status != 204) return head;
    head.set(http::field::access_control_allow_methods, "GET, POST");
    head.set(http::field::access_control_allow_headers, "*, Authorization");
    return head;
  }

  static std::string text_of_head(const http::response<http::empty_body>& head) {
    std::ostringstream text;
    text << head.base();
    return text.str();
  }

  void write(const std::string& bytes, bool last) {
    if (closed_) return;
    unsent_ += bytes;
    finished_ = last;
    if (sending_.empty()) flush();
  }

  void flush() {
    sending_ = std::exchange(unsent_, {});
    send_from(0);
  }

  void send_from(std::size_t done) {
    if (done == sending_.size()) return on_written();
    if (answering_) set_deadline(server_.settings.idle_seconds);
    socket_.async_write_some(
        asio::buffer(sending_) + done,
        Handler([self = shared_from_this(), done](Error error, std::size_t bytes) {
          error || self->closed_ ? self->close() : self->send_from(done + bytes);
        }));
  }

  void on_written() {
    sending_ = std::string();
    if (!unsent_.empty()) return flush();
    if (!finished_) return answering_ ? clear_deadline() : void();
    if (keep_alive_ && !server_.stopping) return read_head();
    // Closing with bytes unread would reset the connection, and could lose the answer.
    Error error;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    set_deadline(kLingerSeconds);
    discard_input(error);
  }

  void discard_input(Error error) {
    if (error) return close();
    unsent_.resize(1 << 16);
    socket_.async_receive(asio::buffer(unsent_), 0, then(&Connection::discard_input));
  }

  HttpServer::State& server_;
  tcp::socket socket_;
  asio::steady_timer timer_;
  boost::beast::flat_buffer input_{4 * kMostHeaderBytes};
  std::optional<http::request_parser<http::string_body>> parser_;
  Head head_;
  unsigned version_ = 11;
  bool keep_alive_ = false;
  bool is_head_ = false;
  bool answering_ = false;
  bool started_ = false;   // Its stream's head has been written.
  bool finished_ = false;  // All of the answer has been given.
  std::atomic<bool> closed_ = false;
  std::string sending_;
  std::string unsent_;
  char peeked_ = 0;
};

class RemoteClient final : public Client {
 public:
  explicit RemoteClient(std::shared_ptr<Connection> connection)
      : connection_(std::move(connection)), work_(connection_->server().io.get_executor()) {}
  // The connection is let go of on its own thread.
  ~RemoteClient() override {
    asio::post(work_.get_executor(), [last = std::move(connection_)] {});
  }

  void send(int status, std::string body, std::string type) override {
    answered_ = true;
    asio::post(work_.get_executor(), [to = connection_, status, body = std::move(body),
                                      type = std::move(type)] { to->send(status, body, type); });
  }
  void stream(std::string events, bool last) override {
    answered_ = last;
    asio::post(work_.get_executor(),
               [to = connection_, events = std::move(events), last] { to->stream(events, last); });
  }
  [[nodiscard]] bool has_left() const override { return connection_->is_closed(); }
  [[nodiscard]] bool is_answered() const override { return answered_; }

 private:
  std::shared_ptr<Connection> connection_;
  asio::executor_work_guard<asio::io_context::executor_type> work_;
  std::atomic<bool> answered_ = false;
};

void Connection::on_body(Error error) {
  if (read_failed(error)) return;
  answering_ = true;
  clear_deadline();
  if (is_preflight()) return send(204, "", "");
  watch_for_leaving();
  server_.routes->answer(head_, std::move(parser_->get().body()),
                         std::make_shared<RemoteClient>(shared_from_this()));
}

}  // namespace

// The oldest connection with no request in hand makes way for a new one.
void HttpServer::State::admit(tcp::socket socket) {
  Error ignored;
  std::ignore = socket.set_option(tcp::no_delay(true), ignored);
  fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
  std::erase_if(connections, [](const auto& each) {
    const auto held = each.lock();
    return !held || held->is_closed();
  });
  bool has_room = connections.size() < kMostConnections;
  for (auto each = connections.begin(); !has_room && each != connections.end(); ++each) {
    const auto held = each->lock();
    has_room = !held || held->is_idle();
    if (held && has_room) held->close();
  }
  const auto connection = std::make_shared<Connection>(*this, std::move(socket));
  if (!has_room)
    return connection->reject(
        {503, "too-many-connections",
         fmt::format("{} connections are busy; try again soon", kMostConnections)});
  connections.push_back(connection);
  connection->read_head();
}

void HttpServer::State::accept() {
  acceptor.async_accept([this](Error error, tcp::socket socket) {
    if (stopping) return;
    if (!error) admit(std::move(socket));
    // Out of descriptors, trying again at once would spin.
    pause.expires_after(std::chrono::milliseconds(error ? 100 : 0));
    pause.async_wait([this](Error /*error*/) { accept(); });
  });
}

void HttpServer::State::stop() {
  notice("stopping once the running requests have ended; another signal stops at once");
  stopping = true;
  signals.clear();
  acceptor.close();
  for (const auto& each : connections) {
    if (const auto connection = each.lock(); connection && connection->is_idle())
      connection->close();
  }
}

HttpServer::HttpServer(HttpSettings settings, Metrics& metrics)
    : state_(std::make_unique<State>(std::move(settings), metrics)) {
  const HttpSettings& own = state_->settings;
  try {
    const tcp::endpoint endpoint(
        asio::ip::make_address(own.host == "localhost" ? "127.0.0.1" : own.host), own.port);
    state_->acceptor = tcp::acceptor(state_->io, endpoint);
    fcntl(state_->acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  } catch (const boost::system::system_error& error) {
    refuse(Reason::kListenFailed,
           fmt::format("{}, port {}: {}", own.host, own.port, error.code().message()),
           "give a free --port, or 0 for any, and a --host that is an IP address of this machine");
  }
}

HttpServer::~HttpServer() = default;

std::string HttpServer::url() const {
  std::ostringstream text;
  text << "http://" << state_->acceptor.local_endpoint();
  return text.str();
}

bool HttpServer::is_loopback() const {
  return state_->acceptor.local_endpoint().address().is_loopback();
}

void HttpServer::catch_signals() {
  state_->signals.add(SIGTERM);
  state_->signals.add(SIGINT);
  state_->signals.async_wait([this](Error error, int /*number*/) {
    if (!error) state_->stop();
  });
}

void HttpServer::halt() { state_->io.stop(); }

void HttpServer::run(Routes& routes) {
  state_->routes = &routes;
  state_->accept();
  state_->io.run();
}

}  // namespace plangate::serve
