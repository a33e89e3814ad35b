// SPDX-License-Identifier: Apache-2.0
#include "engine/base/npy.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <sstream>

#include "engine/base/output.h"

namespace plangate {
namespace {

std::size_t count_in(const std::vector<std::size_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, saturating_product);
}

const std::map<char, std::string>& npy_kinds() {
  static const std::map<char, std::string> kinds{
      {'b', "bool"}, {'f', "float"}, {'i', "int"}, {'u', "uint"}};
  return kinds;
}

// The header's dictionary, from just after that key.
std::istringstream after_key(std::string header, std::string_view key) {
  std::ranges::replace_if(
      header, [](char c) { return std::string_view("'\":(,L").find(c) != std::string_view::npos; },
      ' ');
  const std::size_t at = header.find(key);
  return std::istringstream(at == std::string::npos ? "" : header.substr(at + key.size()));
}

std::vector<std::uint8_t> in_c_order(Bytes bytes, const std::vector<std::size_t>& shape,
                                     std::size_t size) {
  std::vector<std::uint8_t> ordered(bytes.size());
  for (std::size_t from = 0; from < count_in(shape); ++from) {
    std::size_t to = 0;
    for (std::size_t rest = from; const std::size_t length : shape) {
      to = to * length + rest % length;
      rest /= length;
    }
    std::copy_n(&bytes[from * size], size, &ordered[to * size]);
  }
  return ordered;
}

}  // namespace

Npy parse_npy(Bytes file, const std::string& origin) {
  const auto require = [&](bool holds, std::string_view problem) {
    if (!holds)
      refuse(Reason::kFormatUnknown, fmt::format("{} {}", origin, problem),
             "save one array of numbers with numpy.save");
  };
  const auto slice = [&](std::size_t first, std::size_t count, std::string_view what) {
    if (first > file.size() || count > file.size() - first)
      refuse(Reason::kFileTruncated, fmt::format("{} ends inside {}", origin, what),
             "get the file again, or save it again");
    return file.subspan(first, count);
  };
  require(text_of(file).starts_with(kNpyMagic), "is not a .npy file");
  const Bytes start = slice(0, 12, "the header");
  const std::size_t first = start[6] == 1 ? 10 : 12;
  const std::size_t length =
      start[6] == 1 ? load<std::uint16_t>(&start[8]) : load<std::uint32_t>(&start[8]);
  const std::string header(text_of(slice(first, length, "the header")));
  char order = 0;
  char kind = 0;
  std::size_t size = 0;
  after_key(header, "descr") >> order >> kind >> size;
  require(npy_kinds().contains(kind) && size >= 1 && size <= 16,
          "holds neither floats nor integers");
  Npy array{fmt::format("{}{}", npy_kinds().at(kind), 8 * size)};
  std::istringstream sizes = after_key(header, "shape");
  for (std::size_t each = 0; sizes >> each;) array.shape.push_back(each);
  const Bytes data =
      slice(first + length, saturating_product(count_in(array.shape), size), "the array");
  std::string is_fortran;
  after_key(header, "fortran_order") >> is_fortran;
  array.bytes = is_fortran == "True" ? in_c_order(data, array.shape, size)
                                     : std::vector<std::uint8_t>(data.begin(), data.end());
  for (std::size_t at = 0; order == '>' && at < array.bytes.size(); at += size)
    std::ranges::reverse(std::span(array.bytes).subspan(at, size));
  return array;
}

Npy read_npy(const Path& path) {
  const MappedFile file(path);
  file.refuse_stand_ins();
  return parse_npy(file.bytes(), path);
}

void write_npy(const Path& path, const Npy& array) {
  const std::size_t size = array.bytes.size() / count_in(array.shape);
  std::string header =
      fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({},), }}",
                  size == 1 ? '|' : '<', array.type.front(), size, join(array.shape));
  header.resize(round_up(header.size() + 11, 64) - 11, ' ');
  header += '\n';
  OutputFile file(path);
  file.append(bytes_of(kNpyMagic));
  file.append(bytes_of(std::array<std::uint16_t, 2>{1, static_cast<std::uint16_t>(header.size())}));
  file.append(bytes_of(header));
  file.append(array.bytes);
  file.commit();
}

}  // namespace plangate
