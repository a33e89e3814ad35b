// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/services.h"

#include <span>
#include <string>
#include <vector>

#include "fixtures/models.h"
#include "oracle/exact/graph.h"
#include "oracle/exact/oracle.h"
#include "targets/registry/registry.h"

namespace plangate {

const Services& all_services() {
  static const Services services{
      .fixture = fixtures::model_ref,
      .oracle = oracle::open,
      .graph_oracle = [](const graph::Component& component,
                         std::span<const std::vector<float>> inputs,
                         ThreadPool& pool) { return oracle::run_graph(component, inputs, pool); },
      .target =
          [](const std::string& spec, const TargetOptions& options) {
            return target_named(spec, options, Hosting::kInProcess);
          },
      .target_names = target_names(),
  };
  return services;
}

}  // namespace plangate
