// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/serve/request.h"
#include "engine/serve/tool_calls.h"

namespace plangate::serve {

struct ReplyPart {
  void append(ReplyPart more);

  std::string thought;
  std::string content;
  std::vector<ToolCall> calls;
};

// Parts a reply's text into thinking, content and calls of tools. Joined, the parts are the same
// however the text was cut. What may be a call is held to the end, and is content if it is none.
class ReplySplitter {
 public:
  // The request must outlive it.
  explicit ReplySplitter(const Request& request)
      : request_(request), place_(request.starts_in_thought ? Place::kThought : Place::kStart) {}

  [[nodiscard]] ReplyPart push(std::string_view text, bool last);
  // Whether a special token's text means something here.
  [[nodiscard]] bool is_marker(std::string_view spelling) const;

 private:
  enum class Place { kStart, kThought, kAfterThought, kContent, kCalls };

  // Each gives false when it needs more text.
  bool at_start(bool last);
  bool in_thought(bool last, ReplyPart& part);
  bool in_content(bool last, ReplyPart& part);
  std::string take(std::size_t count);

  const Request& request_;
  Place place_;
  std::string held_;
  bool has_thought_ = false;
};

}  // namespace plangate::serve
