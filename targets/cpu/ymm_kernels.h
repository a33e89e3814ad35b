// SPDX-License-Identifier: Apache-2.0
// The kernels for 256-bit registers, with AVX2 alone or with AVX-VNNI. A register holds 8 weight
// rows: a part of a panel. A run is the inputs whose products are summed in registers.
//
// vpmaddubsw saturates, and its sums have 16 bits. So in AVX2 it takes only codes under 16, in runs
// of a t2 group or of 32 inputs, and the vpmaddwd that widens their sums also applies the
// activations' multiplier. int8 codes go through vpmaddwd, as two planes of 16-bit numbers: a
// quad's even inputs, and its odd.
//
// A few rows unpack codes in registers. More share codes that are unpacked once, into the
// first-level cache, which leaves one multiply and one add for each vector.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "targets/cpu/x86.h"

namespace plangate::cpu {
namespace {

#if defined(__AVXVNNI__)
inline constexpr bool kVnni = true;
#else
inline constexpr bool kVnni = false;
#endif

inline constexpr std::size_t kParts = 4;
inline constexpr std::size_t kQuads = kColStep / 4;  // Of four inputs, in a step.
inline constexpr std::size_t kTileRows = 6;
inline constexpr std::size_t kDirectRows = 2 * kTileRows;
inline constexpr std::size_t kMostRows = 22 * kTileRows;

template <Kind kind>
inline constexpr std::size_t kPlanes = kind == Kind::kI8 && !kVnni ? 2 : 1;
template <Kind kind>
inline constexpr bool kNarrow = kind != Kind::kI8 && !kVnni;  // Its sums have 16 bits.
// Otherwise a run is a weight group.
template <Kind kind>
inline constexpr bool kOneStepRuns = kNarrow<kind>&& kind != Kind::kT2;

using Narrow = std::int16_t __attribute__((vector_size(32)));
template <Kind kind>
using Sums = std::conditional_t<kNarrow<kind>, Narrow, Ints>;

template <Kind kind>
PLANGATE_INLINE std::size_t group_steps(const PanelJob& job) {
  return kind == Kind::kT2 ? kBlockSteps : job.group / kColStep;
}

PLANGATE_INLINE __m256i read(const void* at) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(at));
}

PLANGATE_INLINE void write(void* at, __m256i value) {
  _mm256_storeu_si256(static_cast<__m256i*>(at), value);
}

// Both fields hold pairs of 16-bit numbers, but for i4_offset's starts, which are as elsewhere and
// for every step. A start is split between the two sums of a lane so that neither overflows.
inline void prepare_narrow(const Format& format, std::int32_t multiplier, InputBlock& block) {
  const auto pair = [](std::int32_t low, std::int32_t high) {
    return (low & 0xffff) + high * 0x10000;
  };
  std::int32_t* sums = block.starts;
  sum_codes_avx2(block.codes, sums);
  block.multiplier = pair(multiplier, multiplier);
  if (format.kind == Kind::kT2) {
    sums[0] = pair(-(sums[0] + sums[1] + sums[2] + sums[3]), 0);
    return;
  }
  for (std::int32_t& sum : block.starts)
    sum = format.kind == Kind::kI4Offset ? sum * multiplier : pair(-4 * sum, -4 * sum);
}

struct YmmInputs {
  static constexpr auto sum_codes = sum_codes_avx2;

  static void prepare(const Format& format, std::int32_t multiplier, InputBlock& block) {
    if (!kVnni && format.kind != Kind::kI8) return prepare_narrow(format, multiplier, block);
    prepare_groups<YmmInputs>(format, multiplier, block);
    for (std::size_t at = 0; !kVnni && at < sizeof block.codes; at += 32) {
      const __m256i codes = read(block.codes + at);
      write(block.codes + at, _mm256_srai_epi16(_mm256_slli_epi16(codes, 8), 8));
      write((&block)[1].codes + at, _mm256_srai_epi16(codes, 8));
    }
  }
};

template <Kind kind>
PLANGATE_INLINE void add_products(Sums<kind>& sum, __m256i codes, __m256i inputs) {
  // With intrinsics, GCC 12 regroups the sums, and copies or spills them.
  __m256i products;
  if constexpr (kVnni) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(codes), "x"(inputs));
  } else if constexpr (kNarrow<kind>) {  // NOLINT(bugprone-branch-clone): the instructions differ.
    asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                 : "+x"(sum), "=&x"(products)
                 : "x"(codes), "x"(inputs));
  } else {
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+x"(sum), "=&x"(products)
                 : "x"(codes), "x"(inputs));
  }
}

