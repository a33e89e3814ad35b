// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/gguf.h"
#include "engine/import/gguf_blocks.h"

namespace plangate {
namespace {

enum ValueType : std::uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};
constexpr std::array<std::size_t, 13> kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
constexpr std::size_t kMaxArrayDepth = 8;

class Cursor {
 public:
  explicit Cursor(const MappedFile& file) : file_(file) {}

  [[nodiscard]] std::size_t at() const { return at_; }
  Bytes take(std::size_t count) {
    const Bytes bytes = file_.slice(at_, count, "the header");
    at_ += count;
    return bytes;
  }
  template <class T>
  T read() {
    return load<T>(take(sizeof(T)).data());
  }
  std::string_view string() { return text_of(take(read<std::uint64_t>())); }

  // A count of things that each take at least `least_bytes`.
  std::size_t count(std::string_view things, std::size_t least_bytes) {
    const auto claimed = read<std::uint64_t>();
    if (claimed > file_.bytes().size() / least_bytes && claimed > 1 << 22) {
      corrupt(fmt::format("its header claims {} {}, and the file has only {} bytes", claimed,
                          things, file_.bytes().size()));
    }
    return claimed;
  }

  GgufValue value(std::uint32_t type, std::size_t depth = 0) {
    GgufValue result{type, type == kArray, 1, {}};
    if (result.is_array) {
      result.type = read<std::uint32_t>();
      result.count = count("array elements", 1);
    }
    if (result.type > kF64 || depth >= kMaxArrayDepth)
      corrupt(fmt::format("a key has value type {}, at depth {}", result.type, depth));
    const std::size_t start = at_;
    take(saturating_product(result.count, kValueBytes[result.type]));
    for (std::size_t i = 0; result.type == kString && i < result.count; ++i) string();
    for (std::size_t i = 0; result.type == kArray && i < result.count; ++i)
      value(kArray, depth + 1);
    result.bytes = file_.bytes().subspan(start, at_ - start);
    return result;
  }

  [[noreturn]] void corrupt(std::string_view problem) const {
    refuse(Reason::kFileCorrupt, fmt::format("{}: {}", file_.path().string(), problem),
           "download or convert the file again");
  }

 private:
  const MappedFile& file_;
  std::size_t at_ = 0;
};

double number_at(std::uint32_t type, const std::uint8_t* at) {
  switch (type) {
    case kI8:
      return load<std::int8_t>(at);
    case kU16:
      return load<std::uint16_t>(at);
    case kI16:
      return load<std::int16_t>(at);
    case kU32:
      return load<std::uint32_t>(at);
    case kI32:
      return load<std::int32_t>(at);
    case kF32:
      return load<float>(at);
    case kU64:
      return static_cast<double>(load<std::uint64_t>(at));
    case kI64:
      return static_cast<double>(load<std::int64_t>(at));
    case kF64:
      return load<double>(at);
    default:
      return *at;
  }
}

struct Entry {
  std::string_view name;
  std::vector<std::size_t> shape;
  std::uint32_t type_id = 0;
  std::size_t offset = 0;
  const BlockType* type = nullptr;
};

Entry read_entry(Cursor& cursor) {
  Entry entry{cursor.string()};
  const auto rank = cursor.read<std::uint32_t>();
  if (rank > 4)
    cursor.corrupt(fmt::format("tensor {} has rank {}", entry.name.substr(0, 100), rank));
  entry.shape.resize(rank);
  for (std::size_t i = rank; i-- > 0;) entry.shape[i] = cursor.read<std::uint64_t>();
  entry.type_id = cursor.read<std::uint32_t>();
  entry.offset = cursor.read<std::uint64_t>();
  entry.type = find_block_type(entry.type_id);
  return entry;
}

// Two block sizes share one id, and only the gaps between tensors tell them apart.
void settle_shared_id(std::vector<Entry>& entries, std::size_t data_bytes, std::size_t alignment,
                      const Path& path) {
  std::set<std::size_t> starts;
  for (const Entry& entry : entries) starts.insert(entry.offset);
  const auto shared = [](const Entry& entry) { return entry.type_id == kSharedTypeId; };
  if (std::ranges::none_of(entries, shared)) return;
  // The last tensor counts only if there is no other, so that a cut file is called cut.
  const bool several = std::ranges::any_of(entries, [&](const Entry& entry) {
    return shared(entry) && entry.offset != *starts.rbegin();
  });
  std::vector<const BlockType*> fitting;
  for (const BlockType* type : shared_id_types()) {
    const auto fits = [&](const Entry& entry) {
      const auto next = starts.upper_bound(entry.offset);
      if (!shared(entry) || (several && next == starts.end())) return true;
      const std::size_t gap = (next == starts.end() ? data_bytes : *next) - entry.offset;
      const std::size_t bytes = type->bytes_for(entry.shape);
      return !entry.shape.empty() && entry.shape.back() % type->weights == 0 && bytes <= gap &&
             gap <= round_up(bytes, alignment);
    };
    if (std::ranges::all_of(entries, fits)) fitting.push_back(type);
  }
  if (fitting.size() != 1) {
    refuse(Reason::kSourceAmbiguous,
           fmt::format(
               "{}: type {} can have blocks of 64 or 128 weights, and the tensors' offsets fit {}",
               path.string(), kSharedTypeId, fitting.empty() ? "neither" : "both"),
           "use the model's PQ2_0 or PTQ1_0 file, whose types are not shared");
  }
  for (Entry& entry : entries) entry.type = shared(entry) ? fitting.front() : entry.type;
}

// The two numbers of a name that ends like -00001-of-00003.gguf.
constexpr std::size_t kPartSuffixLength = 20;
std::optional<std::pair<std::size_t, std::size_t>> part_numbers(const std::string& name) {
  if (name.size() < kPartSuffixLength) return std::nullopt;
  const char* suffix = name.data() + name.size() - kPartSuffixLength;
  std::pair<std::size_t, std::size_t> numbers;
  const bool parsed = std::string_view(suffix + 6, 4) == "-of-" &&
                      std::from_chars(suffix + 1, suffix + 6, numbers.first).ptr == suffix + 6 &&
                      std::from_chars(suffix + 10, suffix + 15, numbers.second).ptr == suffix + 15;
  return parsed ? std::optional(numbers) : std::nullopt;
}

}  // namespace

