// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_writer.h"

#include <stdexcept>
#include <utility>

namespace plangate {
namespace {

enum ValueType : std::uint32_t { kU32 = 4, kI32, kF32, kBool, kString, kArray };
constexpr std::size_t kAlignment = 32;

template <class T>
void put(std::string& out, T value) {
  out += text_of(bytes_of(std::span(&value, 1)));
}

void put_string(std::string& out, std::string_view text) {
  put<std::uint64_t>(out, text.size());
  out += text;
}

void pad(OutputFile& file) {
  file.append(std::vector<std::uint8_t>(round_up(file.size(), kAlignment) - file.size()));
}

}  // namespace

void GgufWriter::begin_key(std::string_view key, std::uint32_t type) {
  put_string(keys_, key);
  put(keys_, type);
  ++key_count_;
}

void GgufWriter::begin_array(std::string_view key, std::uint32_t type, std::size_t count) {
  begin_key(key, kArray);
  put(keys_, type);
  put<std::uint64_t>(keys_, count);
}

void GgufWriter::add_size(std::string_view key, std::size_t value) {
  begin_key(key, kU32);
  put<std::uint32_t>(keys_, value);
}

void GgufWriter::add_float(std::string_view key, float value) {
  begin_key(key, kF32);
  put(keys_, value);
}

void GgufWriter::add_bool(std::string_view key, bool value) {
  begin_key(key, kBool);
  put(keys_, value);
}

void GgufWriter::add_string(std::string_view key, std::string_view value) {
  begin_key(key, kString);
  put_string(keys_, value);
}

void GgufWriter::add_strings(std::string_view key, std::span<const std::string> values) {
  begin_array(key, kString, values.size());
  for (const std::string& value : values) put_string(keys_, value);
}

void GgufWriter::add_ints(std::string_view key, std::span<const std::int32_t> values) {
  begin_array(key, kI32, values.size());
  keys_ += text_of(bytes_of(values));
}

void GgufWriter::add_floats(std::string_view key, std::span<const float> values) {
  begin_array(key, kF32, values.size());
  keys_ += text_of(bytes_of(values));
}

void GgufWriter::add_tensor(std::string_view name, std::span<const std::size_t> shape,
                            std::uint32_t type_id, std::size_t bytes,
                            std::function<void(OutputFile&)> write) {
  put_string(entries_, name);
  put<std::uint32_t>(entries_, shape.size());
  for (auto extent = shape.rbegin(); extent != shape.rend(); ++extent)
    put<std::uint64_t>(entries_, *extent);
  put(entries_, type_id);
  put<std::uint64_t>(entries_, data_bytes_);
  data_bytes_ += round_up(bytes, kAlignment);
  writers_.push_back(std::move(write));
}

void GgufWriter::write(const Path& path) const {
  std::string header = "GGUF";
  put<std::uint32_t>(header, 3);
  put<std::uint64_t>(header, writers_.size());
  put<std::uint64_t>(header, key_count_);
  OutputFile file(path);
  file.append(bytes_of(header + keys_ + entries_));
  pad(file);
  const std::size_t start = file.size();
  for (const auto& write_tensor : writers_) {
    write_tensor(file);
    pad(file);
  }
  if (file.size() - start != data_bytes_)
    throw std::logic_error("a GGUF tensor was written with the wrong size");
  file.commit();
}

}  // namespace plangate
