// SPDX-License-Identifier: Apache-2.0
// Bad experiments.
#include <string>
#include <vector>

#include "experiments/folder.h"
#include "gates/refusals/workshop.h"

namespace plangate::gates {

std::vector<Provocation> experiment_provocations(Workshop& w) {
  using namespace experiments;
  const auto read = [&w](const std::string& body) {
    static_cast<void>(read_settings(w.file("version: 1.0\nsteps:\n- graph_quantize: " + body),
                                    {.target = "idle", .schemes = {Scheme::kW8A8}}));
  };
  return {
      {Reason::kExperimentInvalid, [=] { read("{scheme: W8-A8, sceme: W8-A8}"); }},
      {Reason::kSchemeUnsupported, [=] { read("{scheme: W4-A8_dynamic}"); }},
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
