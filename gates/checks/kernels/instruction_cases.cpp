// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/instruction_cases.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

namespace plangate::gates {
namespace {

constexpr std::size_t kCaseExperts = 5;
constexpr std::size_t kCaseChoices = 2;
constexpr std::size_t kCaseSequences = 3;
constexpr std::size_t kTableRows = 70;

class InstructionMaker {
 public:
  InstructionMaker(OpKind op, std::size_t turn, const Deck& deck, Rng& rng)
      : turn_(turn), deck_(deck), rng_(rng) {
    constexpr std::array<std::size_t, 12> kWidths{1,   3,   16,  17,  32,  33,
                                                  127, 128, 129, 257, 576, 1000};
    cols_ = std::min<std::size_t>(
        turn < kWidths.size() ? kWidths[turn] : 1 + rng.below(turn % 16 == 0 ? 5200 : 700),
        deck.caps.max_inputs);
    case_.max_rows = deck.rows(op == OpKind::kAttnStep ? 128 : cols_ > 700 ? 5 : 40);
    op_.op = static_cast<std::uint32_t>(op);
    op_.group = PG_ALL_ROWS;
    name_of(op == OpKind::kLmHead ? Role::kHead : Role::kFfnIn).copy(op_.role, sizeof op_.role - 1);
    const bool takes_positions =
        op == OpKind::kEmbed || op == OpKind::kRope || op == OpKind::kAddPosition;
    if (!takes_positions && !is_step(op_) && op != OpKind::kMix && turn % 5 == 4)
      op_.group = op == OpKind::kLmHead ? kCaseExperts : 1;
  }

  SegmentCase make() && {
    shape();
    case_.instructions = {op_};
    for (std::size_t run = 0; run < (op_.window != 0 ? 14 : is_step(op_) ? 6 : 3); ++run)
      add_run(run);
    return std::move(case_);
  }

 private:
  // With room for any element, both planes and every group, and some spare bytes on each side.
  pg_operand operand(std::size_t cols, bool may_be_grouped = true) {
    const std::size_t row_bytes = 16 * round_up(cols, kColStep);
    const bool is_grouped = may_be_grouped && (op_.group == 1 || op_.op == PG_DO_MIX);
    case_.buffers.push_back((is_grouped ? kCaseChoices : 1) * case_.max_rows *
                                (has_sums() ? row_bytes : row_bytes / 4) +
                            256);
    const std::size_t stride =
        round_up(has_sums() ? row_bytes : std::max(4 * cols, 2 * round_up(cols, kColStep)), 8);
    return {case_.buffers.size() - 1, 8 * rng_.below(16), static_cast<std::uint32_t>(cols),
            static_cast<std::uint32_t>(is_grouped ? stride : 0)};
  }
  [[nodiscard]] bool has_sums() const {
    return op_.scheme != PG_I8_DYNAMIC && op_.op != PG_DO_QUANTIZE;
  }
  void input(std::size_t cols, bool may_be_grouped = true) {
    op_.inputs[op_.input_count++] = operand(cols, may_be_grouped);
  }
  void output(std::size_t cols, bool may_be_grouped = true) {
    op_.outputs[op_.output_count++] = operand(cols, may_be_grouped);
  }
  // In place of the last input.
  void output_over(bool in_place) {
    const pg_operand last = op_.inputs[op_.input_count - 1];
    op_.outputs[op_.output_count++] = in_place ? last : operand(last.cols);
  }

  void add_weight(SharedTensor tensor) {
    op_.weights[op_.weight_count++] = describe_weight(tensor->view.layout, case_.weights.size());
    case_.weights.push_back(std::move(tensor));
  }
  void float_weight(const Layout& layout, float low = -2, float high = 2) {
    Buffer bytes(layout.bytes());
    const std::size_t each = bits_of(layout.format.kind) / 8;
    for (std::size_t at = 0; at < bytes.size(); at += each) {
      const float value = rng_.uniform(low, high);
      each == 4
          ? store(&bytes[at], value)
          : store(&bytes[at], layout.format.kind == Kind::kF16 ? to_f16(value) : to_bf16(value));
    }
    add_weight(CaseTensor::owning(layout, std::move(bytes), 0));
  }
  void plain_weight(std::size_t rows, std::size_t cols, float low = -2, float high = 2) {
    float_weight({kPlainFloats, rows, cols}, low, high);
  }
  void matrix(bool is_float, std::size_t rows) {
    if (is_float)
      return float_weight(
          {{std::array{Kind::kF32, Kind::kF16, Kind::kBf16}[(turn_ + op_.weight_count) % 3]},
           rows,
           cols_});
    const std::vector<Format> formats = deck_.formats();
    add_weight(make_matrix({formats[rng_.below(formats.size())], rows, cols_}, {}, rng_, 0));
  }
  void table(Bytes bytes, std::size_t count) {
    op_.table = {case_.buffers.size(), 0, static_cast<std::uint32_t>(count)};
    case_.buffers.push_back(bytes.size());
    table_.assign(bytes.begin(), bytes.end());
  }
  void choose_scheme(std::uint32_t scheme) {
    op_.scheme = scheme;
    if (input_format(op_).is_static())
      op_.constant = rng_.uniform(0.002F, 0.02F) / (scheme == PG_I16_STATIC ? 256.0F : 1.0F);
    if (scheme == PG_I8_STATIC) op_.zero_point = rng_.between(-128, 127);
  }

