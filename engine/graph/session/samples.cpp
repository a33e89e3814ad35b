// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/session/samples.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/base/rng.h"
#include "engine/graph/import/open.h"
#include "engine/graph/session/image.h"

namespace plangate::graph {

InputList inputs_of(const Component& component) {
  InputList all;
  for (const Port& port : component.inputs) all.emplace_back(port.name, component.shape(port));
  return all;
}

const SafeTensor& tensor_for(const TensorFile& file, const std::string& component,
                             const InputList& inputs, std::size_t i) {
  const std::string& name = inputs[i].first;
  for (const std::string& each : names_for_input(component, name, i == 0)) {
    if (const SafeTensor* found = file.find(each)) return *found;
  }
  refuse(Reason::kTensorMissing,
         fmt::format("{} has no tensor {}{}; it has {}", file.file().path().string(), name,
                     i == 0 ? " or input" : "", join(collect(file.tensors(), &SafeTensor::name))),
         fmt::format("save one of {} under that name", show(inputs[i].second)));
}

std::vector<float> input_values(std::string_view type, Bytes bytes, const std::string& origin) {
  std::vector<float> values = to_floats(type, bytes, origin);
  if (type.find('F') == std::string_view::npos &&
      std::ranges::any_of(values, [](float value) { return std::abs(value) >= 0x1p24F; }))
    refuse(Reason::kInputInvalid, origin + " has an integer of 2^24 or more",
           "give smaller ones: integers enter and leave a graph as float32");
  return values;
}

std::map<std::string, Shape> shapes_in(const Path& file) {
  std::map<std::string, Shape> shapes;
  if (is_image(MappedFile(file).bytes())) return shapes;
  const TensorFile tensors(file);
  for (const SafeTensor& tensor : tensors.tensors()) shapes[tensor.name] = tensor.shape;
  return shapes;
}

Tensors read_inputs(const Path& file, const Model& model, const std::string& component,
                    const InputList& inputs) {
  if (is_image(MappedFile(file).bytes())) {
    if (inputs.size() != 1)
      refuse(Reason::kInputInvalid,
             fmt::format("an image is one input, and {} has {}", component, inputs.size()),
             "give a safetensors file");
    return {image_input(file, model, inputs.front().second)};
  }
  const TensorFile tensors(file);
  Tensors all;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const SafeTensor& tensor = tensor_for(tensors, component, inputs, i);
    if (tensor.shape != inputs[i].second)
      refuse(Reason::kTensorShape,
             fmt::format("{}: {} is {}, and the graph takes {}", file.string(), tensor.name,
                         show(tensor.shape), show(inputs[i].second)),
             "shapes are static: give that one, or export the model again");
    all.push_back(input_values(tensor.dtype, tensor.bytes, file));
  }
  return all;
}

Tensors random_inputs(const Component& component, std::uint64_t seed) {
  Tensors all;
  Rng rng(seed, 0);
  for (const Port& port : component.inputs) {
    const bool integer = component.values[port.value].integer;
    // Twelve uniforms sum to nearly a normal, with no function whose last bit depends on the
    // machine.
    for (float& value : all.emplace_back(elements(component.shape(port)))) {
      double sum = -6;
      for (int i = 0; i < 12; ++i) sum += rng.unit();
      value = integer ? static_cast<float>(sum > -1) : static_cast<float>(sum);
    }
  }
  return all;
}

}  // namespace plangate::graph
