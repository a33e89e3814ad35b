// SPDX-License-Identifier: Apache-2.0
#include "bench/model_plan.h"

#include "fixtures/models.h"

namespace plangate::bench {

Plan plan_of(const ModelOptions& options, const Services& services) {
  if (!is_fixture(options.model) || options.plan_file) {
    ThreadPool pool(options.threads);
    return open_model(options, services, pool).pack.plan;
  }
  Plan plan = fixtures::plan_without_packing(source_of(options.model, {}, services).open(),
                                             options.recipe());
  options.adjust(plan);
  return plan;
}

}  // namespace plangate::bench
