// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/import/open.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>

#include "engine/graph/pack.h"
#include "engine/graph/plan_json.h"

namespace plangate::graph {
namespace {

struct ElementType {
  std::string_view name;
  std::size_t size;
  float (*read)(const std::uint8_t*);
};

template <class T>
float read_as(const std::uint8_t* at) {
  return static_cast<float>(load<T>(at));
}

constexpr std::array kTypes{
    ElementType{"F32", 4, read_as<float>},
    ElementType{"F64", 8, read_as<double>},
    ElementType{"F16", 2, [](const std::uint8_t* at) { return from_f16(load<std::uint16_t>(at)); }},
    ElementType{"BF16", 2,
                [](const std::uint8_t* at) { return from_bf16(load<std::uint16_t>(at)); }},
    ElementType{"I64", 8, read_as<std::int64_t>},
    ElementType{"I32", 4, read_as<std::int32_t>},
    ElementType{"I16", 2, read_as<std::int16_t>},
    ElementType{"I8", 1, read_as<std::int8_t>},
    ElementType{"U64", 8, read_as<std::uint64_t>},
    ElementType{"U32", 4, read_as<std::uint32_t>},
    ElementType{"U16", 2, read_as<std::uint16_t>},
    ElementType{"U8", 1, read_as<std::uint8_t>},
    ElementType{"BOOL", 1, read_as<std::uint8_t>}};

const ElementType& type_named(std::string_view type, std::string_view origin) {
  const auto* found = std::ranges::find(kTypes, type, &ElementType::name);
  if (found == kTypes.end())
    refuse(Reason::kTensorTypeUnknown, fmt::format("{} has a tensor of type {}", origin, type),
           "save it as float32");
  return *found;
}

bool is_zip(Bytes bytes) { return text_of(bytes).starts_with("PK\x03\x04"); }

Component read_component(const Path& path, const std::string& name, const Sizes& sizes,
                         std::set<std::string>& open_axes) {
  const MappedFile file(path);
  file.refuse_stand_ins();
  // A reader's own checks name most faults. An index that a damaged file puts out of range ends
  // here.
  try {
    return is_zip(file.bytes()) || path.extension() == ".pt2"
               ? read_pt2(file.bytes(), path, name)
               : read_onnx(file.bytes(), path, name, sizes, open_axes);
  } catch (const std::out_of_range&) {
    refuse(Reason::kGraphInvalid,
           fmt::format("{} has an operator that lacks an input or a dimension", path.string()),
           "export the model again");
  }
}

Model read_folder(const Path& folder, Sizes sizes, std::set<std::string>& open_axes) {
  const JsonOrigin origin{folder / kGraphsFile, Reason::kGraphInvalid,
                          "docs/graphs.md describes each key"};
  const Json json = read_json(origin.file);
  const Field root(json, origin);
  root.format_version("plangate.graphs", 1);
  root.allow_only({"format", "version", "components", "axes", "preprocessing", "labels"});
  if (const auto axes = root.find("axes")) {
    for (const auto& [name, size] : axes->members())
      sizes.axes.emplace(name, size.size(1, kMaxElements));
  }
  Model model;
  read_description(root, model);
  for (const auto& [name, file] : root.at("components").members()) {
    const bool is_word = !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '-';
    });
    if (!is_word || std::ranges::count(model.components, name, &Component::name) != 0)
      file.reject("named once, with letters, digits, _ and -");
    model.components.push_back(
        read_component(folder / file.string(), std::string(name), sizes, open_axes));
  }
  if (model.components.empty()) root.at("components").reject("at least one");
  return model;
}

Model read_model(const Path& path, const Sizes& sizes, std::set<std::string>& open_axes) {
  if (!is_folder(path)) return {{read_component(path, "main", sizes, open_axes)}};
  if (is_present(path / kGraphsFile)) return read_folder(path, sizes, open_axes);
  if (!is_graph_pack(path))
    refuse(Reason::kFormatUnknown,
           fmt::format("{} is neither a graph's pack nor a folder with {}", path.string(),
                       kGraphsFile),
           "use `plangate run` for a language model, or `plangate experiment create` to extract a "
           "graph");
  std::shared_ptr<const Container> container;
  Model model = load_graph_pack(path, &container);
  ThreadPool pool(1);
  container->verify(pool);
  return model;
}

}  // namespace

bool is_graph(const Path& path) {
  if (is_folder(path)) return is_present(path / kGraphsFile) || is_graph_pack(path);
  if (!std::filesystem::is_regular_file(path)) return false;
  if (path.extension() == ".pt2" || path.extension() == ".onnx") return true;
  const MappedFile file(path);
  return is_zip(file.bytes()) &&
         text_of(file.bytes())
                 .substr(file.bytes().size() - std::min<std::size_t>(file.bytes().size(), 1 << 16))
                 .find("/archive_format") != std::string_view::npos;
}

std::vector<std::string> names_for_input(const std::string& component, const std::string& input,
                                         bool is_first) {
  return {fmt::format("{}.{}", component, input), input, is_first ? "input" : input};
}

Sizes sizes_of(const Model& model) {
  Sizes sizes;
  for (const Component& component : model.components) {
    for (const Port& port : component.inputs)
      sizes.given[names_for_input(component.name, port.name, false).front()] =
          component.shape(port);
  }
  return sizes;
}

Model open_graph(const Path& path, const Sizes& sizes) {
  std::set<std::string> open_axes;
  Model model = read_model(path, sizes, open_axes);
  for (const auto& [axis, size] : sizes.axes) {
    if (!open_axes.contains(axis))
      refuse(Reason::kUsage, fmt::format("{} has no open axis called {}", path.string(), axis),
             open_axes.empty() ? "leave --shape out" : "give one of " + join(open_axes));
  }
  return model;
}

void Obstacles::refuse_if_any(std::string_view origin) const {
  constexpr std::size_t kShapesShown = 8;
  std::vector<std::string> problems;
  if (!operators.empty())
    problems.push_back("operators that are not supported: " + join(operators));
  if (!dynamic_shapes.empty()) {
    std::vector<std::string> shown(dynamic_shapes.begin(), dynamic_shapes.end());
    shown.resize(std::min(shown.size(), kShapesShown));
    problems.push_back("dynamic shapes: " + join(shown) +
                       (shown.size() < dynamic_shapes.size()
                            ? fmt::format(" and {} more", dynamic_shapes.size() - shown.size())
                            : ""));
  }
  if (problems.empty()) return;
  refuse(operators.empty() ? Reason::kShapeDynamic : Reason::kOperatorUnsupported,
         fmt::format("{} has {}", origin, join(problems, "; and ")),
         operators.empty() && !axes.empty()
             ? fmt::format("give --shape {}=N, or the sizes as `axes` in a graphs.json",
                           join(axes, "=N,"))
             : "export it with static shapes, and only the operators that docs/graphs.md lists");
}

std::size_t element_size(std::string_view type, std::string_view origin) {
  return type_named(type, origin).size;
}

std::vector<float> to_floats(std::string_view type, Bytes bytes, std::string_view origin) {
  const ElementType& element = type_named(type, origin);
  std::vector<float> values(bytes.size() / element.size);
  if (type == "F32" && !values.empty()) {
    std::memcpy(values.data(), bytes.data(), values.size() * sizeof(float));
    return values;
  }
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = element.read(&bytes[i * element.size]);
  return values;
}

}  // namespace plangate::graph
