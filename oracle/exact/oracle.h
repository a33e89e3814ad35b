// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/contract/forward.h"
#include "engine/plan/pack.h"

namespace plangate::oracle {

// The plan in plain loops: the definition of what every target must give. It reads the container
// itself. The pack and the pool must outlive it.
[[nodiscard]] std::unique_ptr<Forward> open(const Pack& pack, ThreadPool& pool);

// The draft head's logits [1 + drafts][vocabulary]. `sequence` is the model's tokens, one that it
// has yet to read, and then `drafts` more; the rows are the guesses after each of those last.
[[nodiscard]] std::vector<float> draft_logits(const Pack& pack, ThreadPool& pool,
                                              std::span<const Token> sequence, std::size_t drafts);

// Fills one row of the named matrix, from any thread.
using RowReader = std::function<void(std::string_view name, std::size_t row, std::span<float> out)>;

// What a `--weights float` pack of those rows would give, without the cost of packing them.
[[nodiscard]] std::unique_ptr<Forward> open_in_floats(const Pack& pack, ThreadPool& pool,
                                                      RowReader rows);

}  // namespace plangate::oracle
