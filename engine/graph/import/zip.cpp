// SPDX-License-Identifier: Apache-2.0
// Offsets are those of PKWARE's APPNOTE, section 4.3.
#include "engine/graph/import/zip.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <utility>

#include "engine/base/refusal.h"

namespace plangate::graph {
namespace {

constexpr std::uint64_t kInZip64 = 0xffffffff;

struct Archive {
  void require(bool holds, std::string_view problem, Reason reason = Reason::kFileCorrupt) const {
    if (!holds)
      refuse(reason, fmt::format("{} {}", origin, problem),
             "get the file again, or save it again with torch.export.save");
  }
  [[nodiscard]] Bytes slice(std::uint64_t offset, std::uint64_t size) const {
    require(offset <= bytes.size() && size <= bytes.size() - offset,
            "has a zip record that is past its end");
    return bytes.subspan(offset, size);
  }
  template <class T>
  [[nodiscard]] std::uint64_t at(std::uint64_t offset) const {
    return load<T>(slice(offset, sizeof(T)).data());
  }
  void require_mark(std::uint64_t offset, std::string_view mark) const {
    require(text_of(slice(offset, 4)) == mark, "has a damaged zip record");
  }

  Bytes bytes;
  const std::string& origin;
};

}  // namespace

std::map<std::string, Bytes, std::less<>> read_zip(Bytes archive, const std::string& origin) {
  const Archive zip{archive, origin};
  zip.require(text_of(archive).starts_with("PK"), "is not a zip archive", Reason::kFormatUnknown);
  const std::size_t tail = archive.size() - std::min<std::size_t>(archive.size(), 22 + 0xffff);
  const std::size_t found = text_of(archive).substr(tail).rfind("PK\x05\x06");
  zip.require(found != std::string_view::npos, "ends before its zip directory",
              Reason::kFileTruncated);
  const std::size_t end = tail + found;
  std::uint64_t count = zip.at<std::uint16_t>(end + 10);
  std::uint64_t next = zip.at<std::uint32_t>(end + 16);
  if (end >= 20 && text_of(zip.slice(end - 20, 4)) == "PK\x06\x07") {
    const std::uint64_t end64 = zip.at<std::uint64_t>(end - 12);
    zip.require_mark(end64, "PK\x06\x06");
    count = zip.at<std::uint64_t>(end64 + 32);
    next = zip.at<std::uint64_t>(end64 + 48);
  }
  std::map<std::string, Bytes, std::less<>> entries;
  for (; count > 0; --count) {
    zip.require_mark(next, "PK\x01\x02");
    const std::string_view name = text_of(zip.slice(next + 46, zip.at<std::uint16_t>(next + 28)));
    const std::uint64_t extra_end = next + 46 + name.size() + zip.at<std::uint16_t>(next + 30);
    // Its size, its compressed size, and the offset of its header.
    std::array numbers{zip.at<std::uint32_t>(next + 24), zip.at<std::uint32_t>(next + 20),
                       zip.at<std::uint32_t>(next + 42)};
    for (std::uint64_t extra = next + 46 + name.size(); extra + 4 <= extra_end;
         extra += 4 + zip.at<std::uint16_t>(extra + 2)) {
      std::uint64_t wide = extra + 4;
      for (std::uint64_t& number : numbers) {
        if (number == kInZip64 && zip.at<std::uint16_t>(extra) == 1)
          number = zip.at<std::uint64_t>(std::exchange(wide, wide + 8));
      }
    }
    zip.require(zip.at<std::uint16_t>(next + 10) == 0,
                fmt::format("has {} compressed, which torch.export.save never does", name),
                Reason::kFeatureUnsupported);
    const std::uint64_t header = numbers[2];
    zip.require_mark(header, "PK\x03\x04");
    entries[std::string(name.substr(name.find('/') + 1))] = zip.slice(
        header + 30 + zip.at<std::uint16_t>(header + 26) + zip.at<std::uint16_t>(header + 28),
        numbers[0]);
    next = extra_end + zip.at<std::uint16_t>(next + 32);
  }
  return entries;
}

}  // namespace plangate::graph
