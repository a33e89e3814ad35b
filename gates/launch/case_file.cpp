// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/case_file.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "engine/container/container.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kCaseFormat = "plangate.case";
constexpr std::size_t kCaseVersion = 1;
constexpr const char* kRemedy = "run the gate again to save a fresh case";

class Writer {
 public:
  void add(const std::string& name, std::string_view dtype, std::vector<std::size_t> shape,
           Bytes bytes) {
    tensors_.push_back({name, std::string(dtype), std::move(shape),
                        copies_.emplace_back(bytes.begin(), bytes.end())});
  }

  // As stored, and again as plain codes and scales for people's scripts.
  Json add_weight(const std::string& name, const CaseTensor& tensor) {
    const Layout& layout = tensor.view.layout;
    const Bytes bytes(tensor.view.data, layout.bytes());
    layout.is_plain() ? add(name, "F32", {layout.rows, layout.cols}, bytes)
                      : add(name, "U8", {bytes.size()}, bytes);
    if (!layout.is_plain()) {
      std::vector<std::int8_t> codes;
      std::array<std::vector<float>, 2> factors;
      CodeRow row;
      for (std::size_t n = 0; n < layout.rows; ++n) {
        get_codes(tensor.view, n, row);
        codes.insert(codes.end(), row.codes.data(), row.codes.data() + layout.cols);
        for (const std::uint16_t bits : row.scales)
          factors[0].push_back(scale_value(bits, layout.format.scale));
        for (const std::uint16_t bits : row.offsets)
          factors[1].push_back(scale_value(bits, layout.format.scale));
      }
      add(name + ".codes", "I8", {layout.rows, layout.cols}, bytes_of(codes));
      add(name + ".scales", "F32", {layout.rows, layout.groups()}, bytes_of(factors[0]));
      if (!factors[1].empty())
        add(name + ".offsets", "F32", {layout.rows, layout.groups()}, bytes_of(factors[1]));
      add(name + ".exponents", "I8", {layout.rows},
          bytes.subspan(layout.exponents_offset(), layout.rows));
    }
    Json entry = to_json(TensorInfo{name, {layout.rows, layout.cols}, layout.format});
    entry["offset"] = tensor.offset;
    return entry;
  }

  Json add_launch(const std::string& prefix, const Launch& launch,
                  const std::map<const CaseTensor*, std::size_t>& weight_numbers) {
    pg_op op = launch.op;
    Json entry = Json::object({{"op", kind_of(op)},
                               {"component", static_cast<Component>(op.component)},
                               {"role", op.role},
                               {"layer", op.layer},
                               {"joins_previous", launch.joins_previous},
                               {"chain", launch.chain},
                               {"chain_step", launch.chain_step},
                               {"weights", Json::Array()}});
    if (launch.loading != Loading::kPlainly) entry["loading"] = launch.loading;
    if (launch.transfer != Transfer::kWhole) entry["transfer"] = launch.transfer;
    for_each_scalar(op, [&](const char* name, std::uint64_t value) { entry[name] = value; });
    for (const SharedTensor& tensor : launch.weights)
      entry["weights"].items().emplace_back(weight_numbers.at(tensor.get()));
    const std::vector<OpArray> arrays = arrays_of(op);
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const OpArray& array = arrays[i];
      if (launch.arrays[i].empty()) continue;
      add(fmt::format("{}{}{}", prefix, array.is_output ? "expected." : "", array.name),
          name_of(array.type), {array.rows, array.cols},
          array.is_output ? launch.expected[i].bytes : launch.arrays[i]);
    }
    if (is_product(op)) return entry;
    const Element type =
        op.kind == PG_ATTN_STEP ? state_element(CacheShape(op.attn).element) : Element::kF32;
    add(prefix + "state", name_of(type), {launch.state.size() / element_bytes(type)}, launch.state);
    add(prefix + "expected.state", name_of(type), {launch.state.size() / element_bytes(type)},
        launch.expected_state);
    return entry;
  }

  [[nodiscard]] std::span<const SafeTensor> tensors() const { return tensors_; }

 private:
  std::vector<SafeTensor> tensors_;
  std::deque<Buffer> copies_;
};

