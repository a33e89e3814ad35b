// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/question.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "gates/audit/blocks.h"

namespace plangate::gates::audit {
namespace {

// Of `count` runs in every `length`, each of `run` elements.
template <class T>
std::vector<T> keep_runs(const std::vector<T>& all, std::size_t length, std::size_t run,
                         std::size_t first, std::size_t count) {
  std::vector<T> kept;
  for (std::size_t at = 0; at < all.size(); at += length * run)
    kept.insert(kept.end(), all.data() + at + first * run, all.data() + at + (first + count) * run);
  return kept;
}

template <class Stored, class Convert>
Buffer encode_each(std::span<const float> values, const Convert& convert) {
  Buffer bytes(values.size() * sizeof(Stored));
  std::ranges::transform(values, elements<Stored>(bytes).begin(),
                         [&](float value) { return static_cast<Stored>(convert(value)); });
  return bytes;
}

template <class Stored, class Convert = std::identity>
std::vector<double> decode_each(Bytes bytes, const Convert& convert = {}) {
  std::vector<double> values(bytes.size() % sizeof(Stored) == 0 ? bytes.size() / sizeof(Stored)
                                                                : 0);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<double>(convert(load<Stored>(&bytes[i * sizeof(Stored)])));
  return values;
}

bool shapes_agree(Op op, const std::vector<Array>& in) {
  const Shape& x = in[0].shape;
  const Shape& other = in.back().shape;
  if (x.size() != (op == Op::kAttention || op == Op::kRope ? 3 : 2)) return false;
  switch (op) {
    case Op::kMatmul:
      return other.size() == 2 && other[1] == x[1];
    case Op::kRmsNorm:
      return other == Shape{x[1]};
    case Op::kAttention:
      return other == in[1].shape && other.size() == 3 && x[0] % other[0] == 0 &&
             x[1] <= other[1] && x[2] == other[2];
    case Op::kRope:
      return other == Shape{x[0]} && x[2] % 2 == 0;
    default:
      return true;
  }
}

}  // namespace

std::size_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, saturating_product);
}

Array Array::zeros(std::string name, Number type, const Shape& shape) {
  return {std::move(name), std::string(name_of(type)), shape, std::vector<float>(count_of(shape))};
}

Array Array::of_blocks(std::string name, const std::string& type, std::size_t rows, Buffer blocks) {
  std::vector<float> values = find_blocks(type)->decode(blocks);
  const Shape shape{rows, values.size() / rows};
  return {std::move(name), type, shape, std::move(values), std::move(blocks)};
}

Buffer Array::bytes() const {
  const std::optional<Number> number = parse_enum<Number>(type);
  if (!number) return blocks;
  switch (*number) {
    case Number::kFloat16:
      return encode_each<std::uint16_t>(values, to_f16);
    case Number::kBfloat16:
      return encode_each<std::uint16_t>(values, to_bf16);
    case Number::kInt8:
      return encode_each<std::int8_t>(values, std::identity());
    case Number::kInt32:
      return encode_each<std::int32_t>(values, std::identity());
    default:
      return encode_each<float>(values, std::identity());
  }
}

Array Array::slice(std::size_t axis, std::size_t first, std::size_t count) const {
  const std::size_t run =
      count_of({shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()});
  Array part{name, type, shape, keep_runs(values, shape[axis], run, first, count)};
  part.shape[axis] = count;
  if (blocks.empty()) return part;
  const Blocks& kind = *find_blocks(type);
  const auto in_bytes = [&](std::size_t along) {
    return along * run / kind.weights() * kind.bytes();
  };
  part.blocks = keep_runs(blocks, in_bytes(shape[axis]), 1, in_bytes(first), in_bytes(count));
  return part;
}

std::string Question::describe(Op op) const {
  std::vector<std::string> words = collect(
      inputs, [](const Array& each) { return fmt::format("{}[{}]", each.name, join(each.shape)); });
  if (scalar_name(op) != nullptr) words.push_back(fmt::format("{} {:g}", scalar_name(op), scalar));
  if (threads != 0) words.push_back(fmt::format("threads {}", threads));
  return (folder.empty() ? "" : fmt::format("case {}, ", folder)) + join(words);
}

std::vector<std::string> input_names(Op op) {
  const std::array<std::vector<std::string>, 5> all{
      {{"x", "w"}, {"x"}, {"x", "weight"}, {"q", "k", "v"}, {"x", "positions"}}};
  return all.at(static_cast<std::size_t>(op));
}

const char* scalar_name(Op op) {
  return op == Op::kRmsNorm ? "epsilon" : op == Op::kRope ? "theta" : nullptr;
}

bool is_well_formed(const Spec& spec, const Question& question) {
  const std::vector<Array>& in = question.inputs;
  const auto is_whole = [&](const Array& each) {
    const std::string_view type = &each == in.data()         ? name_of(spec.dtype)
                                  : each.name == "positions" ? name_of(Number::kInt32)
                                                             : spec.type;
    const double most = float_type(parse_enum<Number>(type).value_or(Number::kFloat32)).most;
    return each.type == type && !each.values.empty() &&
           each.values.size() == count_of(each.shape) &&
           std::ranges::all_of(each.values, [=](float value) { return std::abs(value) <= most; });
  };
  return collect(in, &Array::name) == input_names(spec.op) && std::ranges::all_of(in, is_whole) &&
         shapes_agree(spec.op, in);
}

Shape output_shape(Op op, const Question& question) {
  const Shape& x = question.inputs[0].shape;
  return op == Op::kMatmul ? Shape{x[0], question.inputs[1].shape[0]} : x;
}

std::vector<double> decode_numbers(std::string_view type, Bytes bytes) {
  if (type == "float64") return decode_each<double>(bytes);
  if (type == "float32") return decode_each<float>(bytes);
  if (type == "float16") return decode_each<std::uint16_t>(bytes, from_f16);
  if (type == "bfloat16") return decode_each<std::uint16_t>(bytes, from_bf16);
  if (type == "int8") return decode_each<std::int8_t>(bytes);
  if (type == "int32") return decode_each<std::int32_t>(bytes);
  return type == "int64" ? decode_each<std::int64_t>(bytes) : std::vector<double>();
}

Answer Answer::failed(Reason reason, std::string detail, std::string remedy) {
  return {.failure = Refusal(reason, std::move(detail), std::move(remedy))};
}

Answer Answer::from(const Spec& spec, const Question& question, std::string_view type,
                    const Shape& shape, Bytes bytes) {
  if (type != name_of(spec.output) && (spec.output != Number::kBfloat16 || type != "float32") &&
      (spec.output != Number::kInt32 || type != "int64"))
    return failed(
        Reason::kTensorTypeUnknown,
        fmt::format("the result has the wrong type: {}, not {}", type, name_of(spec.output)),
        "convert it, or declare the type of the output");
  const Shape wanted = output_shape(spec.op, question);
  Answer answer{decode_numbers(type, bytes)};
  if (shape != wanted || answer.values.size() != count_of(wanted))
    return failed(Reason::kTensorShape,
                  fmt::format("the result has the wrong shape: [{}] in {} bytes, not [{}]",
                              join(shape), bytes.size(), join(wanted)),
                  "return that shape, even where a size is 1");
  for (double& value : answer.values)
    value = spec.output == Number::kBfloat16 ? rounded_to(spec.output, value) : value;
  return answer;
}

}  // namespace plangate::gates::audit
