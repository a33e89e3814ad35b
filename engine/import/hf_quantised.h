// SPDX-License-Identifier: Apache-2.0
// Hugging Face folders whose matrices are quantised already, and so are several tensors each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/import/keys.h"
#include "engine/import/packed_matrix.h"

namespace plangate {

// The stored tensors of one matrix, whose names are its stem, a dot and a part.
class MatrixParts {
 public:
  // Adds the name of each part that is taken to `taken`.
  MatrixParts(const TensorPicker& picker, const std::string& origin, std::string stem,
              std::set<std::string>& taken);

  [[nodiscard]] const std::string& stem() const { return stem_; }
  [[nodiscard]] const SourceTensor* find(std::string_view part) const;
  // Refuses a part that is absent, empty, or not of that rank. A rank of 0 is any from 2 up.
  [[nodiscard]] const std::vector<std::size_t>& shape(std::string_view part,
                                                      std::size_t rank) const;
  // These refuse a part of another shape or type.
  [[nodiscard]] Bytes integers(std::string_view part, KeyList types,
                               const std::vector<std::size_t>& shape);
  [[nodiscard]] std::function<float(std::size_t index)> floats(
      std::string_view part, const std::vector<std::size_t>& shape);
  // The group of each of `cols` inputs. Refuses one that is not below `groups`.
  [[nodiscard]] std::vector<std::uint32_t> group_index(std::string_view part, std::size_t cols,
                                                       std::size_t groups);
  void skip(std::string_view part);
  [[nodiscard]] std::size_t bytes_taken() const { return bytes_; }
  [[noreturn]] void reject(Reason reason, std::string_view part, std::string_view problem) const;

 private:
  const SourceTensor& take(std::string_view part, KeyList types,
                           const std::vector<std::size_t>& shape);

  const TensorPicker& picker_;
  const std::string& origin_;
  std::string stem_;
  std::set<std::string>& taken_;
  std::size_t bytes_ = 0;
};

// How one method stores a matrix.
struct Unpacker {
  std::string_view mark;  // The part that each such matrix has. Empty if all are stored as floats.
  std::function<PackedMatrix(MatrixParts&)> read;
  // If the method rounds each of the layers' matrices as it loads them.
  std::function<SourceTensor(const SourceTensor&)> round;
};

// Each reviews the keys of its `settings`, which are at `path` and must outlive the result.
[[nodiscard]] Unpacker gptq_unpacker(const Field& settings, const std::string& path,
                                     KeyReview& review);
[[nodiscard]] Unpacker awq_unpacker(const Field& settings, const std::string& path,
                                    KeyReview& review);
[[nodiscard]] Unpacker compressed_unpacker(const Field& settings, const std::string& path,
                                           KeyReview& review);
[[nodiscard]] Unpacker bitnet_unpacker(const Field& settings, const std::string& path,
                                       KeyReview& review);
[[nodiscard]] Unpacker mlx_unpacker(const Field& settings, const std::string& path,
                                    KeyReview& review);

// Refuses a text setting that is none of `supported`.
void require_form(const Field& settings, const std::string& path, std::string_view key,
                  KeyList supported);

// Nothing if the config says that the weights are floats. Refuses a method that is not read here.
[[nodiscard]] std::optional<Unpacker> unpacker_for(const Field& root, const Field& text,
                                                   KeyReview& review);
// Puts STEM.weight in the place of each matrix's parts.
void unpack_matrices(const Unpacker& unpacker, TensorFiles& files);

}  // namespace plangate
