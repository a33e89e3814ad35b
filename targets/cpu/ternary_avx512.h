// SPDX-License-Identifier: Apache-2.0
// The t2 kernel for many rows in AVX-512. They share codes that are unpacked once, into the
// first-level cache.
//
// Ice Lake sustains about one 512-bit load a cycle, and two vpdpbusd. So an unpacked vector holds
// eight inputs of eight weight rows, and each broadcast of inputs feeds four products, not two.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/zmm_kernels.h"

namespace plangate::cpu {
namespace {

// A t2 block has one group, and so three spare starts. The stretch finds its broadcasts there.
inline void prepare_with_pairs(const Format& format, std::int32_t multiplier, InputBlock& block) {
  prepare_groups<Avx512>(format, multiplier, block);
  if (format.kind != Kind::kT2) return;
  block.starts[1] = 0;
  block.starts[2] = multiplier * 0x10001;
}

class TernaryStretch {
 public:
  static constexpr std::size_t kTileRows = 6;
  static constexpr std::size_t kSteps = 2 * kTileSteps;  // They unpack to 16 KB.

  // Takes `steps` steps from the start of a tile, for `row_tiles` calls of `multiply`. Gives the
  // next tile.
  const std::uint8_t* unpack(const PanelJob& job, const std::uint8_t* tile, std::size_t steps,
                             std::size_t row_tiles, const float* align) {
    steps_ = steps;
    unasked_ = tile;
    for (std::size_t first = 0; first < steps; first += kTileSteps) {
      const std::size_t count = least(kTileSteps, steps - first);
      for (std::size_t step = first; step < first + count; ++step, tile += kStepBytes<Kind::kT2>)
        unpack_step(tile, codes_[step]);
      const Group pair{.scales = tile, .bf16 = job.bf16_scales};
      unrolled<4>([&](auto i) PLANGATE_INLINE_LAMBDA {
        scales_[first / kBlockSteps + i / 2][i % 2] =
            Avx512::aligned_scales(pair, i % 2, i / 2 == 1, align);
      });
      tile += kVectorBytes;
    }
    unasked_end_ = tile;
    lines_in_group_ = (tile - unasked_) * kBlockSteps / (64 * steps * row_tiles) + 1;
    return tile;
  }

  // `inputs` start at the stretch's first block.
  template <std::size_t Rows>
  void multiply(const InputBlock* inputs, PanelSums* sums) {
    for (std::size_t step = 0; step < steps_; step += kBlockSteps, inputs += Rows) {
      // A burst of prefetches would wait for memory, so they are spread over the arithmetic.
      for (std::size_t line = 0; line < lines_in_group_ && unasked_ < unasked_end_;
           ++line, unasked_ += 64)
        prefetch_ahead(unasked_);
      add_group<Rows>(step, inputs, opaque(sums));
    }
  }

 private:
  // Eight inputs of a panel. In each 128 bits of a half of the panel, the first vector has two of
  // its four weight rows, and the second has the others.
  using Octet = __m512i[2][2];
  static constexpr std::size_t kOctets = kColStep / 8;

  static PLANGATE_INLINE __m512i splat_eight(const void* bytes) {
    long long word = 0;
    __builtin_memcpy(&word, bytes, sizeof word);
    return _mm512_set1_epi64(word);
  }

  static PLANGATE_INLINE void unpack_step(const std::uint8_t* stored, Octet* out) {
    unrolled<4>([&](auto i) PLANGATE_INLINE_LAMBDA {
      const __m512i packed = _mm512_loadu_si512(stored + 64 * i);
      const __m512i twice[2] = {_mm512_unpacklo_epi32(packed, packed),
                                _mm512_unpackhi_epi32(packed, packed)};
      unrolled<4>([&](auto j) PLANGATE_INLINE_LAMBDA {
        constexpr long long kShift = j / 2 * 4;
        out[i / 2 * 2 + j / 2][i % 2][j % 2] = _mm512_and_si512(
            _mm512_srlv_epi32(twice[j % 2], _mm512_set1_epi64((kShift + 2) << 32 | kShift)),
            _mm512_set1_epi8(3));
      });
    });
  }

