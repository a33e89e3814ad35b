// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/flat_avx512.h"
#include "targets/cpu/ternary_avx512.h"

namespace plangate::cpu {

extern constexpr GemvKernelSet kAvx512Kernels = [] {
  GemvKernelSet set = kernel_set<Avx512>(Isa::kAvx512, &kFlat);
  set.by_kind[static_cast<std::size_t>(Kind::kT2)] = {.isa = Isa::kAvx512,
                                                      .kind = Kind::kT2,
                                                      .tile_rows = TernaryStretch::kTileRows,
                                                      .max_rows = kMostTernaryRows,
                                                      .run = run_ternary,
                                                      .lone_tile_rows = Avx512::kMaxRows};
  set.prepare = prepare_with_pairs;
  return set;
}();

}  // namespace plangate::cpu