// A group's scales, then any offsets, aligned: for each part, its even rows and its odd.
template <Kind kind>
struct Scales {
  PLANGATE_INLINE void decode(const std::uint8_t* vector, bool upper, bool bf16,
                              const float* align) {
    unrolled<(kind == Kind::kI4Offset ? 2 : 1) * kParts>([&](auto i) PLANGATE_INLINE_LAMBDA {
      constexpr std::size_t kPart = i % kParts;
      const __m256i pairs = read(vector + 32 * kPart);
      const __m256i bits = upper || i >= kParts
                               ? _mm256_srli_epi32(pairs, 16)
                               : _mm256_and_si256(pairs, _mm256_set1_epi32(0xffff));
      const __m256 floats =
          bf16 ? _mm256_castsi256_ps(_mm256_slli_epi32(bits, 16))
               : _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(bits),
                                                  _mm256_extracti128_si256(bits, 1)));
      lanes[i][0] = _mm256_cvttps_epi32(_mm256_mul_ps(floats, _mm256_load_ps(align + 8 * kPart)));
      lanes[i][1] = _mm256_srli_epi64(lanes[i][0], 32);
    });
  }

  __m256i lanes[(kind == Kind::kI4Offset ? 2 : 1) * kParts][2];
};

// One step of a panel, as it is stored.
template <Kind kind>
struct StoredStep {
  [[nodiscard]] PLANGATE_INLINE __m256i get(std::size_t part, std::size_t quad,
                                            std::size_t plane) const {
    const __m256i packed = read(codes + quad / kFields<kind> * kVectorBytes + 32 * part);
    if constexpr (kPlanes<kind> == 2)
      return plane == 0 ? _mm256_and_si256(packed, _mm256_set1_epi16(0xff))
                        : _mm256_srli_epi16(packed, 8);
    if constexpr (kind == Kind::kI8) return packed;
    const auto shift = static_cast<int>(quad % kFields<kind> * kBits<kind>);
    return _mm256_and_si256(_mm256_srli_epi16(packed, shift),
                            _mm256_set1_epi8(static_cast<char>((1 << kBits<kind>)-1)));
  }
  PLANGATE_INLINE void ask_ahead(std::size_t part, std::size_t quad) const {
    if (quad % kFields<kind> == 0 && part % 2 == 0)
      prefetch_ahead(codes + quad / kFields<kind> * kVectorBytes + 32 * part);
  }
  [[nodiscard]] PLANGATE_INLINE StoredStep from(std::size_t part) const {
    return {opaque(codes + 32 * part)};
  }
  PLANGATE_INLINE void advance() { codes = opaque(codes + kStepBytes<kind>); }

  const std::uint8_t* codes;
};

// The same, unpacked: [quads][parts][planes].
template <Kind kind>
struct UnpackedStep {
  static constexpr std::size_t kVectors = kQuads * kParts * kPlanes<kind>;

  static constexpr std::size_t index(std::size_t part, std::size_t quad, std::size_t plane) {
    return (quad * kParts + part) * kPlanes<kind> + plane;
  }
  [[nodiscard]] PLANGATE_INLINE __m256i get(std::size_t part, std::size_t quad,
                                            std::size_t plane) const {
    return vectors[index(part, quad, plane)];
  }
  PLANGATE_INLINE void ask_ahead(std::size_t /*part*/, std::size_t /*quad*/) const {}
  [[nodiscard]] PLANGATE_INLINE UnpackedStep from(std::size_t part) const {
    return {opaque(vectors + index(part, 0, 0))};
  }
  PLANGATE_INLINE void advance() { vectors = opaque(vectors + kVectors); }

  const __m256i* vectors;
};

PLANGATE_INLINE void accumulate(std::int64_t* lanes, __m256i dots, const __m256i (&scales)[2]) {
  const __m256i odd = _mm256_mul_epi32(_mm256_srli_epi64(dots, 32), scales[1]);
  write(lanes, _mm256_add_epi64(read(lanes), _mm256_mul_epi32(dots, scales[0])));
  write(lanes + 4, _mm256_add_epi64(read(lanes + 4), odd));
}

