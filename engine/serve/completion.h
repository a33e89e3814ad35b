// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>
#include <vector>

#include "engine/base/progress.h"
#include "engine/serve/client.h"
#include "engine/serve/job.h"
#include "engine/serve/metrics.h"
#include "engine/serve/request.h"

namespace plangate::serve {

// A job for each of the request's choices. Between them they answer the client, so they must all
// run on one thread. The offer and the metrics must outlive them.
[[nodiscard]] std::vector<Job> jobs_for(Request request, std::shared_ptr<Client> client,
                                        const Offer& offer, Metrics& metrics, Stopwatch arrival);

}  // namespace plangate::serve
