// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/session/session.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <string_view>

#include "engine/contract/contract.h"
#include "engine/graph/import/open.h"

namespace plangate::graph {
namespace {

std::size_t bytes_in(BufferType type) {
  return type == BufferType::kFloat32 ? 4 : type == BufferType::kBf16 ? 2 : 1;
}

// NaN becomes the zero point.
std::int8_t code_of(float value, float inverse, int zero_point) {
  const float scaled = value * inverse;
  const float limited = std::isnan(scaled) ? 0 : std::min(std::max(scaled, -512.0F), 512.0F);
  return static_cast<std::int8_t>(std::clamp(
      static_cast<int>((limited + contract::kRoundingBias) - contract::kRoundingBias) + zero_point,
      -128, 127));
}

std::uint16_t bf16_of(float value) { return std::isnan(value) ? 0x7fc0 : to_bf16(value); }

void check_sizes(std::span<const Floats> given, const Component& component,
                 std::span<const Port> ports) {
  if (given.size() != ports.size())
    refuse(Reason::kInputInvalid,
           fmt::format("{} takes {} tensors here, and was given {}", component.name, ports.size(),
                       given.size()),
           "`plangate plan` lists them");
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (given[i].size() != elements(component.shape(ports[i])))
      refuse(Reason::kInputInvalid,
             fmt::format("{} is {}, and was given {} values", ports[i].name,
                         show(component.shape(ports[i])), given[i].size()),
             "shapes are static: give that many");
  }
}

void put(Executor& executor, const Component& component, std::span<const Port> ports,
         std::span<const Floats> given) {
  check_sizes(given, component, ports);
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const Shape& shape = component.shape(ports[i].value);
    float* slot = executor.slot(ports[i].value).data();
    ports[i].nhwc ? transpose_each(given[i], shape[3], shape[1] * shape[2], slot)
                  : static_cast<void>(std::ranges::copy(given[i], slot));
  }
}

Tensors take(const Executor& executor, const Component& component, std::span<const Port> ports) {
  Tensors tensors;
  for (const Port& port : ports) {
    const Floats values = executor.read(port.value);
    const Shape& shape = component.shape(port.value);
    std::vector<float>& own = tensors.emplace_back(values.begin(), values.end());
    if (port.nhwc) transpose_each(values, shape[1] * shape[2], shape[3], own.data());
  }
  return tensors;
}

}  // namespace

// A graph of the user's, in place of a compiled preamble or postamble.
struct Session::Extra {
  Extra(const Path& path, Target& target, std::size_t threads)
      : model(open_graph(path)),
        component(model.component("")),
        pool(threads),
        executor(component, target, pool, model.max_rows) {}

  void require_fit(const Path& path, std::span<const Port> own, const Component& other,
                   std::span<const Port> edges) const {
    const auto shapes = [](const Component& of, std::span<const Port> ports) {
      return join(collect(ports, [&](const Port& port) { return show(of.shape(port)); }), " and ");
    };
    if (shapes(component, own) != shapes(other, edges))
      refuse(Reason::kInferenceInvalid,
             fmt::format("{} has {} where the edges are {}", path.string(), shapes(component, own),
                         shapes(other, edges)),
             "export it for those shapes, in that order");
  }

  Tensors run(std::span<const Floats> inputs) {
    put(executor, component, component.inputs, inputs);
    for (const Part part : all_of_enum<Part>()) executor.run(part);
    return take(executor, component, component.outputs);
  }

  Model model;
  const Component& component;
  ThreadPool pool;
  Executor executor;
};

Session::Session(const Component& component, const Inference& settings, Target& target,
                 ThreadPool& pool, std::size_t max_rows)
    : component_(component),
      settings_(settings),
      executor_(component, target, pool, max_rows),
      raw_(component.output_edges.size()),
      floats_(raw_.size()),
      transposed_(raw_.size()) {
  if (!settings.preamble_graph.empty()) {
    preamble_ = std::make_unique<Extra>(settings.preamble_graph, target, pool.size());
    preamble_->require_fit(settings.preamble_graph, preamble_->component.outputs, component,
                           component.input_edges);
  }
  if (!settings.postamble_graph.empty()) {
    postamble_ =
        std::make_unique<Extra>(settings.postamble_graph, target, settings.postamble_threads);
    postamble_->require_fit(settings.postamble_graph, postamble_->component.inputs, component,
                            component.output_edges);
  }
  take_overrides();
}

Session::~Session() = default;