// Adds one run of `Parts` parts. `step` is its place in the input block; the weights, the scales
// and the first row's sums all start at the first of those parts.
template <Kind kind, std::size_t Rows, std::size_t Parts, class Step>
PLANGATE_INLINE void add_parts(Step weights, std::size_t step, std::size_t steps,
                               const InputBlock* inputs, const __m256i (*scales)[2],
                               std::int64_t* sums) {
  constexpr std::size_t kStride = kPlanes<kind> * sizeof(InputBlock);
  const auto* starts = opaque(reinterpret_cast<const std::int8_t*>(inputs->starts + step));
  const auto start_of = [&](std::size_t row) {
    return _mm256_set1_epi32(four_codes(starts + row * kStride));
  };
  const auto* codes_in = opaque(reinterpret_cast<const std::int8_t*>(inputs) + step * kColStep);
  Sums<kind> dots[Rows][Parts];
  unrolled<Rows * Parts>([&](auto i) PLANGATE_INLINE_LAMBDA {
    dots[i / Parts][i % Parts] =
        kind == Kind::kI4Offset ? Sums<kind>{} : same_bits<Sums<kind>>(start_of(i / Parts));
  });
  std::size_t done = 0;
  do {
    unrolled<kQuads * kPlanes<kind>>([&](auto i) PLANGATE_INLINE_LAMBDA {
      constexpr std::size_t kQuad = i / kPlanes<kind>;
      constexpr std::size_t kPlane = i % kPlanes<kind>;
      // With every register taken, reading a vector again is cheaper than keeping it.
      if constexpr (std::is_same_v<Step, StoredStep<kind>> && Rows > 4) weights = weights.from(0);
      __m256i codes[Parts];
      unrolled<Parts>([&](auto part) PLANGATE_INLINE_LAMBDA {
        if (kPlane == 0) weights.ask_ahead(part, kQuad);
        codes[part] = weights.get(part, kQuad, kPlane);
      });
      unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
        const __m256i four = _mm256_set1_epi32(
            four_codes(codes_in + row * kStride + kPlane * sizeof(InputBlock) + 4 * kQuad));
        unrolled<Parts>([&](auto part) PLANGATE_INLINE_LAMBDA {
          add_products<kind>(dots[row][part], codes[part], four);
        });
      });
    });
    weights.advance();
    codes_in = opaque(codes_in + kColStep);
  } while (!kOneStepRuns<kind> && ++done < steps);

  unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
    const __m256i multiplier = _mm256_set1_epi32(inputs[row * kPlanes<kind>].multiplier);
    unrolled<Parts>([&](auto part) PLANGATE_INLINE_LAMBDA {
      // A ternary dot always fits 16 bits, where the multiply is cheaper.
      const auto dot = same_bits<__m256i>(dots[row][part]);
      std::int64_t* lanes = sums + row * kPanelRows + 8 * part;
      accumulate(lanes,
                 kNarrow<kind> || kind == Kind::kT2 ? _mm256_madd_epi16(dot, multiplier)
                                                    : _mm256_mullo_epi32(dot, multiplier),
                 scales[part]);
      if constexpr (kind == Kind::kI4Offset)
        accumulate(lanes, start_of(row), scales[kParts + part]);
    });
  });
}

// Adds the run that starts at `step` of a stretch whose inputs start at `inputs`.
template <Kind kind, std::size_t Rows, class Step>
PLANGATE_INLINE void add_run(Step weights, std::size_t step, std::size_t steps,
                             const InputBlock* inputs, const Scales<kind>& scales,
                             PanelSums* sums) {
  constexpr std::size_t kAtOnce = Rows <= 2 ? 4 : 2;
  for (std::size_t part = 0; part < kParts; part += kAtOnce)
    add_parts<kind, Rows, kAtOnce>(weights.from(part), step % kBlockSteps, steps,
                                   opaque(inputs + step / kBlockSteps * Rows * kPlanes<kind>),
                                   opaque(scales.lanes + part),
                                   opaque(reinterpret_cast<std::int64_t*>(sums) + 8 * part));
}

