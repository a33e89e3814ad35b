// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/graph/dataset.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "engine/base/hash.h"
#include "engine/graph/import/open.h"
#include "engine/graph/session/image.h"

namespace plangate::experiments {
namespace {

constexpr std::size_t kNoiseSamples = 16;

}  // namespace

using graph::elements;
using graph::Shape;

Dataset::Dataset(const Path& folder, const Path& path, std::uint64_t seed)
    : path_(path.empty() ? path : (folder / path / "").lexically_normal().parent_path()),
      seed_(seed) {
  if (path_.empty()) return;
  if (!is_folder(path_)) {
    file_.emplace(path_);
    return;
  }
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
    if (!entry.is_regular_file() || !graph::is_image(MappedFile(entry).bytes())) continue;
    images_.push_back(entry);
    if (entry.path().parent_path() != path_) classes_.insert(entry.path().parent_path().filename());
  }
  std::ranges::sort(images_);
  if (images_.empty())
    refuse(Reason::kInputInvalid, path_.string() + " holds no PNG or JPEG file",
           "give a folder of images, or a safetensors file");
}

std::size_t Dataset::size(const graph::Component& component) const {
  if (!file_ || component.inputs.empty()) return images_.empty() ? kNoiseSamples : images_.size();
  const graph::InputList inputs = inputs_of(component);
  std::optional<std::size_t> count;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const SafeTensor& tensor = graph::tensor_for(*file_, component.name, inputs, i);
    const Shape& one = inputs[i].second;
    const std::size_t own = elements(tensor.shape) / elements(one);
    Shape stacked = one;
    stacked.insert(stacked.begin(), own);
    Shape joined = one;
    if (!joined.empty()) joined.front() *= own;
    if (own == 0 || (tensor.shape != stacked && tensor.shape != joined) ||
        own != count.value_or(own)) {
      refuse(Reason::kTensorShape,
             fmt::format("{}: {} is {}, and a sample is {}", path_.string(), tensor.name,
                         graph::show(tensor.shape), graph::show(one)),
             "join the samples along the first axis, as many for each input");
    }
    count = own;
  }
  return count.value_or(0);
}

std::vector<std::size_t> Dataset::choose(const graph::Component& component,
                                         const Sampling& sampling) const {
  const std::size_t all = size(component);
  std::vector<std::size_t> chosen(
      sampling.samples < 0 ? all : std::min(all, static_cast<std::size_t>(sampling.samples)));
  for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = i * all / chosen.size();
  return chosen;
}

std::vector<float> Dataset::part(const SafeTensor& tensor, std::size_t sample,
                                 std::size_t count) const {
  const std::size_t bytes = count * graph::element_size(tensor.dtype, path_.string());
  return graph::input_values(tensor.dtype, tensor.bytes.subspan(sample * bytes, bytes), path_);
}

graph::Tensors Dataset::inputs(const graph::Model& model, const graph::Component& component,
                               std::size_t sample) const {
  const graph::InputList wanted = inputs_of(component);
  if (!images_.empty()) return read_inputs(images_.at(sample), model, component.name, wanted);
  if (!file_) return random_inputs(component, seed_ * kNoiseSamples + sample);
  graph::Tensors all;
  for (std::size_t i = 0; i < wanted.size() && sample < size(component); ++i)
    all.push_back(part(graph::tensor_for(*file_, component.name, wanted, i), sample,
                       elements(wanted[i].second)));
  return all;
}

std::vector<float> Dataset::labels(const graph::Model& model, const graph::Component& component,
                                   std::size_t sample, std::size_t rows) const {
  if (file_) {
    const SafeTensor* tensor = file_->find(component.name + ".labels");
    if (tensor == nullptr && component.name == model.components.back().name)
      tensor = file_->find("labels");
    if (tensor == nullptr) return {};
    if (elements(tensor->shape) != rows * size(component))
      refuse(Reason::kTensorShape,
             fmt::format("{} has {} labels, for {} rows of scores", path_.string(),
                         elements(tensor->shape), rows * size(component)),
             "give one for each row");
    return part(*tensor, sample, rows);
  }
  if (classes_.empty() || rows != 1) return {};
  const std::string own = images_.at(sample).parent_path().filename();
  for (std::size_t i = 0; i < graph::last_extent(component.shape(component.outputs.front())); ++i) {
    const std::string label = i < model.labels.size() ? model.labels[i] : "";
    if (own == std::to_string(i) || own == label || own == label.substr(0, label.find(',')))
      return {static_cast<float>(i)};
  }
  refuse(Reason::kInputInvalid,
         fmt::format("{} is in a folder that names no class of the model",
                     images_.at(sample).string()),
         "name each folder by its class's label or number");
}

std::string Dataset::stamp() const {
  Hasher hasher;
  if (file_) hasher.add(file_->file().bytes());
  for (const Path& image : images_) {
    hasher.add(bytes_of(image.lexically_relative(path_).string()));
    hasher.add(MappedFile(image).bytes());
  }
  return to_hex(hasher.finish());
}

}  // namespace plangate::experiments