  void product(bool is_float, std::size_t matrices) {
    input(cols_);
    if (!is_float) {
      input(ceil_div(cols_, contract::kActivationGroup));
      input(1);
    }
    for (std::size_t i = 0; i < matrices; ++i) {
      matrix(is_float, std::min<std::size_t>(1 + rng_.below(kTableRows), deck_.caps.max_outputs));
      output(op_.weights[i].rows);
    }
  }

  void head() {
    if (turn_ % 3 == 0) {
      input(cols_);
      output_over(true);
    } else {
      product(turn_ % 3 == 1, 1);
    }
    output(1);
  }

  void gather() {
    op_.block = 1 + cols_ / 8;
    const std::size_t each = 1 + rng_.below(4);
    for (std::size_t i = 0; i <= turn_ % 2; ++i) input(each * op_.block, false);
    std::vector<std::uint32_t> runs(1 + rng_.below(6));
    for (std::uint32_t& run : runs) run = rng_.below(each * op_.input_count);
    table(bytes_of(runs), runs.size());
    output(runs.size() * op_.block);
  }

  void rescale() {
    choose_scheme(1 + turn_ % 3);
    matrix(false, 1 + rng_.below(kTableRows));
    input(op_.weights[0].rows);
    input(1);
    output(op_.weights[0].rows);
    std::vector<std::int64_t> offsets(op_.weights[0].rows);
    for (std::int64_t& offset : offsets) offset = static_cast<std::int64_t>(rng_.next()) >> 24;
    if (op_.zero_point != 0) table(bytes_of(offsets), offsets.size());
  }

  void step() {
    const auto some = [&](std::size_t most) {
      return static_cast<std::uint32_t>(
          1 + rng_.below(std::min<std::size_t>(most, deck_.caps.max_head_dim)));
    };
    if (op_.op == PG_DO_ATTN_STEP) {
      op_.window = turn_ % 4 == 3 ? rng_.pick({1, 21, 256, 300}) : 0;
      op_.kv_type = turn_ % 3;
      op_.kv_heads = some(2);
      op_.heads = op_.kv_heads * some(op_.window != 0 ? 1 : 3);
      op_.head_dim = some(op_.window != 0 ? 10 : 70);
      op_.scale = 1 / std::sqrt(static_cast<float>(op_.head_dim));
      capacity_ = op_.window != 0
                      ? round_up(op_.window + contract::kAttentionBlock, contract::kAttentionBlock)
                      : 3 * PG_KEY_PAGE;
      for (const std::size_t heads : {op_.heads, op_.kv_heads, op_.kv_heads})
        input(heads * op_.head_dim);
    } else {
      op_.key_heads = some(2);
      op_.value_heads = op_.key_heads * some(3);
      op_.key_dim = some(34);
      op_.value_dim = some(34);
      op_.taps = some(4);
      const std::size_t channels = channels_of(step_shape(op_, {}).gdn);
      for (const std::size_t cols :
           {channels, std::size_t{op_.value_heads}, std::size_t{op_.value_heads}})
        input(cols);
      plain_weight(op_.taps, channels);
      plain_weight(1, op_.value_heads, -2, 0);
      plain_weight(1, op_.value_heads);
    }
    op_.state = 1;
    if (turn_ % 7 != 6)
      output(std::size_t{op_.heads} * op_.head_dim + std::size_t{op_.value_heads} * op_.value_dim);
    first_state_ = case_.buffers.size();
    case_.buffers.resize(first_state_ + kCaseSequences,
                         state_bytes(step_shape(op_, {0, capacity_})));
  }

