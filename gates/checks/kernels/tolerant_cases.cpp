// SPDX-License-Identifier: Apache-2.0
// Under a tolerance, bounds alone would hide a lost term or key. On these inputs every order of
// summation has one answer.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <set>
#include <vector>

#include "gates/checks/kernels/families.h"
#include "gates/checks/kernels/spelling.h"
#include "gates/launch/expect.h"

namespace plangate::gates {
namespace {

// Weights of 1 and -1 times `scale`, in every `stride`th column, against inputs of 1 and -1.
Launch unit_product(const Layout& layout, std::size_t rows, std::size_t stride, float scale,
                    float input_scale, Rng& rng) {
  const auto sign = [&] { return static_cast<std::int8_t>(rng.one_in(2) ? 1 : -1); };
  const SharedTensor matrix =
      make_matrix(layout, {}, rng, std::nullopt, [&](std::size_t row, CodeRow& out) {
        for (std::size_t k = 0; k < layout.cols; ++k) {
          const bool is_unsigned = layout.format.kind == Kind::kI4Offset;
          out.codes[k] = static_cast<std::int8_t>(k % stride != row % stride ? 0
                                                  : is_unsigned              ? 1
                                                                             : sign());
        }
        std::ranges::fill(out.scales, scale_bits(scale, layout.format.scale));
        std::ranges::fill(out.offsets, 0);
      });
  Launch launch = make_product(OpKind::kGemv, {matrix}, rows, {.one_scale = true}, rng);
  for (std::int8_t& code : elements<std::int8_t>(launch.arrays[kCodes]))
    code = code == 0 ? code : sign();
  std::ranges::fill(elements<float>(launch.arrays[kScales]), input_scale);
  return launch;
}

Launch spelled_step(const pg_op& shape, std::size_t past, Rng& rng) {
  Launch launch = make_step(shape, {1, past, StepUse::kLookOnly}, rng);
  const std::size_t dim = shape.attn.head_dim;
  const CacheShape cache(launch.op.attn);
  const Spelling spelling(past + 1, dim, 32, rng);
  std::vector<float> key(dim);
  std::vector<float> value(dim);
  const auto put = [&](std::size_t slot, float number) {
    cache.element == 2 ? store(&launch.state[2 * slot], to_f16(number))
                       : store(&launch.state[4 * slot], number);
  };
  for (std::size_t position = 0; position < past; ++position) {
    spelling.write_key(position, key, value, rng);
    for (std::size_t d = 0; d < dim; ++d) {
      put(cache.key(0, position, d), key[d]);
      put(cache.value(0, position, d), value[d]);
    }
  }
  const auto input = [&](std::size_t i) { return elements<float>(launch.arrays[kStepInputs + i]); };
  spelling.write_key(past, input(1), input(2), rng);
  for (std::size_t head = 0; head < shape.attn.heads; ++head)
    spelling.write_query(std::min(spelling.first_of_class(head % spelling.classes()), past),
                         input(0).subspan(head * dim, dim), rng);
  return launch;
}

void add_spelled_steps(Deck& deck) {
  const std::size_t dim = std::min<std::size_t>(32, deck.caps.max_head_dim);
  for (const KvType type : {KvType::kF16, KvType::kF32}) {
    if (dim < 32 || (deck.caps.kv_types & PG_BIT(static_cast<unsigned>(type))) == 0) continue;
    for (const std::size_t keys : {2, 17, 64, 65, 255, 257, 1025, 8192}) {
      pg_op op = make_op(OpKind::kAttnStep, 1, Component::kDecode, Role::kAttn, 0);
      // A head for each class of 32 keys.
      set_shape(op.attn,
                {.heads = ceil_div(std::bit_ceil(keys), 32), .kv_heads = 1, .head_dim = dim}, type,
                keys);
      if (op.attn.capacity <= deck.caps.max_context &&
          state_bytes(op) <= deck.caps.max_buffer_bytes)
        deck.add("attn_step: keys that spell their place",
                 static_cast<double>(2 * op.attn.heads * keys * dim),
                 [=](Rng& rng) { return spelled_step(op, keys - 1, rng); });
    }
  }
}

}  // namespace

void add_tolerant_cases(Deck& deck, int bits) {
  std::set<std::size_t> widths{33, 256, 1000, 5120, 17408};
  for (const TensorInfo& tensor : deck.pack.plan.tensors) {
    if (is_quantised(tensor.format.kind)) widths.insert(tensor.shape.back());
  }
  for (const Format& format : deck.formats()) {
    for (const std::size_t cols : widths) {
      // As many terms as a sum of that width holds. The rows of weights take turns at the columns.
      const std::size_t stride = ceil_div(cols, std::size_t{1} << std::min(bits, 20));
      const Layout layout{
          format, std::min<std::size_t>(std::max<std::size_t>(stride, 33), deck.caps.max_outputs),
          cols};
      if (cols > deck.caps.max_inputs || layout.bytes() > deck.caps.max_resident_bytes) continue;
      for (const std::size_t rows : {deck.rows(1), deck.rows(4), deck.rows(33)})
        deck.add("inputs with one answer", static_cast<double>(rows * layout.rows * cols),
                 [=](Rng& rng) { return unit_product(layout, rows, stride, 0.25F, 0.5F, rng); });
    }
  }
  if (deck.serves(OpKind::kAttnStep)) add_spelled_steps(deck);
}

std::vector<std::string> flushed_subnormals(const Deck& deck, Rig& rig, ThreadPool& pool) {
  struct Trial {
    const char* what;
    float scale;
    float input_scale;
  };
  std::vector<std::string> flushed;
  Rng rng(0);
  for (const Trial& trial :
       {Trial{"results", 0x1p-14F, 0x1p-114F}, Trial{"f16 scales", 0x1p-20F, 0x1p10F}}) {
    std::vector<Launch> launches{
        unit_product({deck.formats().front(), 1, 1}, 1, 1, trial.scale, trial.input_scale, rng)};
    fill_expected(launches.front(), {}, pool);
    // So the launch passes just if the target gives zero.
    Expected& out = launches.front().expected[kFirstProduct];
    std::ranges::fill(out.bytes, 0);
    out.bounds = {0};
    if (!rig.submit(launches)) flushed.emplace_back(trial.what);
  }
  return flushed;
}

}  // namespace plangate::gates
