// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/export/onnx_export.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "engine/container/tiles.h"
#include "engine/graph/export/onnx_ops.h"
#include "engine/graph/host_ops.h"

namespace plangate::graph {
namespace {

const Ints kToNchw{0, 3, 1, 2};
const Ints kToNhwc{0, 2, 3, 1};

Shape nchw_of(const Shape& nhwc) { return {nhwc[0], nhwc[3], nhwc[1], nhwc[2]}; }

std::optional<Grid> input_grid(const Value& weights) {
  if (!weights.is_quantised() || !weights.stored->info.input.is_static()) return std::nullopt;
  const InputFormat& format = weights.stored->info.input;
  return Grid{{format.scale, format.zero_point}, format.planes() == 2};
}

// A value's scale does not say how wide its codes are, but its readers or its size do.
std::vector<std::optional<Grid>> grids_of(const Component& component) {
  std::vector<std::optional<Grid>> grids(component.values.size());
  std::size_t narrow = 0;
  std::size_t wide = 0;
  for (const Node& node : component.nodes) {
    const auto grid =
        node.op == Op::kMatrix ? input_grid(component.values[node.inputs[1]]) : std::nullopt;
    if (grid) ++(grid->wide ? wide : narrow);
    if (grid && component.values[node.inputs[0]].quant == grid->quant) grids[node.inputs[0]] = grid;
  }
  for (const auto* edges : {&component.input_edges, &component.output_edges}) {
    for (const Port& edge : *edges) {
      if (edge.buffer == BufferType::kInt8)
        grids[edge.value] = {component.values[edge.value].quant.value()};
    }
  }
  for (std::size_t id = 0; id < grids.size(); ++id) {
    const std::optional<Quant>& quant = component.values[id].quant;
    if (quant && !grids[id] && (narrow == 0 || wide == 0))
      grids[id] = {*quant, wide != 0 && quant->zero_point == 0};
  }
  return grids;
}

// A quantised matrix, as [rows][cols] and [rows][groups].
struct MatrixCodes {
  explicit MatrixCodes(const StoredTensor& stored) {
    const Layout layout = stored.info.layout();
    CodeRow row;
    std::vector<std::vector<std::uint16_t>> all;
    for (std::size_t n = 0; n < layout.rows; ++n) {
      get_codes(stored.view(), n, row);
      codes.insert(codes.end(), row.codes.data(), row.codes.data() + layout.cols);
      all.push_back(row.scales);
    }
    by_row = std::ranges::all_of(all, [](const auto& own) {
      return std::ranges::count(own, own.front()) == std::ssize(own);
    });
    for (const std::vector<std::uint16_t>& own : all) {
      for (const std::uint16_t bits : std::span(own).first(by_row ? 1 : own.size()))
        scales.push_back(scale_value(bits, layout.format.scale));
    }
    // A runtime divides by a row's scale, so a row of zeros takes the greatest of the others'.
    const float greatest = std::max(std::ranges::max(scales), 0x1p-20F);
    for (std::size_t n = 0; by_row && n < scales.size(); ++n) {
      if (scales[n] != 0) continue;
      scales[n] = greatest;
      std::fill_n(&codes[n * layout.cols], layout.cols, 0);
    }
  }

  std::vector<std::int8_t> codes;
  std::vector<float> scales;
  bool by_row = false;  // One scale for each.
};

class Exporter {
 public:
  explicit Exporter(const Component& component)
      : component_(component),
        grids_(grids_of(component)),
        w_(component.name),
        wires_(grids_.size()) {}

  OnnxExport run() {
    std::set<std::string> taken;
    for (const Port& port : component_.inputs) {
      const Value& value = component_.values[port.value];
      w_.at(value.name);
      w_.declare(OnnxWriter::Use::kInput, port.name, value.integer ? "I64" : "F32", value.shape);
      settle(port.value, value.integer ? w_.cast(port.name, "F32") : port.name, false);
      taken.insert(port.name);
    }
    for (const Node& node : component_.nodes) write(node);
    std::vector<std::string> outputs;
    for (const Port& port : component_.outputs) {
      std::string name = port.name;
      while (!taken.insert(name).second) name += "_";
      w_.at(name);
      outputs.push_back(w_.node("Identity", {floats(port.value, port.nhwc)}, {}, name));
      w_.declare(OnnxWriter::Use::kOutput, name, "F32", component_.shape(port));
    }
    return {w_.bytes(), wires_, outputs};
  }

