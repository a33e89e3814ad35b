// SPDX-License-Identifier: Apache-2.0
// Bad experiments and graphs.
#include <string>
#include <vector>

#include "engine/graph/import/builder.h"
#include "engine/graph/import/open.h"
#include "engine/graph/inference.h"
#include "engine/graph/session/image.h"
#include "gates/experiments/folder.h"
#include "gates/experiments/graph/extract.h"
#include "gates/refusals/workshop.h"

namespace plangate::gates {

namespace {

// A protobuf field of under 128 bytes.
std::string field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number << 3 | 2), static_cast<char>(bytes.size())} + bytes;
}

// y = op(x), at opset 13, where x has that one dimension.
std::string onnx_model(const std::string& op, const std::string& dimension) {
  const std::string type = field(2, field(1, "\x08\x01" + field(2, field(1, dimension))));
  return field(8, "\x10\x0d") +
         field(7, field(1, field(1, "x") + field(2, "y") + field(4, op)) +
                      field(11, field(1, "x") + type) + field(12, field(1, "y")));
}

}  // namespace

std::vector<Provocation> experiment_provocations(Workshop& w) {
  using namespace experiments;
  const auto read = [&w](const std::string& body) {
    static_cast<void>(read_settings(w.file("version: 1.0\nsteps:\n- graph_quantize: " + body),
                                    {.target = "idle", .schemes = {Scheme::kW8A8}}));
  };
  return {
      {Reason::kExperimentInvalid, [=] { read("{scheme: W8-A8, sceme: W8-A8}"); }},
      {Reason::kSchemeUnsupported, [=] { read("{scheme: W4-A8_dynamic}"); }},
      {Reason::kGraphInvalid,
       [] {
         graph::Builder builder("main", "a graph");
         static_cast<void>(
             builder.matmul(builder.input("a", {2, 3}, false), builder.input("b", {4, 5}, false)));
       }},
      {Reason::kOperatorUnsupported,
       [&w] { static_cast<void>(graph::open_graph(w.file(onnx_model("Acos", "\x08\x01")))); }},
      {Reason::kShapeDynamic,
       [&w] {
         static_cast<void>(graph::open_graph(w.file(onnx_model("Relu", field(2, "batch")))));
       }},
      {Reason::kQuantParamsMissing,
       [&w] {
         static_cast<void>(
             graph::open_graph(w.file(onnx_model("Relu", "\x08\x01"))).component("").quant_of("x"));
       }},
      {Reason::kInferenceInvalid,
       [&w] {
         static_cast<void>(graph::read_inference(
             w.file("inference: {handle_all: true, handle_transpose: true}"), Json::object(), {}));
       }},
      {Reason::kInputInvalid,
       [&w] {
         static_cast<void>(graph::image_input(w.file("\x89PNG, and no more"),
                                              {.preprocessing = {{.mean = {0}, .deviation = {1}}}},
                                              {1, 1, 8, 8}));
       }},
      {Reason::kExtractionFailed, [&w] { run_extraction("/bin/false", {w.fresh()}); }},
      {Reason::kExperimentBusy,
       [&w] {
         const Path folder = w.fresh();
         make_folders(folder);
         const Descriptor first = lock_experiment(folder);
         const Descriptor second = lock_experiment(folder);
       }},
  };
}

}  // namespace plangate::gates
