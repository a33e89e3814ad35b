// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/export/vendors.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "engine/base/arguments.h"
#include "engine/base/process.h"
#include "engine/graph/export/onnx_ops.h"

namespace plangate::graph {
namespace {

bool has_integer_form(const Component& component, const Node& node) {
  const bool plain = node.fn == Fn::kIdentity || node.fn == Fn::kRelu;
  switch (node.op) {
    case Op::kMatrix:
      return plain && (node.window || component.shape(node.output).size() == 2);
    case Op::kUnary:
      return plain;
    case Op::kBinary:
      return node.fn == Fn::kAdd && std::ranges::all_of(node.inputs, [&](std::size_t id) {
               return !component.values[id].is_constant() &&
                      component.shape(id) == component.shape(node.output);
             });
    case Op::kView:
      return !permutation_of(component, node).empty();
    default:
      return node.op == Op::kReshape || node.op == Op::kPool;
  }
}

}  // namespace

void require_operators(const Component& component, Runtime runtime) {
  if (runtime != Runtime::kTosa && runtime != Runtime::kXnnpack) return;
  std::set<std::string> lacking;
  for (const Node& node : component.nodes) {
    if (!has_integer_form(component, node))
      lacking.insert(node.fn == Fn::kIdentity
                         ? std::string(name_of(node.op))
                         : fmt::format("{} {}", name_of(node.op), name_of(node.fn)));
  }
  if (!lacking.empty())
    refuse(Reason::kOperatorUnsupported,
           fmt::format("{} has ops that the export for {} lacks: {}", component.name,
                       name_of(runtime), join(lacking)),
           "docs/deploying.md lists its ops; export the model without the others, or use "
           "onnxruntime or openvino");
}

// Each line that the tool writes is JSON, and the last says how far it came.
Json run_vendor_tool(const std::vector<std::string>& arguments, double timeout) {
  std::vector<std::string> command{environment("PLANGATE_PYTHON").value_or("python3"), "-B",
                                   beside_this_program("plangate_vendors")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  Process process(command);
  std::string said;
  std::optional<std::size_t> count;
  for (std::array<std::uint8_t, 4096> piece{};
       (count = process.read_some(piece, timeout)).value_or(0) != 0;)
    said += text_of(Bytes(piece).first(count.value_or(0)));
  const std::string ending = process.stop(count ? timeout : 0);
  const std::vector<std::string> lines = split_list(said.substr(0, said.rfind('\n')), '\n');
  const JsonOrigin origin{"the vendors' tool", Reason::kTargetFailed, "install plangate again"};
  const Json json = lines.empty() ? Json::object() : Json::parse(lines.back(), origin.file);
  const Field last(json, origin);
  if (const auto result = last.find("result")) return result->json();
  if (const auto reason = last.find("refusal")) {
    const std::string& name = reason->string();
    refuse(name == "missing"       ? Reason::kTargetUnavailable
           : name == "unsupported" ? Reason::kOperatorUnsupported
                                   : Reason::kTargetFailed,
           last.at("detail").string(), last.at("remedy").string());
  }
  const std::string work = last.string_or("doing", command.front());
  if (!count)
    refuse(Reason::kWorkerTimeout, fmt::format("{} gave no answer in {} s", work, timeout),
           "give a longer --timeout");
  refuse(Reason::kWorkerCrashed, work + " " + ending, "see what it wrote above");
}

}  // namespace plangate::graph
