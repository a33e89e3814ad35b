// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/reply.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>

#include "engine/text/stop_strings.h"
#include "engine/text/unicode.h"

namespace plangate::serve {
namespace {

constexpr std::string_view kThink = "<think>";
constexpr std::string_view kEndThink = "</think>";

}  // namespace

void ReplyPart::append(ReplyPart more) {
  thought += more.thought;
  content += more.content;
  std::ranges::move(more.calls, std::back_inserter(calls));
}

bool ReplySplitter::is_marker(std::string_view spelling) const {
  return (request_.may_think && (spelling == kThink || spelling == kEndThink)) ||
         (!request_.tools.empty() && (std::ranges::count(call_openers(), spelling) != 0 ||
                                      spelling == "[ARGS]" || spelling == "[CALL_ID]"));
}

std::string ReplySplitter::take(std::size_t count) {
  std::string taken = held_.substr(0, count);
  held_.erase(0, count);
  return taken;
}

bool ReplySplitter::at_start(bool last) {
  const bool may_think = place_ == Place::kStart && request_.may_think;
  if (place_ == Place::kAfterThought) take(held_.size() - strip_left(held_).size());
  const std::string_view text = strip_left(held_);
  if (may_think && text.starts_with(kThink)) {
    take(held_.size() - text.size() + kThink.size());
    place_ = Place::kThought;
    return true;
  }
  const bool undecided = may_think ? kThink.starts_with(text)
                                   : text.empty() && (held_.empty() || !request_.tools.empty());
  if (undecided && !last) return false;
  const bool bare_json =
      !request_.tools.empty() && (text.starts_with('{') || text.starts_with('['));
  place_ = bare_json ? Place::kCalls : Place::kContent;
  return true;
}

bool ReplySplitter::in_thought(bool last, ReplyPart& part) {
  if (!has_thought_) take(held_.size() - strip_left(held_).size());
  const std::size_t end = held_.find(kEndThink);
  const std::size_t unsure = last ? 0 : unfinished_match(held_, std::array{std::string(kEndThink)});
  const std::size_t sure = end != std::string::npos ? end : held_.size() - unsure;
  part.thought += take(strip_right(std::string_view(held_).substr(0, sure)).size());
  has_thought_ |= !part.thought.empty();
  if (end == std::string::npos) return false;
  take(held_.find(kEndThink) + kEndThink.size());
  place_ = Place::kAfterThought;
  return true;
}

// The spaces before a call go with it.
bool ReplySplitter::in_content(bool last, ReplyPart& part) {
  std::size_t start = std::string::npos;
  std::size_t sure = held_.size();
  if (!request_.tools.empty()) {
    for (const std::string& opener : call_openers()) start = std::min(start, held_.find(opener));
    if (start != std::string::npos || !last) {
      sure = std::min(start, held_.size() - unfinished_match(held_, call_openers()));
      sure = strip_right(std::string_view(held_).substr(0, sure)).size();
    }
  }
  part.content += take(sure);
  if (start != std::string::npos) place_ = Place::kCalls;
  return place_ == Place::kCalls;
}

ReplyPart ReplySplitter::push(std::string_view text, bool last) {
  held_ += text;
  ReplyPart part;
  while (place_ != Place::kCalls) {
    if (!(place_ == Place::kThought   ? in_thought(last, part)
          : place_ == Place::kContent ? in_content(last, part)
                                      : at_start(last)))
      return part;
  }
  if (!last) return part;
  part.calls = read_tool_calls(held_, request_.tools);
  if (part.calls.empty()) part.content += held_;
  if (!request_.parallel_calls && part.calls.size() > 1) part.calls.resize(1);
  held_.clear();
  return part;
}

}  // namespace plangate::serve
