// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/base/pages.h"

namespace plangate {

// Memory between two fences of guard pages. Touching a fence, from any thread, is noted and does
// not end the process. While one of these lives it handles SIGSEGV, and passes on any other fault.
class FencedPages {
 public:
  // A multiple of every system's page size.
  static constexpr std::size_t kFenceBytes = 65536;

  struct Touch {
    const std::uint8_t* at;
    bool wrote;
  };

  // `bytes` is rounded up to a multiple of kFenceBytes.
  explicit FencedPages(std::size_t bytes);
  FencedPages(const FencedPages&) = delete;
  FencedPages& operator=(const FencedPages&) = delete;
  ~FencedPages();

  [[nodiscard]] std::uint8_t* begin() const { return pages_.data() + kFenceBytes; }
  [[nodiscard]] std::uint8_t* end() const { return pages_.data() + pages_.size() - kFenceBytes; }
  [[nodiscard]] std::size_t size() const { return end() - begin(); }

  // The first touch since the last call, if there was one.
  [[nodiscard]] std::optional<Touch> take_touch();

 private:
  friend struct FenceWatch;

  void protect(int protection) const;

  Pages pages_;
  const std::uint8_t* volatile touched_ = nullptr;
};

}  // namespace plangate
