// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/pack.h"

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/plan_json.h"
#include "engine/import/tensor_encoder.h"
#include "engine/plan/pack.h"
#include "engine/quantize/nearest.h"

namespace plangate::graph {
namespace {

// A group whose scale was negative is turned round, and so loses the code -8.
Attempt with_positive_scales(const Format& format, Floats weights, std::size_t cols) {
  const auto round = [=](std::size_t row, CodeRow& out) {
    constexpr std::uint16_t kSign = 0x8000;
    round_to_nearest(weights.subspan(row * cols, cols), format, format.group, out);
    for (std::size_t k = 0; k < cols; ++k) {
      if (out.scales[k / format.group] >= kSign)
        out.codes[k] = static_cast<std::int8_t>(std::min(-out.codes[k], 7));
    }
    for (std::uint16_t& scale : out.scales) scale %= kSign;
  };
  return {.method = Attempt::kGiven, .format = format, .codes = round};
}

}  // namespace

bool is_graph_pack(const Path& folder) {
  if (!is_folder(folder) || !is_present(folder / kPlanFile) || is_present(folder / kConfigFile))
    return false;
  const MappedFile plan(folder / kPlanFile);
  return text_of(plan.bytes()).find(kPlanFormat) != std::string_view::npos;
}

void write_graph_pack(const Model& model, const StorageOf& storage_of, const Path& folder,
                      ThreadPool& pool) {
  std::vector<std::string> tensor_names;
  for (const Component& component : model.components) {
    for (std::size_t id = 0; id < component.values.size(); ++id) {
      if (component.values[id].is_constant()) tensor_names.push_back(tensor_name(component, id));
    }
  }
  ContainerWriter writer(folder / kContainerFile, tensor_names);
  writer.share_equal_tensors();
  TensorEncoder encoder(writer, pool, folder.string());
  for (const Component& component : model.components) {
    for (const Node& node : component.nodes) {
      if (node.op != Op::kMatrix) continue;
      const Value& value = component.values[node.inputs[1]];
      const Storage storage = storage_of ? storage_of(component, node) : Storage();
      const Data data = data_of(value);
      const SourceTensor tensor = float_tensor(value.shape, Kind::kF32, bytes_of(*data), data);
      const TensorSpec spec{tensor_name(component, node.inputs[1]), value.shape, Use::kProjection};
      const WeightChoice choice = storage.kind == Kind::kF32  ? WeightChoice::kFloat
                                  : storage.kind == Kind::kI4 ? WeightChoice::kI4
                                                              : WeightChoice::kI8;
      Recipe recipe{choice};
      if (storage.kind == Kind::kI8 && (storage.input.is_static() || storage.for_xnnpack))
        recipe.group = kWholeRow;
      std::vector<Attempt> attempts = attempts_for(spec, tensor, recipe);
      if (storage.kind == Kind::kI4 && storage.for_xnnpack)
        attempts = {with_positive_scales(attempts.back().format, *data, value.shape[1])};
      encoder.encode(spec, tensor, attempts, storage.input);
    }
  }
  // Masks hold infinities, so these do not go through the encoder.
  for (const Component& component : model.components) {
    for (std::size_t id = 0; id < component.values.size(); ++id) {
      const Value& value = component.values[id];
      if (!value.is_constant() || value.is_matrix) continue;
      const std::size_t cols = last_extent(value.shape);
      writer.append(bytes_of(*value.data));
      writer.finish_tensor(
          {tensor_name(component, id),
           value.shape.size() < 2 ? Shape{cols} : Shape{value.data->size() / cols, cols},
           kPlainFloats},
          {});
    }
  }
  writer.commit("graph");

  const auto container = std::make_shared<const Container>(folder / kContainerFile);
  Model stored = model;
  for (Component& component : stored.components) {
    for (std::size_t id = 0; id < component.values.size(); ++id) {
      if (component.values[id].is_matrix)
        component.values[id].stored = &container->at(tensor_name(component, id));
    }
  }
  write_file(folder / kPlanFile, to_json(stored).dump());
}

Model load_graph_pack(const Path& folder, std::shared_ptr<const Container>* container) {
  const auto own = std::make_shared<const Container>(folder / kContainerFile);
  if (container != nullptr) *container = own;
  return model_from(read_json(folder / kPlanFile), folder / kPlanFile, own);
}

}  // namespace plangate::graph