class Reader {
 public:
  Reader(const SafetensorsFile& file, const JsonOrigin& origin) : file_(file), origin_(origin) {}

  void read_weight(const Field& entry) {
    const Layout layout = tensor_info_from(entry).layout();
    const std::size_t offset = entry.at("offset").size(0, std::size_t{1} << 40);
    origin_.require(layout.is_plain() ? offset % 4 == 0
                                      : layout.has_exponents() && offset % kVectorBytes == 0 &&
                                            layout.cols <= max_inputs(layout.format.kind),
                    "a weight has a kind, width or offset that no target takes");
    weights_.push_back(
        CaseTensor::owning(layout, bytes(entry.at("name").string(), layout.bytes()), offset));
  }

  [[nodiscard]] Launch read_launch(const std::string& prefix, const Field& entry) const {
    const auto kind = entry.at("op").choice<OpKind>();
    origin_.require(abi_kind(kind) < kTargetOps.size(), "an op is not one that targets run");
    pg_op op =
        make_op(kind, 0, entry.at("component").choice<Component>(), entry.at("role").choice<Role>(),
                static_cast<int>(entry.at("layer").integer(-1, kMaxLayers)));
    for_each_scalar(op, [&](const char* name, auto& field) {
      field = entry.at(name).size(0, sizeof field == 4 ? 0xffffffff : std::size_t{1} << 62);
    });
    if (const auto problem = shape_problem(op)) origin_.reject(*problem);

    std::vector<Buffer> contents;
    const std::vector<OpArray> arrays = arrays_of(op);
    for (const OpArray& array : arrays) {
      const std::string name =
          fmt::format("{}{}{}", prefix, array.is_output ? "expected." : "", array.name);
      const bool optional = array.is_output && op.kind != PG_GEMV && array.name != "best";
      contents.push_back(optional && file_.find(name) == nullptr ? Buffer()
                                                                 : bytes(name, array.bytes()));
    }
    Launch launch(op);
    launch.expected.resize(arrays.size());
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      launch.arrays[i].resize(contents[i].size());
      (arrays[i].is_output ? launch.expected[i].bytes : launch.arrays[i]) = std::move(contents[i]);
    }
    for (const std::size_t number : entry.at("weights").sizes()) {
      origin_.require(number < weights_.size(), "a launch names a weight that is absent");
      launch.weights.push_back(weights_[number]);
    }
    launch.joins_previous = entry.at("joins_previous").boolean();
    if (const auto loading = entry.find("loading")) launch.loading = loading->choice<Loading>();
    if (const auto transfer = entry.find("transfer"))
      launch.transfer = transfer->choice<Transfer>();
    launch.chain = entry.at("chain").size();
    launch.chain_step = entry.at("chain_step").size();
    check_weights(launch);
    if (is_product(op)) {
      origin_.require(std::ranges::all_of(
                          elements<std::int32_t>(launch.arrays[kMultipliers]),
                          [](std::int32_t a) { return a >= 1 && a <= contract::kMaxMultiplier; }),
                      "a multiplier is out of range");
    } else {
      check_sequence(launch);
      launch.state = bytes(prefix + "state", state_bytes(op));
      launch.expected_state = bytes(prefix + "expected.state", state_bytes(op));
    }
    return launch;
  }

 private:
  [[nodiscard]] Buffer bytes(const std::string& name, std::size_t size) const {
    const SafeTensor* tensor = file_.find(name);
    origin_.require(tensor != nullptr && tensor->bytes.size() == size,
                    fmt::format("it needs a tensor {} of {} bytes", name, size));
    return {tensor->bytes.begin(), tensor->bytes.end()};
  }

  void check_weights(const Launch& launch) const {
    const pg_op& op = launch.op;
    std::vector<std::pair<std::size_t, std::size_t>> shapes;
    if (op.kind == PG_GDN_STEP)
      shapes = {
          {op.gdn.taps, channels_of(op.gdn)}, {1, op.gdn.value_heads}, {1, op.gdn.value_heads}};
    for (std::size_t i = 0; is_product(op) && i < op.gemv.matrix_count; ++i)
      shapes.emplace_back(op.gemv.outputs[i], op.gemv.cols);
    origin_.require(std::ranges::equal(launch.weights, shapes,
                                       [&](const SharedTensor& tensor, const auto& shape) {
                                         const Layout& layout = tensor->view.layout;
                                         return std::pair(layout.rows, layout.cols) == shape &&
                                                layout.is_plain() != is_product(op);
                                       }),
                    "a launch's weights do not fit its shape");
  }

  void check_sequence(const Launch& launch) const {
    const auto parents = elements<std::int32_t>(launch.arrays[kParents]);
    const auto positions = elements<std::int32_t>(launch.arrays[kPositions]);
    const pg_sequence& sequence = sequence_of(launch.op);
    for (std::int32_t row = 0; row < static_cast<std::int32_t>(parents.size()); ++row) {
      const std::int32_t parent = parents[row];
      origin_.require(parent >= -1 && parent < row && (sequence.commit == 0 || parent == row - 1),
                      "a step's parents are no tree, or it commits one that is no chain");
      origin_.require(positions[row] == (parent < 0 ? static_cast<std::int32_t>(sequence.past)
                                                    : positions[parent] + 1),
                      "a step's positions do not follow from its parents");
    }
  }

  const SafetensorsFile& file_;
  const JsonOrigin& origin_;
  std::vector<SharedTensor> weights_;
};

}  // namespace