void Session::take_overrides() {
  const auto take_all = [&](std::string_view key, std::span<const Port> edges,
                            std::span<const double> scales) {
    if (scales.size() != edges.size())
      refuse(Reason::kInferenceInvalid,
             fmt::format("{} gives {} scales, and {} has {} such edges", key, scales.size(),
                         component_.name, edges.size()),
             "give one for each, in the plan's order");
    for (std::size_t i = 0; i < edges.size(); ++i) {
      if (edges[i].buffer != BufferType::kInt8)
        refuse(Reason::kQuantParamsMissing,
               fmt::format("{} is for an int8 edge, and {} is {}", key, edges[i].name,
                           name_of(edges[i].buffer)),
               "leave it out, or quantise the graph");
      overrides_.push_back(
          Json::object({{"key", key},
                        {"tensor", edges[i].name},
                        {"embedded", component_.values[edges[i].value].quant.value().scale},
                        {"used", static_cast<float>(scales[i])}}));
    }
  };
  if (settings_.input_factor)
    take_all("quant-scale-factor", component_.input_edges, std::array{1 / *settings_.input_factor});
  if (!settings_.output_scales.empty())
    take_all("quant-scale-factors", component_.output_edges, settings_.output_scales);
}

std::vector<std::pair<std::string, Shape>> Session::inputs() const {
  const Component& first = settings_.preamble && preamble_ ? preamble_->component : component_;
  std::vector<std::pair<std::string, Shape>> all;
  for (const Port& port : settings_.preamble ? first.inputs : first.input_edges)
    all.emplace_back(port.name, first.shape(port));
  return all;
}

Tensors Session::preamble(std::span<const Floats> inputs) {
  if (preamble_) return preamble_->run(inputs);
  put(executor_, component_, component_.inputs, inputs);
  executor_.run(Part::kPreamble);
  return take(executor_, component_, component_.input_edges);
}

Tensors Session::postamble(std::span<const Floats> edges) {
  if (postamble_) return postamble_->run(edges);
  put(executor_, component_, component_.output_edges, edges);
  executor_.run(Part::kPostamble);
  return take(executor_, component_, component_.outputs);
}

// The body reads the buffer with the embedded scale, whichever one filled it.
void Session::enter(std::size_t edge) {
  const Port& port = component_.input_edges[edge];
  const std::span<float> values = executor_.slot(port.value);
  if (port.buffer == BufferType::kBf16) {
    for (float& value : values) value = from_bf16(bf16_of(value));
  } else if (port.buffer == BufferType::kInt8) {
    const Quant quant = component_.values[port.value].quant.value();
    const float inverse =
        settings_.input_factor ? static_cast<float>(*settings_.input_factor) : 1 / quant.scale;
    const HostOps& host = executor_.host();
    host.in_runs(values.size(), 1, [&](std::size_t first, std::size_t end) {
      const std::span<float> own = values.subspan(first, end - first);
      std::vector<std::int8_t> codes(own.size());
      if (std::isfinite(host.kernels.largest_magnitude(own.data(), own.size()))) {
        host.kernels.to_planes({own.data(), own.size(), inverse, quant.zero_point, codes.data()});
      } else {
        for (std::size_t i = 0; i < own.size(); ++i)
          codes[i] = code_of(own[i], inverse, quant.zero_point);
      }
      for (std::size_t i = 0; i < own.size(); ++i)
        own[i] = static_cast<float>(codes[i] - quant.zero_point) * quant.scale;
    });
  }
}

Delivered Session::leave(std::size_t edge) {
  const Port& port = component_.output_edges[edge];
  const Floats values = executor_.read(port.value);
  Delivered out{port.name, port.buffer, component_.shape(port.value)};
  if (out.shape.empty()) out.shape = {1};
  out.channel_axis = out.shape.size() - 1;
  out.channels = std::exchange(out.shape.back(), round_up(out.shape.back(), kPanelRows));
  out.nhwc = port.nhwc;
  const Quant quant = component_.values[port.value].quant.value_or(Quant());
  if (port.buffer == BufferType::kInt8)
    out.quant = {settings_.output_scales.empty()
                     ? quant.scale
                     : static_cast<float>(settings_.output_scales[edge]),
                 quant.zero_point};
  const std::size_t size = bytes_in(port.buffer);
  raw_[edge].resize(elements(out.shape) * size,
                    out.quant ? static_cast<std::uint8_t>(quant.zero_point) : 0);
  const float inverse = 1 / quant.scale;
  for (std::size_t row = 0; row < values.size() / out.channels; ++row) {
    const float* from = &values[row * out.channels];
    std::uint8_t* to = &raw_[edge][row * out.shape.back() * size];
    if (port.buffer == BufferType::kFloat32) std::memcpy(to, from, out.channels * size);
    for (std::size_t c = 0; port.buffer == BufferType::kBf16 && c < out.channels; ++c)
      store(to + 2 * c, bf16_of(from[c]));
    for (std::size_t c = 0; port.buffer == BufferType::kInt8 && c < out.channels; ++c)
      store(to + c, code_of(from[c], inverse, quant.zero_point));
  }
  out.bytes = raw_[edge];
  return out;
}

