// SPDX-License-Identifier: Apache-2.0
// ONNX's own node tests, from Debian's libonnx-testdata.
#include "engine/graph/import/onnx.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <regex>
#include <set>
#include <string>
#include <vector>

#include "engine/graph/import/onnx_proto.h"
#include "engine/graph/import/open.h"
#include "engine/graph/session/session.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::graph {
namespace {

const Path kCases = "/usr/share/libonnx-testdata/data/node";

// The forms that docs/graphs.md says are refused.
const std::regex kRefusedForms(
    "pool_3d|argmax|training|_mask|convtranspose_3d|downsample_scales_.*_corners|STRING|identity_("
    "opt|sequence)|_zero$|zero_"
    "size|allowzero|out_of_bounds$|shape_start_1_end_neg");

template <class Proto>
Proto parse(const Path& path) {
  Proto proto;
  EXPECT_TRUE(proto.ParseFromString(read_file(path)));
  return proto;
}

std::vector<float> values_in(const onnx::TensorProto& tensor) {
  return to_floats(onnx_type_name(tensor.data_type()), bytes_of(tensor.raw_data()), "");
}

// The cases pass shapes and weights as inputs, so all but the first become initialisers.
void run_case(const Path& folder, onnx::ModelProto model) {
  onnx::GraphProto& graph = *model.mutable_graph();
  const std::string op = graph.node(0).op_type();
  const bool of_constants = op == "Range" || op == "ConstantOfShape" || op == "Sin" || op == "Cos";
  Tensors inputs;
  for (int i = 0; i < graph.input_size(); ++i) {
    auto tensor = parse<onnx::TensorProto>(folder / fmt::format("test_data_set_0/input_{}.pb", i));
    tensor.set_name(graph.input(i).name());
    i == 0 && !of_constants ? inputs.push_back(values_in(tensor))
                            : graph.add_initializer()->Swap(&tensor);
  }
  if (op == "LayerNormalization")
    graph.mutable_output()->DeleteSubrange(1, graph.output_size() - 1);
  std::set<std::string> open_axes;
  const Component component =
      read_onnx(bytes_of(model.SerializeAsString()), folder, "main", {}, open_axes);
  ThreadPool pool(1);
  const auto target = cpu::open_target(best_isa(), pool);
  Session session(component, {}, *target, pool, 128);
  const std::vector<Delivered> outputs = session.run(spans_of(inputs));
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto expected =
        parse<onnx::TensorProto>(folder / fmt::format("test_data_set_0/output_{}.pb", i));
    ASSERT_EQ(outputs[i].shape, Shape(expected.dims().begin(), expected.dims().end()));
    const Floats actual = floats_in(outputs[i]);
    for (std::size_t k = 0; const float wanted : values_in(expected)) {
      const float found = actual[k++];
      ASSERT_TRUE(found == wanted || (std::isnan(found) && std::isnan(wanted)) ||
                  std::abs(found - wanted) <= 1e-7 + 1e-3 * std::abs(wanted))
          << found << " for " << wanted;
    }
  }
}

TEST(Onnx, PassesItsNodeTestsForTheOperatorsThatAreClaimed) {
  if (!is_present(kCases)) GTEST_SKIP() << "libonnx-testdata is not installed";
  // These cases hold bfloat16 as uint16, and expect it cut short where ONNX now rounds.
  const std::regex narrow("BFLOAT16");
  std::set<std::string> passed;
  std::size_t count = 0;
  for (const Path& folder : list_folder(kCases)) {
    const std::string name = folder.filename();
    const auto model = parse<onnx::ModelProto>(folder / "model.onnx");
    if (model.graph().node_size() != 1 ||
        !onnx_operator_table().contains(model.graph().node(0).op_type()) ||
        std::regex_search(name, narrow))
      continue;
    SCOPED_TRACE(name);
    try {
      auto current = model;
      current.mutable_opset_import(0)->set_version(
          std::max<std::int64_t>(model.opset_import(0).version(), 7));
      run_case(folder, current);
      passed.insert(model.graph().node(0).op_type());
      ++count;
    } catch (const Refusal& refusal) {
      EXPECT_TRUE(std::regex_search(name, kRefusedForms)) << refusal.what();
    }
  }
  RecordProperty("cases", static_cast<int>(count));
  // Gelu is newer than these tests, and ONNX Runtime's own operators have none.
  for (const std::string& op : onnx_operators())
    EXPECT_TRUE(passed.contains(op) || op == "Gelu" || op.starts_with("com.microsoft.")) << op;
}

}  // namespace
}  // namespace plangate::graph
