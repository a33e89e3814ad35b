// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>

#include "gates/audit/question.h"

namespace plangate::gates::audit {

// A smaller case that still fails, found within `seconds`. Terms and keys keep their places.
[[nodiscard]] Question shrink_case(const Spec& spec, Question failing,
                                   const std::function<bool(const Question&)>& fails,
                                   double seconds);

}  // namespace plangate::gates::audit