  void shape() {
    const bool is_odd = turn_ % 2 != 0;
    switch (op_.op) {
      case PG_DO_EMBED:
        matrix(turn_ % 4 == 3, kTableRows);
        return output(cols_);
      case PG_DO_RMS_NORM:
      case PG_DO_LAYER_NORM:
        op_.constant = rng_.pick({1e-6F, 1e-5F, 0.5F});
        plain_weight(1, cols_);
        if (op_.op == PG_DO_LAYER_NORM) plain_weight(1, cols_);
        input(cols_ * (op_.op == PG_DO_RMS_NORM && cols_ < 200 ? 1 + rng_.below(3) : 1));
        return output_over(is_odd);
      case PG_DO_QUANTIZE:
        choose_scheme(is_odd ? turn_ / 2 % 4 : 0);
        input(cols_);
        for (const std::size_t cols :
             {cols_, ceil_div(cols_, contract::kActivationGroup), std::size_t{1}})
          output(cols);
        return;
      case PG_DO_GEMV:
        choose_scheme(is_odd ? turn_ / 2 % 4 : 0);
        op_.plane = rng_.below(input_format(op_).planes());
        [[fallthrough]];
      case PG_DO_FLOAT_GEMV:
        return product(op_.op == PG_DO_FLOAT_GEMV, 1 + rng_.below(PG_MAX_MATRICES));
      case PG_DO_LM_HEAD:
        return head();
      case PG_DO_ROPE:
        op_.block = 2 * (1 + cols_ % 64);
        op_.constant = is_odd ? 1 : 1.25F;
        plain_weight(1, is_odd ? op_.block / 2 : 1 + rng_.below(op_.block / 2), 0, 1);
        input(op_.block * (1 + rng_.below(3)));
        return output_over(true);
      case PG_DO_HADAMARD:
        op_.block = std::bit_floor(cols_);
        op_.signs_last = turn_ % 3 == 2 ? 1 : 0;
        input(op_.block * (1 + rng_.below(3)));
        if (turn_ % 3 != 0) plain_weight(1, op_.inputs[0].cols);
        return output_over(turn_ % 3 != 1);
      case PG_DO_MIX:
        for (int i = 0; i < 2; ++i) input(kCaseChoices + (is_odd ? 1 : 0), false);
        input(cols_);
        if (is_odd) input(cols_, false);
        return output(cols_, false);
      case PG_DO_GATHER:
        return gather();
      case PG_DO_RESCALE:
        return rescale();
      case PG_DO_ATTN_STEP:
      case PG_DO_GDN_STEP:
        return step();
      default:
        return on_elements(is_odd);
    }
  }

  void on_elements(bool is_odd) {
    input(cols_);
    if (op_.op == PG_DO_SCALE) op_.constant = rng_.uniform(-3, 3);
    if (op_.op == PG_DO_ACTIVATE) op_.activation = turn_ / 2 % (PG_RELU2 + 1);
    if (op_.op == PG_DO_ADD_POSITION || (op_.op == PG_DO_ADD && is_odd)) {
      plain_weight(op_.op == PG_DO_ADD ? 1 : kTableRows + case_.max_rows, cols_);
    } else if (op_.op != PG_DO_SCALE && (op_.op != PG_DO_ACTIVATE || is_odd)) {
      input(cols_);
    }
    if (op_.op == PG_DO_ADD)
      return static_cast<void>(op_.outputs[op_.output_count++] = op_.inputs[0]);
    output_over(true);
  }

  void add_slice(Arguments& run, std::size_t sequence, std::size_t rows) {
    const bool is_look =
        is_step(op_) && op_.output_count != 0 && rows <= kMaxDecodeRows && rng_.one_in(3);
    std::size_t& past = pasts_.at(sequence);
    if (!is_step(op_))
      past = rng_.below(op_.op == PG_DO_ROPE && rng_.one_in(2) ? kMaxContext - rows : kTableRows);
    if (is_step(op_) && op_.window == 0 && past + rows > capacity_) past = 0;
    const auto narrow = [](std::size_t value) { return static_cast<std::uint32_t>(value); };
    const std::size_t first = run.tokens.size();
    run.sequences.push_back({narrow(first), narrow(rows), narrow(past), is_look ? 0U : 1U});
    // A step must take its own state from the table, and not the first.
    if (is_step(op_))
      run.states.insert(run.states.end(),
                        {{first_state_ + (sequence + 1) % kCaseSequences, capacity_},
                         {first_state_ + sequence, capacity_}});
    for (std::size_t row = 0; row < rows; ++row) {
      const int parent =
          is_look ? rng_.between(-1, static_cast<int>(row) - 1) : static_cast<int>(row) - 1;
      run.tokens.push_back(rng_.below(kTableRows));
      run.parents.push_back(parent);
      run.positions.push_back(parent < 0 ? static_cast<std::int32_t>(past)
                                         : run.positions[first + parent] + 1);
    }
    past += is_look ? 0 : rows;
  }