void save_case(const Case& saved, const Path& path) {
  Writer writer;
  std::map<const CaseTensor*, std::size_t> numbers;
  Json::Array weights;
  Json::Array launches;
  for (const Launch& launch : saved.launches) {
    for (const SharedTensor& tensor : launch.weights) {
      if (numbers.emplace(tensor.get(), weights.size()).second)
        weights.push_back(writer.add_weight(fmt::format("weights.{}", weights.size()), *tensor));
    }
    launches.push_back(
        writer.add_launch(fmt::format("launches.{}.", launches.size()), launch, numbers));
  }
  const Json description =
      Json::object({{"format", kCaseFormat},
                    {"version", kCaseVersion},
                    {"contract", contract::kVersion},
                    {"note", saved.note},
                    {"repeat", saved.repeat},
                    {"tolerance_bits", saved.tolerance_bits ? Json(*saved.tolerance_bits) : Json()},
                    {"weights", weights},
                    {"launches", launches}});
  write_safetensors(path, writer.tensors(), Json::object({{"case", description.dump_compact()}}));
}

Case load_case(const Path& path) {
  const SafetensorsFile file(path);
  if (file.metadata("case").empty())
    refuse(Reason::kCaseInvalid,
           fmt::format("{} is a safetensors file, but not a replay case", path.string()),
           "give a file that a failing gate saved");
  const Json json = Json::parse(file.metadata("case"), path.string());
  const JsonOrigin origin{path.string(), Reason::kCaseInvalid, kRemedy};
  const Field root(json, origin);
  root.format_version(kCaseFormat, kCaseVersion);
  root.require_contract(contract::kVersion, kRemedy);
  Case loaded{.repeat = root.at("repeat").size(1, 1'000'000), .note = root.at("note").string()};
  if (const auto bits = root.find("tolerance_bits")) loaded.tolerance_bits = bits->size(1, 24);
  Reader reader(file, origin);
  for (const Field& entry : root.at("weights").items()) reader.read_weight(entry);
  for (const Field& entry : root.at("launches").items())
    loaded.launches.push_back(
        reader.read_launch(fmt::format("launches.{}.", loaded.launches.size()), entry));
  if (loaded.launches.empty()) root.at("launches").reject("at least one launch");
  return loaded;
}

}  // namespace plangate::gates