bool is_gguf(const MappedFile& file) { return text_of(file.bytes()).starts_with("GGUF"); }

std::vector<Path> gguf_parts(const Path& first) {
  std::string name = first.string();
  const auto numbers = part_numbers(name);
  if (!numbers || numbers->first != 1 || numbers->second == 0) return {first};
  std::vector<Path> parts;
  for (std::size_t part = 1; part <= numbers->second; ++part)
    parts.emplace_back(
        name.replace(name.size() - kPartSuffixLength + 1, 5, fmt::format("{:05}", part)));
  return parts;
}

Gguf::Gguf(const Path& path) {
  read_part(path);
  if (size("split.count", 1) > 1) read_other_parts(path);
  std::set<std::string_view> names;
  for (const auto& [name, tensor] : tensors_.tensors) {
    if (!names.insert(name).second)
      refuse(Reason::kFileCorrupt, fmt::format("{} has two tensors named {}", origin(), name),
             "download or convert the file again");
  }
}

void Gguf::read_part(const Path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  tensors_ = {.origin = path.string(), .files = {file}};
  file->refuse_stand_ins();
  if (!is_gguf(*file))
    refuse(Reason::kFormatUnknown, fmt::format("{} does not start with GGUF", origin()),
           "download the file again");
  Cursor cursor(*file);
  cursor.take(4);
  if (const auto version = cursor.read<std::uint32_t>(); version != 2 && version != 3) {
    refuse(Reason::kVersionUnsupported,
           fmt::format("{} is GGUF version {}; little-endian versions 2 and 3 are read", origin(),
                       version),
           "convert the model again");
  }
  const std::size_t tensor_count = cursor.count("tensors", 24);
  for (std::size_t left = cursor.count("keys", 13); left > 0; --left) {
    const std::string_view key = cursor.string();
    if (!keys_.emplace(key, cursor.value(cursor.read<std::uint32_t>())).second)
      cursor.corrupt(fmt::format("the key \"{}\" is repeated", key.substr(0, 100)));
  }
  std::vector<Entry> entries;
  while (entries.size() < tensor_count) entries.push_back(read_entry(cursor));

  const std::size_t alignment = size("general.alignment", 32);
  if (alignment == 0) reject("general.alignment", "above 0");
  const std::size_t start = round_up(cursor.at(), alignment);
  settle_shared_id(entries, file->bytes().size() - std::min(start, file->bytes().size()), alignment,
                   path);
  std::vector<std::pair<std::size_t, std::size_t>> ranges;
  for (const Entry& entry : entries) {
    if (entry.type == nullptr) continue;
    const std::size_t cols = entry.shape.empty() ? 1 : entry.shape.back();
    const std::size_t bytes = entry.type->bytes_for(entry.shape);
    if (cols % entry.type->weights != 0 || entry.offset % alignment != 0 || bytes > ~entry.offset) {
      cursor.corrupt(fmt::format("tensor {} cannot be {} of shape [{}] at offset {}", entry.name,
                                 entry.type->name, join(entry.shape), entry.offset));
    }
    ranges.emplace_back(entry.offset, entry.offset + bytes);
  }
  std::sort(ranges.begin(), ranges.end());
  for (std::size_t i = 1; i < ranges.size(); ++i) {
    if (ranges[i].first < ranges[i - 1].second)
      cursor.corrupt(fmt::format("two tensors overlap at data byte {}", ranges[i].first));
  }
  const std::size_t end = ranges.empty() ? 0 : ranges.back().second;
  const Bytes data = end == 0 ? Bytes() : file->slice(start, end, "its tensors");
  // llama.cpp lets them pass, but they are the only sign of bytes inserted among the tensors.
  if (const std::size_t whole = round_up(start + end, alignment);
      ranges.size() == entries.size() && file->bytes().size() > whole)
    notice(fmt::format("warning: {} has {} bytes after its last tensor, so it may be damaged",
                       origin(), file->bytes().size() - whole));
  for (const Entry& entry : entries) {
    tensors_.tensors.emplace_back(
        entry.name,
        entry.type == nullptr
            ? SourceTensor{.shape = entry.shape, .type = unread_type_name(entry.type_id)}
            : block_tensor(*entry.type, entry.shape,
                           data.subspan(entry.offset, entry.type->bytes_for(entry.shape)), file));
  }
}