  // Gives each row's experts, as `route` writes them.
  std::vector<float> add_groups(Arguments& run) {
    const std::size_t rows = run.tokens.size();
    const bool has_experts = op_.group != PG_ALL_ROWS || op_.op == PG_DO_MIX;
    std::vector<float> chosen;
    std::vector<std::vector<std::uint32_t>> groups(has_experts ? kCaseExperts + 1 : 1);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t expert = rng_.below(2), i = 0; has_experts && i < kCaseChoices;
           ++i, expert += 1 + rng_.below(3)) {
        groups[expert].push_back(row);
        chosen.push_back(static_cast<float>(expert));
      }
      if (op_.inputs[0].cols > kCaseChoices) chosen.push_back(kCaseExperts);
      if (row + 1 == rows || rng_.one_in(2)) groups.back().push_back(row);
    }
    for (const std::vector<std::uint32_t>& group : groups) {
      run.members.insert(run.members.end(), group.begin(), group.end());
      run.group_starts.push_back(run.members.size());
    }
    return chosen;
  }

  Buffer contents_of(const OperandRange& range, std::size_t run) {
    Buffer bytes(range.bytes());
    if (range.type == Element::kI8) {
      for (std::size_t at = 0; at < bytes.size(); ++at)
        bytes[at] = at % range.cols < cols_ ? rng_.next() : 0;
    } else if (range.type == Element::kI32) {
      for (std::int32_t& multiplier : elements<std::int32_t>(bytes))
        multiplier = rng_.between(1, contract::kMaxMultiplier);
    } else if (range.type == Element::kI64) {
      for (std::int64_t& sum : elements<std::int64_t>(bytes))
        sum = static_cast<std::int64_t>(rng_.next()) >> rng_.between(12, 60);
    } else {
      // A step's state would carry an extreme value into every later run.
      const bool is_plain = run == 0 || is_step(op_);
      const Values values =
          is_plain
              ? Values::kOrdinary
              : static_cast<Values>(rng_.below(static_cast<std::size_t>(Values::kExpLimits) + 1));
      std::vector<float> floats = make_floats(bytes.size() / sizeof(float), values, rng_);
      constexpr float kInfinity = std::numeric_limits<float>::infinity();
      for (int i = 0; !is_plain && run == 2 && !floats.empty() && i < 3; ++i)
        floats[rng_.below(floats.size())] = rng_.pick(
            {-0.0F, 0x1p-140F, kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN()});
      std::ranges::copy(bytes_of(floats), bytes.begin());
    }
    return bytes;
  }

  // The most rows come between two runs of few.
  void add_run(std::size_t number) {
    SegmentCase::Run& run =
        case_.runs.emplace_back(SegmentCase::Run{.continues = is_step(op_) && number != 0});
    const std::size_t most = case_.max_rows;
    std::size_t left = number == 0 ? 1
                       : number == 1 || (op_.window != 0 && number % 3 != 0)
                           ? most - rng_.below(std::min<std::size_t>(most, 3))
                           : 1 + rng_.below(std::min<std::size_t>(most, 20));
    for (std::size_t i = 0, first = op_.window != 0 && left > 20 ? 0 : rng_.below(kCaseSequences);
         left != 0; ++i) {
      const std::size_t rows =
          i + 1 == kCaseSequences || (op_.window != 0 && left > 20) ? left : 1 + rng_.below(left);
      add_slice(run.arguments, (first + i) % kCaseSequences, rows);
      left -= rows;
    }
    const std::vector<float> chosen = add_groups(run.arguments);
    for (std::size_t i = 0; i < op_.input_count; ++i) {
      const OperandRange range = input_range(op_, i, run.arguments.view());
      run.inputs.push_back({0, range.buffer, range.offset, contents_of(range, number)});
    }
    if (op_.op == PG_DO_MIX) std::ranges::copy(bytes_of(chosen), run.inputs.front().bytes.begin());
    if (op_.table.cols != 0) run.inputs.push_back({0, op_.table.buffer, 0, table_});
  }

  std::size_t turn_;
  const Deck& deck_;
  Rng& rng_;
  std::size_t cols_ = 0;
  SegmentCase case_;
  pg_instruction op_{};
  Buffer table_;
  std::uint32_t capacity_ = 1 << 20;
  std::size_t first_state_ = 0;
  std::array<std::size_t, kCaseSequences> pasts_{};
};

}  // namespace

SegmentCase make_instruction_case(OpKind op, std::size_t turn, const Deck& deck, Rng& rng) {
  return InstructionMaker(op, turn, deck, rng).make();
}

}  // namespace plangate::gates
