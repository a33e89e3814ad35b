// SPDX-License-Identifier: Apache-2.0
#include "engine/target/worker/wire.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace plangate::wire {

void refuse_protocol(std::string_view problem) {
  refuse(Reason::kWorkerProtocol, fmt::format("the worker protocol was broken: {}", problem),
         "nothing else may be written to a worker's standard output: send logs and login banners "
         "to standard error");
}

Writer& Writer::word(std::uint64_t value) {
  bytes_.resize(bytes_.size() + sizeof value);
  store(&bytes_[bytes_.size() - sizeof value], value);
  return *this;
}

Writer& Writer::blob(Bytes bytes) {
  word(bytes.size());
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  bytes_.resize(round_up(bytes_.size(), 8));
  return *this;
}

std::uint64_t Reader::word() {
  if (rest_.size() < 8) refuse_protocol("a message ends early");
  return load<std::uint64_t>(std::exchange(rest_, rest_.subspan(8)).data());
}

Bytes Reader::blob() {
  const std::uint64_t size = word();
  if (size > rest_.size() || round_up(size, 8) > rest_.size())
    refuse_protocol(fmt::format("a blob of {} bytes runs past its message", size));
  return std::exchange(rest_, rest_.subspan(round_up(size, 8))).first(size);
}

Bytes Reader::blob(std::size_t expected_size) {
  const Bytes bytes = blob();
  if (bytes.size() != expected_size)
    refuse_protocol(fmt::format("a blob has {} bytes, not {}", bytes.size(), expected_size));
  return bytes;
}

void Reader::finish() const {
  if (!rest_.empty()) refuse_protocol(fmt::format("a message has {} bytes too many", rest_.size()));
}

void Channel::send(Type type, std::uint32_t serial, Bytes payload) {
  const bool shared = !payload.empty() && payload.size() <= shared_.size();
  if (shared) std::memcpy(shared_.data(), payload.data(), payload.size());
  const Header header{kMagic, type, serial, shared ? 1U : 0U, payload.size()};
  write_all(bytes_of(std::span(&header, 1)));
  if (!shared) write_all(payload);
}

std::optional<std::pair<Header, Bytes>> Channel::receive(std::size_t max_bytes) {
  std::array<std::uint8_t, sizeof(Header)> raw{};
  for (std::size_t have = 0; have < raw.size();) {
    const std::size_t count = read_some(std::span(raw).subspan(have));
    if (count == 0 && have == 0) return std::nullopt;
    if (count == 0) refuse_protocol("a header ends early");
    have += count;
    if (std::memcmp(raw.data(), &kMagic, std::min(have, sizeof kMagic)) == 0) continue;
    std::string shown(text_of(std::span(raw).first(have)));
    std::ranges::replace_if(
        shown, [](char c) { return c < ' ' || c > '~'; }, '.');
    refuse_protocol(fmt::format("a message starts with \"{}\", not PGW1", shown));
  }
  const auto header = load<Header>(raw.data());
  if (header.shared > 1 ||
      header.length > (header.shared == 1 ? std::min(max_bytes, shared_.size()) : max_bytes)) {
    refuse_protocol(
        fmt::format("a message claims {} bytes, with shared = {}", header.length, header.shared));
  }
  if (header.shared == 1) return std::pair{header, shared_.bytes().first(header.length)};
  const std::span payload(inbox_.reserve(header.length), header.length);
  for (std::size_t have = 0, count = 0; have < payload.size(); have += count) {
    count = read_some(payload.subspan(have));
    if (count == 0)
      refuse_protocol(fmt::format("a message ends after {} of its {} bytes", have, payload.size()));
  }
  return std::pair{header, Bytes(payload)};
}

}  // namespace plangate::wire