// Calls visit(codes, step, steps, scales) for each run of a tile, and gives the next tile.
template <Kind kind, bool Prefetches, class Visit>
PLANGATE_INLINE const std::uint8_t* walk_tile(const PanelJob& job, const std::uint8_t* tile,
                                              std::size_t steps, const float* align,
                                              const Visit& visit) {
  const std::size_t in_group = group_steps<kind>(job);
  const std::size_t in_run = kOneStepRuns<kind> ? 1 : in_group;
  const std::uint8_t* vector = tile + steps * kStepBytes<kind>;
  Scales<kind> scales;
  bool upper = false;
  for (std::size_t first = 0; first < steps; first += in_group) {
    if (Prefetches) prefetch_ahead(vector + (upper ? 64 : 0));
    scales.decode(vector, upper, job.bf16_scales, align);
    for (std::size_t step = first; step < least(first + in_group, steps); step += in_run)
      visit(StoredStep<kind>{tile + step * kStepBytes<kind>}, step, least(in_run, steps - step),
            scales);
    if (kind == Kind::kI4Offset || upper) vector += kVectorBytes;
    upper = kind != Kind::kI4Offset && !upper;
  }
  return vector;
}

struct EvenThenOdd {
  static constexpr std::size_t slot_of(std::size_t lane) { return even_odd_slot(lane); }
};

// 2 to the power of `sign` times the exponents of a part's rows, less those of an aligned scale.
PLANGATE_INLINE Floats powers(const PanelJob& job, std::size_t part, int sign) {
  Chars exponents;
  __builtin_memcpy(&exponents, job.exponents + kWidth * part, kWidth);
  return same_bits<Floats>(
      same_bits<Words>((to_ints(exponents) - contract::kScaleBits) * sign + 127) << 23);
}

inline void finish(const PanelJob& job, const PanelSums* sums) {
  if (job.outputs < kPanelRows) {
    for (std::size_t row = 0; row < job.rows; ++row) finish_lanes<EvenThenOdd>(job, sums[row], row);
    return;
  }
  Floats units[kParts];
  for (std::size_t part = 0; part < kParts; ++part) units[part] = powers(job, part, 1);
  for (std::size_t row = 0; row < job.rows; ++row) {
    std::uint8_t* out = job.out + row * job.out_stride;
    unrolled<kParts>([&](auto part) PLANGATE_INLINE_LAMBDA {
      const __m256i even = read(sums[row].lanes + 8 * part);
      const __m256i odd = read(sums[row].lanes + 8 * part + 4);
      if (job.exact) {
        const __m256i low = _mm256_unpacklo_epi64(even, odd);
        const __m256i high = _mm256_unpackhi_epi64(even, odd);
        write(out + 64 * part, _mm256_permute2x128_si256(low, high, 0x20));
        write(out + 64 * part + 32, _mm256_permute2x128_si256(low, high, 0x31));
        return;
      }
      const __m128 first = to_floats(same_bits<Longs>(even));
      const __m128 second = to_floats(same_bits<Longs>(odd));
      const Floats values =
          _mm256_set_m128(_mm_unpackhi_ps(first, second), _mm_unpacklo_ps(first, second));
      write(out + 32 * part, same_bits<__m256i>(values * (units[part] * job.scales[row])));
    });
  }
}

template <Kind kind, std::size_t Rows>
void run_direct(const PanelJob& job, const float* align, const InputBlock* inputs,
                PanelSums* sums) {
  const std::uint8_t* tile = job.tiles;
  const std::size_t total = job.padded_cols / kColStep;
  for (std::size_t first = 0; first < total; first += kTileSteps) {
    tile = walk_tile<kind, true>(job, tile, least(kTileSteps, total - first), align,
                                 [&](StoredStep<kind> weights, std::size_t step, std::size_t steps,
                                     const Scales<kind>& scales) PLANGATE_INLINE_LAMBDA {
                                   add_run<kind, Rows>(weights, step, steps, inputs, scales, sums);
                                 });
    inputs += kTileSteps / kBlockSteps * Rows * kPlanes<kind>;
  }
}

// As many tiles as unpack to 16 KB.
template <Kind kind>
struct Stretch {
  static constexpr std::size_t kSteps = 2 * kTileSteps / kPlanes<kind>;

