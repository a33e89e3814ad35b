// SPDX-License-Identifier: Apache-2.0
// The model in float64 on libtorch, from the source's own weights. It shares the readers with the
// engine, and none of its arithmetic.
#pragma once

#include <vector>

#include "engine/import/source.h"

namespace plangate::oracle {

// For all sequences' tokens, end to end.
struct FloatResults {
  std::vector<float> logits;   // [tokens][vocabulary]
  std::vector<float> streams;  // [layers][tokens][hidden]: what each layer hands to the next.
};

// Goes a layer at a time, and holds a few megabytes of one matrix at once. Requires sequences that
// are not empty, of ids within the vocabulary.
[[nodiscard]] FloatResults run_in_torch(const Source& source,
                                        const std::vector<std::vector<Token>>& sequences,
                                        std::size_t threads);

}  // namespace plangate::oracle
