// SPDX-License-Identifier: Apache-2.0
#include "engine/import/hf_quantised.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <utility>

namespace plangate {
namespace {

constexpr const char* kOtherCheckpoint = "use the unquantised checkpoint, or a GGUF file";

std::string lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

Unpacker unpacker_of(const Field& settings, const std::string& path, KeyReview& review) {
  // MLX names no method.
  if (!settings.find("quant_method") && settings.find("bits") && settings.find("group_size"))
    return mlx_unpacker(settings, path, review);
  const std::string method = settings.string_or("quant_method", "unnamed");
  const std::string name = lower_case(method);
  if (name == "gptq") return gptq_unpacker(settings, path, review);
  if (name == "bitnet") return bitnet_unpacker(settings, path, review);
  if (name == "awq") return awq_unpacker(settings, path, review);
  if (name == "compressed-tensors") return compressed_unpacker(settings, path, review);
  refuse(
      Reason::kFeatureUnsupported,
      fmt::format("{}: {}quant_method is \"{}\"; gptq, awq, bitnet, compressed-tensors and MLX's "
                  "checkpoints are supported",
                  settings.file(), path, method),
      kOtherCheckpoint);
}

}  // namespace

MatrixParts::MatrixParts(const TensorPicker& picker, const std::string& origin, std::string stem,
                         std::set<std::string>& taken)
    : picker_(picker), origin_(origin), stem_(std::move(stem)), taken_(taken) {}

const SourceTensor* MatrixParts::find(std::string_view part) const {
  return picker_.peek(fmt::format("{}.{}", stem_, part));
}

void MatrixParts::reject(Reason reason, std::string_view part, std::string_view problem) const {
  refuse(reason, fmt::format("{}: tensor {}.{} {}", origin_, stem_, part, problem),
         fmt::format("get config.json and the weights again, together; or {}", kOtherCheckpoint));
}

const std::vector<std::size_t>& MatrixParts::shape(std::string_view part, std::size_t rank) const {
  const SourceTensor* tensor = find(part);
  if (tensor == nullptr)
    reject(Reason::kTensorMissing, part, "is absent, and the quantisation calls for it");
  // So that the file's size bounds every extent.
  if (!tensor->read_floats && !is_listed(tensor->type, "I8 U8 I32 U32 I64"))
    reject(Reason::kTensorTypeUnknown, part, "is of type " + tensor->type);
  if (tensor->bytes == 0 || (rank == 0 ? tensor->shape.size() < 2 : tensor->shape.size() != rank))
    reject(Reason::kTensorShape, part, fmt::format("cannot have shape [{}]", join(tensor->shape)));
  return tensor->shape;
}

const SourceTensor& MatrixParts::take(std::string_view part, KeyList types,
                                      const std::vector<std::size_t>& shape) {
  const SourceTensor* tensor = find(part);
  if (tensor == nullptr)
    reject(Reason::kTensorMissing, part, "is absent, and the quantisation calls for it");
  if (!is_listed(tensor->type, types))
    reject(Reason::kTensorTypeUnknown, part,
           fmt::format("is of type {}, and must be one of: {}", tensor->type, types));
  if (tensor->shape != shape)
    reject(Reason::kTensorShape, part,
           fmt::format("has shape [{}], and the quantisation calls for [{}]", join(tensor->shape),
                       join(shape)));
  skip(part);
  bytes_ += tensor->bytes;
  return *tensor;
}

void MatrixParts::skip(std::string_view part) { taken_.insert(fmt::format("{}.{}", stem_, part)); }

Bytes MatrixParts::integers(std::string_view part, KeyList types,
                            const std::vector<std::size_t>& shape) {
  return take(part, types, shape).raw;
}

std::function<float(std::size_t)> MatrixParts::floats(std::string_view part,
                                                      const std::vector<std::size_t>& shape) {
  const SourceTensor& tensor = take(part, "f16 bf16 f32", shape);
  return [kind = tensor.float_kind.value_or(Kind::kF32), raw = tensor.raw](std::size_t index) {
    return float_at(raw, kind, index);
  };
}

std::vector<std::uint32_t> MatrixParts::group_index(std::string_view part, std::size_t cols,
                                                    std::size_t groups) {
  const Bytes raw = integers(part, "I32 I64", {cols});
  const bool wide = raw.size() == 8 * cols;
  std::vector<std::uint32_t> index(cols);
  for (std::size_t col = 0; col < cols; ++col) {
    const std::int64_t group =
        wide ? load<std::int64_t>(&raw[8 * col]) : load<std::int32_t>(&raw[4 * col]);
    if (group < 0 || std::cmp_greater_equal(group, groups))
      reject(Reason::kFileCorrupt, part,
             fmt::format("puts input {} in group {}, and there are {}", col, group, groups));
    index[col] = static_cast<std::uint32_t>(group);
  }
  return index;
}

void require_form(const Field& settings, const std::string& path, std::string_view key,
                  KeyList supported) {
  const auto given = settings.find(key);
  if (!given || is_listed(lower_case(given->string()), supported)) return;
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: {}{} is \"{}\"; the supported values are: {}", settings.file(), path, key,
                     given->string(), supported),
         kOtherCheckpoint);
}

std::optional<Unpacker> unpacker_for(const Field& root, const Field& text, KeyReview& review) {
  // MLX writes the first, and leaves the second as a copy or as its source had it.
  for (const std::string_view key : {"quantization", "quantization_config", "compression_config"}) {
    if (const auto settings = root.find(key))
      return unpacker_of(*settings, fmt::format("{}.", key), review);
    if (const auto settings = text.find(key))
      return unpacker_of(*settings, fmt::format("text_config.{}.", key), review);
  }
  return std::nullopt;
}

void unpack_matrices(const Unpacker& unpacker, TensorFiles& files) {
  if (unpacker.mark.empty()) return;
  const TensorPicker picker(files);
  const std::string ending = fmt::format(".{}", unpacker.mark);
  std::set<std::string> taken;
  decltype(files.tensors) matrices;
  for (const auto& [name, tensor] : files.tensors) {
    if (!name.ends_with(ending)) continue;
    MatrixParts parts(picker, files.origin, name.substr(0, name.size() - ending.size()), taken);
    PackedMatrix matrix = unpacker.read(parts);
    matrix.bytes = parts.bytes_taken();
    std::string whole = parts.stem() + ".weight";
    if (picker.has(whole) && !taken.contains(whole))
      parts.reject(Reason::kSourceAmbiguous, "weight", "is stored quantised as well");
    matrices.emplace_back(std::move(whole), packed_tensor(std::move(matrix), files));
  }
  if (matrices.empty())
    refuse(Reason::kTensorMissing,
           fmt::format("{} has no tensor that ends in {}, which its quantization_config calls for",
                       files.origin, ending),
           "if the weights are floats, take that key out of config.json");
  std::erase_if(files.tensors, [&](const auto& entry) { return taken.contains(entry.first); });
  std::ranges::move(matrices, std::back_inserter(files.tensors));
}

}  // namespace plangate