 private:
  // The codes, and the floats that they stand for.
  std::pair<std::string, std::string> rounded(const std::string& x, const Grid& grid) {
    const auto zero = static_cast<std::int16_t>(grid.quant.zero_point);
    const std::string scale =
        w_.constant("scale", "F32", {}, bytes_of(std::span(&grid.quant.scale, 1)));
    const std::string point = w_.constant("zero_point", grid.wide ? "I16" : "I8", {},
                                          bytes_of(std::span(&zero, 1)).first(grid.wide ? 2 : 1));
    std::string codes = w_.node("QuantizeLinear", {x, scale, point});
    return {codes, w_.node("DequantizeLinear", {codes, scale, point})};
  }

  void settle(std::size_t id, const std::string& tensor, bool nchw) {
    const std::optional<Grid>& grid = grids_[id];
    const auto [codes, real] = grid ? rounded(tensor, *grid) : std::pair{tensor, tensor};
    wires_[id] = {codes, grid, nchw};
    floats_[{id, nchw}] = real;
    w_.declare(OnnxWriter::Use::kInner, codes,
               !grid        ? "F32"
               : grid->wide ? "I16"
                            : "I8",
               nchw ? nchw_of(component_.shape(id)) : component_.shape(id));
  }

  std::string floats(std::size_t id, bool nchw = false) {
    const Value& value = component_.values[id];
    if (value.is_constant() && !floats_.contains({id, false}))
      floats_[{id, false}] = w_.constant(value.name, "F32", value.shape, bytes_of(*data_of(value)));
    if (!floats_.contains({id, nchw})) {
      const std::string turned =
          w_.node("Transpose", {floats_.at({id, !nchw})}, {{"perm", nchw ? kToNchw : kToNhwc}});
      const std::optional<Grid>& grid = wires_[id].grid;
      floats_[{id, nchw}] = grid ? rounded(turned, *grid).second : turned;
    }
    return floats_.at({id, nchw});
  }

  // ONNX's windows are NCHW, and values stay so for as long as their ops allow.
  void write(const Node& node) {
    w_.at(component_.values[node.output].name);
    const std::size_t first = node.inputs.front();
    if (node.op == Op::kMatrix) return settle(node.output, matrix(node), node.window.has_value());
    const Ints order = permutation_of(component_, node);
    if (order == kToNhwc || (order == kToNchw && wires_[first].nchw)) {
      const std::string same = floats(first, order == kToNchw);
      return settle(node.output, w_.node("Identity", {same}), order == kToNhwc);
    }
    const bool by_element = node.op == Op::kUnary || node.op == Op::kBinary;
    const bool nchw =
        node.op == Op::kPool ||
        (by_element && wires_[first].nchw && std::ranges::all_of(node.inputs, [&](std::size_t id) {
           return wires_[id].nchw || component_.shape(id).empty();
         }));
    const auto in = collect(node.inputs, [&](std::size_t id) {
      return floats(id, nchw && !component_.shape(id).empty());
    });
    settle(node.output, write_host_op(w_, component_, node, in), nchw);
  }

  std::string matrix(const Node& node) {
    const Value& weights = component_.values[node.inputs[1]];
    const bool convolves = node.window.has_value();
    std::string x = floats(node.inputs[0], convolves);
    const std::optional<Grid> grid = input_grid(weights);
    if (grid && grid != wires_[node.inputs[0]].grid) x = rounded(x, *grid).second;
    std::optional<MatrixCodes> codes;
    if (weights.is_quantised()) codes.emplace(*weights.stored);
    const bool flat = component_.shape(node.inputs[0]).size() == 2;
    const std::string w = codes && codes->by_row ? weights_by_row(node, *codes, flat)
                                                 : other_weights(node, codes, flat);
    const std::string bias = grid && !grid->wide && codes && codes->by_row
                                 ? integer_bias(node, *codes, grid->quant.scale)
                                 : floats(node.inputs[2]);
    std::string y = convolves ? w_.node("Conv", {x, w, bias}, window_attributes(*node.window))
                    : flat    ? w_.node("Gemm", {x, w, bias}, {{"transB", std::int64_t{1}}})
                              : w_.node("Add", {w_.node("MatMul", {x, w}), bias});
    if (node.inputs.size() > 3) y = w_.node("Add", {y, floats(node.inputs[3], convolves)});
    return write_unary(w_, node.fn, y);
  }