  template <std::size_t Rows>
  PLANGATE_INLINE void add_group(std::size_t first, const InputBlock* inputs,
                                 PanelSums* sums) const {
    // A weight row's dot is split between two lanes, of which the first takes the start.
    Ints dots[Rows][4];
    unrolled<Rows * 4>([&](auto i) PLANGATE_INLINE_LAMBDA {
      dots[i / 4][i % 4] = same_bits<Ints>(splat_eight(inputs[i / 4].starts));
    });
    const Octet* octet = codes_[first];
    const Octet* end = octet + least(kBlockSteps, steps_ - first) * kOctets;
    const auto* codes_in = reinterpret_cast<const std::int8_t*>(inputs);
    do {
      const __m512i weights[4] = {(*octet)[0][0], (*octet)[0][1], (*octet)[1][0], (*octet)[1][1]};
      unrolled<Rows>([&](auto row) PLANGATE_INLINE_LAMBDA {
        const __m512i eight = splat_eight(codes_in + row * sizeof(InputBlock));
        unrolled<4>([&](auto i) PLANGATE_INLINE_LAMBDA {
          dots[row][i] = Avx512::add_dot(dots[row][i], weights[i], eight);
        });
      });
      codes_in = opaque(codes_in + 8);
    } while (++octet != end);

    const __m512i scales[2] = {scales_[first / kBlockSteps][0], scales_[first / kBlockSteps][1]};
    unrolled<Rows * 2>([&](auto i) PLANGATE_INLINE_LAMBDA {
      constexpr std::size_t kRow = i / 2;
      constexpr std::size_t kHalf = i % 2;
      // Both lanes fit 16 bits, so one vpmaddwd adds them and applies the multiplier.
      const __m512i lanes = _mm512_packs_epi32(same_bits<__m512i>(dots[kRow][2 * kHalf]),
                                               same_bits<__m512i>(dots[kRow][2 * kHalf + 1]));
      Avx512::accumulate(sums[kRow].lanes + 16 * kHalf,
                         _mm512_madd_epi16(lanes, _mm512_set1_epi32(inputs[kRow].starts[2])),
                         scales[kHalf]);
    });
  }

  Octet codes_[kSteps][kOctets];
  __m512i scales_[kSteps / kBlockSteps][2];
  std::size_t steps_;
  const std::uint8_t* unasked_;
  const std::uint8_t* unasked_end_;
  std::size_t lines_in_group_;
};

inline constexpr std::size_t kMostTernaryRows = 22 * TernaryStretch::kTileRows;

inline void run_ternary(const PanelJob& job) {
  if (job.rows <= job.tile_rows) return run_panel<Avx512, Kind::kT2>(job);
  alignas(64) float align[kPanelRows];
  find_alignments(job, align);
  PanelSums sums[kMostTernaryRows];
  __builtin_memset(sums, 0, job.rows * sizeof(PanelSums));

  const std::size_t steps = job.padded_cols / kColStep;
  const std::size_t blocks = (steps + kBlockSteps - 1) / kBlockSteps;
  const std::size_t row_tiles = (job.rows + job.tile_rows - 1) / job.tile_rows;
  TernaryStretch stretch;
  const std::uint8_t* tile = job.tiles;
  for (std::size_t first = 0; first < steps; first += TernaryStretch::kSteps) {
    tile =
        stretch.unpack(job, tile, least(TernaryStretch::kSteps, steps - first), row_tiles, align);
    for (std::size_t row = 0; row < job.rows; row += job.tile_rows) {
      with_count<TernaryStretch::kTileRows>(least(job.tile_rows, job.rows - row), [&](auto rows) {
        stretch.multiply<rows>(job.inputs + row * blocks + first / kBlockSteps * rows, sums + row);
      });
    }
  }
  for (std::size_t row = 0; row < job.rows; ++row) Avx512::finish(job, sums[row], row);
}

}  // namespace
}  // namespace plangate::cpu