  const std::uint8_t* unpack(const PanelJob& job, const std::uint8_t* tile, const float* align) {
    for (std::size_t first = 0; first < steps; first += kTileSteps) {
      const auto keep = [&](StoredStep<kind> weights, std::size_t step, std::size_t count,
                            const Scales<kind>& own) {
        scales[first + step] = own;
        for (std::size_t i = 0; i < count; ++i, weights.advance()) {
          __m256i* out = vectors + (first + step + i) * UnpackedStep<kind>::kVectors;
          unrolled<UnpackedStep<kind>::kVectors>([&](auto v) PLANGATE_INLINE_LAMBDA {
            constexpr std::size_t kPart = v / kPlanes<kind> % kParts;
            constexpr std::size_t kQuad = v / kPlanes<kind> / kParts;
            out[UnpackedStep<kind>::index(kPart, kQuad, v % kPlanes<kind>)] =
                weights.get(kPart, kQuad, v % kPlanes<kind>);
          });
        }
      };
      tile = walk_tile<kind, false>(job, tile, least(kTileSteps, steps - first), align, keep);
    }
    return tile;
  }

  template <std::size_t Rows>
  void multiply(const InputBlock* inputs, PanelSums* sums) {
    for (std::size_t step = 0; step < steps; step += in_run) {
      for (std::size_t line = 0; line < lines_in_run && unasked < unasked_end;
           ++line, unasked += 64)
        prefetch_ahead(unasked);
      add_run<kind, Rows>(UnpackedStep<kind>{vectors + step * UnpackedStep<kind>::kVectors}, step,
                          least(in_run, steps - step), inputs, scales[step], sums);
    }
  }

  std::size_t steps;
  std::size_t in_run;
  // A burst of prefetches would wait for memory, so they are spread over the arithmetic.
  const std::uint8_t* unasked;
  const std::uint8_t* unasked_end;
  std::size_t lines_in_run;
  __m256i vectors[kSteps * UnpackedStep<kind>::kVectors];
  Scales<kind> scales[kSteps];  // At each run's first step.
};

template <Kind kind>
void run_unpacked(const PanelJob& job, const float* align, std::size_t row_blocks,
                  PanelSums* sums) {
  Stretch<kind> stretch;
  stretch.in_run = kOneStepRuns<kind> ? 1 : group_steps<kind>(job);
  stretch.unasked_end = job.tiles;
  const std::size_t total = job.padded_cols / kColStep;
  const std::size_t tiles = (job.rows + job.tile_rows - 1) / job.tile_rows;
  for (std::size_t first = 0; first < total; first += Stretch<kind>::kSteps) {
    stretch.steps = least(Stretch<kind>::kSteps, total - first);
    stretch.unasked = stretch.unasked_end;
    stretch.unasked_end = stretch.unpack(job, stretch.unasked, align);
    stretch.lines_in_run =
        (stretch.unasked_end - stretch.unasked) * stretch.in_run / (64 * stretch.steps * tiles) + 1;
    for (std::size_t row = 0; row < job.rows; row += job.tile_rows) {
      with_count<kTileRows>(least(job.tile_rows, job.rows - row), [&](auto rows) {
        stretch.template multiply<rows>(
            job.inputs + row * row_blocks + first / kBlockSteps * rows * kPlanes<kind>, sums + row);
      });
    }
  }
}

template <Kind kind>
void run(const PanelJob& job) {
  alignas(32) float align[kPanelRows];
  for (std::size_t part = 0; part < kParts; ++part)
    put(align + kWidth * part, powers(job, part, -1));
  PanelSums sums[kMostRows];
  __builtin_memset(sums, 0, job.rows * sizeof(PanelSums));
  const std::size_t row_blocks =
      (job.padded_cols / kColStep + kBlockSteps - 1) / kBlockSteps * kPlanes<kind>;
  if (job.rows > kDirectRows) {
    run_unpacked<kind>(job, align, row_blocks, sums);
  } else {
    for (std::size_t row = 0; row < job.rows; row += job.tile_rows) {
      with_count<kTileRows>(least(job.tile_rows, job.rows - row), [&](auto rows) {
        run_direct<kind, rows>(job, align, job.inputs + row * row_blocks, sums + row);
      });
    }
  }
  finish(job, sums);
}

template <Kind kind>
inline constexpr GemvKernel kKernel{
    kVnni ? Isa::kAvxVnni : Isa::kAvx2, kind, kTileRows, kMostRows, run<kind>, kPlanes<kind>};

constexpr GemvKernelSet ymm_kernels(const FlatKernel* flat = nullptr) {
  return {{kKernel<Kind::kT2>, kKernel<Kind::kI4>, kKernel<Kind::kI4Offset>, kKernel<Kind::kI8>},
          YmmInputs::prepare,
          flat};
}

}  // namespace
}  // namespace plangate::cpu