  [[nodiscard]] Shape taps_of(const Node& node) const {
    const Window& window = node.window.value();
    return {component_.shape(node.output).back(), window.kernel[0], window.kernel[1],
            component_.shape(node.inputs[0]).back()};
  }

  // The codes are stored as the operator reads them, since runtimes fuse only that.
  std::string weights_by_row(const Node& node, const MatrixCodes& given, bool flat) {
    Shape shape = component_.shape(node.inputs[1]);
    std::vector<std::int8_t> codes = given.codes;
    if (node.window) {
      const Shape taps = taps_of(node);
      transpose_each<std::int8_t>(given.codes, taps[1] * taps[2], taps[3], codes.data());
      shape = nchw_of(taps);
    } else if (!flat) {
      transpose_each<std::int8_t>(given.codes, shape[0], shape[1], codes.data());
      std::swap(shape[0], shape[1]);
    }
    const Shape rows{given.scales.size()};
    return w_.node("DequantizeLinear",
                   {w_.constant("weights", "I8", shape, bytes_of(codes)),
                    w_.constant("weight_scales", "F32", rows, bytes_of(given.scales)),
                    w_.constant("weight_zero_points", "I8", rows,
                                bytes_of(std::vector<std::int8_t>(rows[0])))},
                   {{"axis", std::int64_t{node.window || flat ? 0 : 1}}});
  }

  std::string other_weights(const Node& node, const std::optional<MatrixCodes>& given, bool flat) {
    const Value& weights = component_.values[node.inputs[1]];
    const Shape& shape = weights.shape;
    std::string w =
        !given
            ? floats(node.inputs[1])
            : w_.node(
                  "DequantizeLinear",
                  {w_.constant("weights", "I8", shape, bytes_of(given->codes)),
                   w_.constant("weight_scales", "F32", {shape[0], given->scales.size() / shape[0]},
                               bytes_of(given->scales))},
                  {{"axis", std::int64_t{1}},
                   {"block_size", static_cast<std::int64_t>(weights.stored->info.format.group)}});
    if (!node.window) return flat ? w : w_.node("Transpose", {w});
    const Shape taps = taps_of(node);
    return w_.node("Transpose", {w_.node("Reshape", {w, w_.integers({taps.begin(), taps.end()})})},
                   {{"perm", kToNchw}});
  }

  // In steps of the sums. A bias too large for that stays a float.
  std::string integer_bias(const Node& node, const MatrixCodes& codes, float input_scale) {
    const Data bias = component_.values[node.inputs[2]].data;
    const std::vector<float> scales =
        collect(codes.scales, [&](float scale) { return scale * input_scale; });
    std::vector<std::int32_t> steps;
    for (std::size_t n = 0; n < scales.size(); ++n) {
      const double count = bias ? std::nearbyint(static_cast<double>((*bias)[n]) / scales[n]) : NAN;
      if (!(std::abs(count) < 0x1p30)) return floats(node.inputs[2]);
      steps.push_back(static_cast<std::int32_t>(count));
    }
    const Shape rows{steps.size()};
    return w_.node("DequantizeLinear",
                   {w_.constant("bias", "I32", rows, bytes_of(steps)),
                    w_.constant("bias_scales", "F32", rows, bytes_of(scales)),
                    w_.constant("bias_zero_points", "I32", rows,
                                bytes_of(std::vector<std::int32_t>(rows[0])))},
                   {{"axis", std::int64_t{0}}});
  }

  const Component& component_;
  std::vector<std::optional<Grid>> grids_;
  OnnxWriter w_;
  std::vector<Wire> wires_;
  std::map<std::pair<std::size_t, bool>, std::string> floats_;  // By value, and whether NCHW.
};

}  // namespace

OnnxExport export_onnx(const Component& component) { return Exporter(component).run(); }

}  // namespace plangate::graph
