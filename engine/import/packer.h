// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/thread_pool.h"
#include "engine/import/recipe.h"
#include "engine/plan/plan.h"

namespace plangate {

// Changes whenever the same source and recipe would give another pack, which outdates cached ones.
inline constexpr int kPackerRevision = 5;

// Changes the derived plan before it is stored. May be empty.
using PlanEdit = std::function<void(Plan&)>;

// One tensor of a pack, and the ways to store it.
struct PackEntry {
  TensorSpec spec;
  SourceTensor tensor;
  std::vector<Attempt> attempts;
  InputFormat input;
};

// As write_pack, with the tensors given. `recipe` names how they were made.
void write_entries(const Source& source, std::vector<PackEntry> entries, std::string_view recipe,
                   const PlanEdit& edit, const Path& folder, ThreadPool& pool);

// Streams a source into the files of a pack, in an empty folder. Says what was lost or widened.
void write_pack(const Source& source, const Recipe& recipe, const PlanEdit& edit,
                const Path& folder, ThreadPool& pool);

// The unknown keys of a pack's source that were accepted when it was made.
[[nodiscard]] std::vector<std::string> accepted_keys_of(const Path& pack);
// Warns of them, if there are any.
void notice_accepted_keys(const std::vector<std::string>& keys);

// Has `write` fill an empty folder, which then takes the place of `destination` in one step. That
// may be absent, an empty folder, or a pack with nothing else in it.
void replace_pack(const Path& destination, const std::function<void(const Path&)>& write);
// Both together.
void pack_to(const Source& source, const Recipe& recipe, const PlanEdit& edit,
             const Path& destination, ThreadPool& pool);

}  // namespace plangate