Delivered Session::dequantized(std::size_t edge, const Delivered& raw) {
  const Quant quant = raw.quant.value_or(Quant());
  const auto formula = [quant](std::uint8_t byte) {
    return static_cast<float>(static_cast<std::int8_t>(byte) - quant.zero_point) * quant.scale;
  };
  std::array<float, 256> table{};
  for (std::size_t byte = 0; byte < table.size(); ++byte)
    table[byte] = formula(static_cast<std::uint8_t>(byte));
  Delivered out{raw.name,         BufferType::kFloat32, raw.shape,
                raw.channel_axis, raw.channels,         raw.nhwc};
  out.shape.back() = raw.channels;
  floats_[edge].resize(elements(out.shape));
  const std::size_t size = bytes_in(raw.type);
  for (std::size_t row = 0; row < floats_[edge].size() / raw.channels; ++row) {
    const std::uint8_t* from = &raw.bytes[row * raw.shape.back() * size];
    float* to = &floats_[edge][row * raw.channels];
    for (std::size_t c = 0; c < raw.channels; ++c, from += size)
      to[c] = size == 4             ? load<float>(from)
              : size == 2           ? from_bf16(load<std::uint16_t>(from))
              : settings_.use_table ? table[*from]
                                    : formula(*from);
  }
  out.bytes = bytes_of(floats_[edge]);
  return out;
}

Delivered Session::transposed(std::size_t edge, const Delivered& given) {
  const Shape& shape = given.shape;
  transposed_[edge].resize(given.bytes.size());
  const auto move = [&]<class T>(T /*element*/) {
    transpose_each(std::span(reinterpret_cast<const T*>(given.bytes.data()), elements(shape)),
                   shape[1] * shape[2], shape[3], reinterpret_cast<T*>(transposed_[edge].data()));
  };
  given.type == BufferType::kFloat32 ? move(0.0F)
  : given.type == BufferType::kBf16  ? move(std::uint16_t{})
                                     : move(std::uint8_t{});
  return {given.name,  given.type,       {shape[0], shape[3], shape[1], shape[2]},
          1,           given.channels,   false,
          given.quant, transposed_[edge]};
}

std::vector<Delivered> Session::run(std::span<const Floats> inputs) {
  const bool compiled = settings_.preamble && !preamble_;
  if (compiled) put(executor_, component_, component_.inputs, inputs);
  // The preamble also works out whatever follows from constants alone.
  executor_.run(Part::kPreamble);
  if (!compiled) {
    const Tensors made = settings_.preamble ? preamble(inputs) : Tensors();
    put(executor_, component_, component_.input_edges,
        settings_.preamble ? spans_of(made) : std::vector(inputs.begin(), inputs.end()));
  }
  for (std::size_t edge = 0; edge < component_.input_edges.size(); ++edge) enter(edge);
  executor_.run(Part::kBody);

  std::vector<Delivered> outputs;
  std::vector<Floats> edges;
  for (std::size_t edge = 0; edge < raw_.size(); ++edge) {
    Delivered tensor = leave(edge);
    if (settings_.dequantize) tensor = dequantized(edge, tensor);
    if (settings_.transpose && tensor.nhwc) tensor = transposed(edge, tensor);
    if (settings_.postamble) edges.push_back(floats_in(tensor));
    outputs.push_back(std::move(tensor));
  }
  if (!settings_.postamble) return outputs;
  results_ = postamble(edges);
  outputs.clear();
  const Component& last = postamble_ ? postamble_->component : component_;
  for (std::size_t i = 0; i < results_.size(); ++i) {
    const Shape shape = last.shape(last.outputs[i]);
    const std::size_t axis = last.outputs[i].nhwc ? 1 : std::max<std::size_t>(shape.size(), 1) - 1;
    outputs.push_back({last.outputs[i].name,
                       BufferType::kFloat32,
                       shape,
                       axis,
                       shape.empty() ? 1 : shape[axis],
                       false,
                       {},
                       bytes_of(results_[i])});
  }
  return outputs;
}

std::vector<Floats> spans_of(const Tensors& tensors) { return {tensors.begin(), tensors.end()}; }

Tensors copy_of(std::span<const Delivered> outputs) {
  Tensors copies;
  for (const Delivered& tensor : outputs)
    copies.emplace_back(floats_in(tensor).begin(), floats_in(tensor).end());
  return copies;
}

Floats floats_in(const Delivered& tensor) {
  return {reinterpret_cast<const float*>(tensor.bytes.data()), tensor.bytes.size() / sizeof(float)};
}

}  // namespace plangate::graph