void Gguf::read_other_parts(const Path& first) {
  const std::size_t count = size("split.count");
  const std::vector<Path> parts = gguf_parts(first);
  if (size("split.no") != 0 || parts.size() != count) {
    refuse(Reason::kShardMissing,
           fmt::format("{} is part {} of {}, and the model is opened through its first part",
                       origin(), size("split.no") + 1, count),
           fmt::format(
               "give the file whose name ends in -00001-of-{:05}.gguf, with the others beside it",
               count));
  }
  for (std::size_t i = 1; i < count; ++i) {
    if (!is_present(parts[i]))
      refuse(Reason::kShardMissing,
             fmt::format("part {} of {} is absent: {}", i + 1, count, parts[i].string()),
             "download that part into the same folder");
    Gguf part;
    part.read_part(parts[i]);
    if (part.size("split.no") != i) part.reject("split.no", fmt::format("{}, as its name says", i));
    tensors_.files.push_back(part.tensors_.files.front());
    std::ranges::move(part.tensors_.tensors, std::back_inserter(tensors_.tensors));
  }
  if (size("split.tensors.count", tensors_.tensors.size()) != tensors_.tensors.size()) {
    reject("split.tensors.count",
           fmt::format("{}, the number that the parts hold", tensors_.tensors.size()));
  }
}

void Gguf::reject(std::string_view key, std::string_view expected) const {
  refuse(Reason::kConfigInvalid,
         fmt::format("{}: the key {} {} {}", origin(), key,
                     has(key) ? "must be" : "is absent, and must be", expected),
         "download or convert the file again");
}

std::vector<double> Gguf::numbers(std::string_view key) const {
  if (!has(key) || kValueBytes[keys_.at(key).type] == 0) reject(key, "numeric");
  const GgufValue& value = keys_.at(key);
  std::vector<double> values(value.count);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = number_at(value.type, &value.bytes[i * kValueBytes[value.type]]);
  return values;
}

std::vector<std::string_view> Gguf::keys_under(std::string_view prefix) const {
  std::vector<std::string_view> found;
  for (const auto& [key, value] : keys_) {
    if (key.starts_with(prefix)) found.push_back(key);
  }
  return found;
}

double Gguf::number(std::string_view key, std::optional<double> absent) const {
  if (!has(key) && absent) return *absent;
  // Some writers repeat a setting for each layer.
  const std::vector<double> values = numbers(key);
  if (values.empty() || !std::isfinite(values[0]) ||
      std::ranges::any_of(values, [&](double value) { return value != values[0]; }))
    reject(key, "one finite number");
  return values[0];
}

std::size_t Gguf::size(std::string_view key, std::optional<std::size_t> absent) const {
  if (!has(key) && absent) return *absent;
  const double value = number(key);
  if (value < 0 || value >= 0x1p32 || value != std::floor(value))
    reject(key, "a whole number under 2^32");
  return static_cast<std::size_t>(value);
}

std::vector<std::string_view> Gguf::strings(std::string_view key) const {
  if (!has(key) || keys_.at(key).type != kString) reject(key, "text");
  std::vector<std::string_view> values;
  for (Bytes rest = keys_.at(key).bytes; !rest.empty();
       rest = rest.subspan(8 + values.back().size())) {
    values.push_back(text_of(rest.subspan(8, load<std::uint64_t>(rest.data()))));
  }
  return values;
}

std::string_view Gguf::string(std::string_view key, std::optional<std::string_view> absent) const {
  if (!has(key) && absent) return *absent;
  const std::vector<std::string_view> values = strings(key);
  if (values.size() != 1) reject(key, "one string");
  return values[0];
}

}  // namespace plangate
