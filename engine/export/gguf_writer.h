// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/output.h"

namespace plangate {

// Writes a GGUF file, version 3. Tensor data is asked for one tensor at a time.
class GgufWriter {
 public:
  void add_size(std::string_view key, std::size_t value);
  void add_float(std::string_view key, float value);
  void add_bool(std::string_view key, bool value);
  void add_string(std::string_view key, std::string_view value);
  void add_strings(std::string_view key, std::span<const std::string> values);
  void add_ints(std::string_view key, std::span<const std::int32_t> values);
  void add_floats(std::string_view key, std::span<const float> values);
  // `write` must append exactly `bytes`.
  void add_tensor(std::string_view name, std::span<const std::size_t> shape, std::uint32_t type_id,
                  std::size_t bytes, std::function<void(OutputFile&)> write);

  void write(const Path& path) const;

 private:
  void begin_key(std::string_view key, std::uint32_t type);
  void begin_array(std::string_view key, std::uint32_t type, std::size_t count);

  std::string keys_;
  std::size_t key_count_ = 0;
  std::string entries_;
  std::size_t data_bytes_ = 0;
  std::vector<std::function<void(OutputFile&)>> writers_;
};

}  // namespace plangate
