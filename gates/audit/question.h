// SPDX-License-Identifier: Apache-2.0
// One call of a kernel: what it is given, and what came of it.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/rng.h"
#include "gates/audit/spec.h"
#include "gates/launch/launch.h"

namespace plangate::gates::audit {

using Shape = std::vector<std::size_t>;

[[nodiscard]] std::size_t count_of(const Shape& shape);

struct Array {
  [[nodiscard]] static Array zeros(std::string name, Number type, const Shape& shape);
  [[nodiscard]] static Array of_blocks(std::string name, const std::string& type, std::size_t rows,
                                       Buffer blocks);

  [[nodiscard]] std::size_t cols() const { return shape.back(); }
  [[nodiscard]] std::size_t rows() const { return values.size() / cols(); }
  [[nodiscard]] std::span<float> row(std::size_t index) {
    return std::span(values).subspan(index * cols(), cols());
  }
  [[nodiscard]] std::span<const float> row(std::size_t index) const {
    return std::span(values).subspan(index * cols(), cols());
  }
  // As a kernel is given it.
  [[nodiscard]] Buffer bytes() const;
  // Blocks are cut only between blocks.
  [[nodiscard]] Array slice(std::size_t axis, std::size_t first, std::size_t count) const;

  std::string name;
  std::string type;  // A Number, or a block.
  Shape shape;
  std::vector<float> values;
  Buffer blocks;
};

// These families are judged in ways of their own. Stored cases name them.
namespace families {
inline constexpr std::string_view kSumWidth = "the width of sums";
inline constexpr std::string_view kInputWidth = "the rounding of x";
inline constexpr std::string_view kWeightWidth = "the rounding of w";
inline constexpr std::string_view kQuantising = "small inputs beside a large one";
inline constexpr std::string_view kSubnormalInputs = "subnormal inputs";
inline constexpr std::string_view kSubnormalResults = "subnormal results";
inline constexpr std::string_view kWorkingWidth = "the working precision";
inline constexpr std::string_view kStatistical = "mean square and bias";
inline constexpr std::string_view kFirstRun = "a first run";
inline constexpr auto kChanged = names("another run", "fewer rows", "other threads");  // By Change.
}  // namespace families

struct Question {
  // "x[4, 256], w[33, 256]"
  [[nodiscard]] std::string describe(Op op) const;

  std::string family;
  std::vector<Array> inputs;
  double scalar = 0;        // Epsilon, or theta.
  std::size_t threads = 0;  // 0 leaves it to the kernel.
  std::string folder;       // Of a case that is answered through files.
};

[[nodiscard]] std::vector<std::string> input_names(Op op);
// Null if the op takes no number.
[[nodiscard]] const char* scalar_name(Op op);
// Whether the arrays are the op's, in types and shapes that agree, with no value that is not
// finite.
[[nodiscard]] bool is_well_formed(const Spec& spec, const Question& question);
[[nodiscard]] Shape output_shape(Op op, const Question& question);

struct Answer {
  [[nodiscard]] static Answer failed(Reason reason, std::string detail, std::string remedy);
  // A failure, unless the type and the shape are the op's. float32 may stand for bfloat16, and
  // int64 for int32.
  [[nodiscard]] static Answer from(const Spec& spec, const Question& question,
                                   std::string_view type, const Shape& shape, Bytes bytes);

  std::vector<double> values;
  std::optional<std::string> unsupported;  // Why.
  std::optional<Refusal> failure;
};

// Empty for a type that is not a number of NumPy's, or bfloat16, or if the bytes do not divide.
[[nodiscard]] std::vector<double> decode_numbers(std::string_view type, Bytes bytes);

// A case that is not yet made.
struct Recipe {
  std::string family;
  double products = 0;  // Roughly its cost.
  std::function<Question(Rng&)> make;
};

}  // namespace plangate::gates::audit
