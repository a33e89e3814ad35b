// SPDX-License-Identifier: Apache-2.0
// GPTQ and AWQ. Both store qweight, qzeros and scales, with the outputs along the last dimension.
#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/import/hf_quantised.h"

namespace plangate {
namespace {

// How the codes were found, which matrices have them, and which kernels should run them. The
// tensors show all that matters of it.
constexpr KeyList kGptqWithoutEffect =
    "sym damp_percent damp_auto_increment true_sequential static_groups act_group_aware mse "
    "dataset tokenizer batch_size pad_token_id model_seqlen max_input_length cache_block_outputs "
    "block_name_to_quantize module_name_preceding_first_block modules_in_block_to_quantize "
    "modules_to_not_convert lm_head meta model_name_or_path model_file_base_name backend "
    "use_cuda_fp16 use_exllama disable_exllama exllama_config do_fuse fuse_max_seq_len "
    "modules_to_fuse pack_impl hyb_act autoround_version iters nsamples seqlen lr minmax_lr amp "
    "enable_minmax_tuning enable_quanted_input enable_norm_bias_tuning gradient_accumulate_steps "
    "low_gpu_mem_usage scale_dtype provider";
constexpr KeyList kGptqSettings =
    "quant_method method bits group_size desc_act zero_point format checkpoint_format version "
    "pack_dtype is_marlin_format";

// All but the codes and zeros. `stated` is group_size, in which -1 is a whole row.
PackedMatrix grouped_matrix(const MatrixParts& parts, std::size_t rows, std::size_t cols,
                            std::int64_t stated) {
  if (rows == 0 || cols == 0) parts.reject(Reason::kTensorShape, "qweight", "holds no weights");
  const std::size_t size = stated < 0 ? cols : static_cast<std::size_t>(stated);
  return {.shape = {rows, cols}, .groups = ceil_div(cols, size), .group_size = size};
}

std::int64_t stated_group_size(const Field& settings) {
  const auto given = settings.find("group_size");
  const std::int64_t size = given ? given->integer(-1, kMaxWidth) : 128;
  if (given && size == 0) given->reject("above 0, or -1 for a whole row");
  return size;
}

struct Gptq {
  std::size_t bits;
  std::int64_t group_size;
  bool reordered;
  bool varies;  // Some matrices have other bits or groups, which their shapes then give.
  int zero_bias;

  PackedMatrix operator()(MatrixParts& parts) const {
    const std::vector<std::size_t>& stored = parts.shape("qweight", 2);
    const std::size_t rows = stored[1];
    const std::size_t width = varies ? parts.shape("qzeros", 2)[1] * 32 / rows : bits;
    if (width < 2 || width > 8)
      parts.reject(Reason::kTensorShape, "qzeros", "fits no width of code");
    const bool indexed = reordered || varies || parts.find("g_idx") != nullptr;
    const std::size_t cols = indexed ? parts.shape("g_idx", 1)[0] : stored[0] * 32 / width;
    PackedMatrix matrix = grouped_matrix(parts, rows, cols, group_size);
    matrix.type = fmt::format("gptq{}", width);
    matrix.bits = width;
    if (varies) matrix.groups = parts.shape("scales", 2)[0];
    if (indexed) matrix.group_of = parts.group_index("g_idx", cols, matrix.groups);

    const std::size_t zero_words = ceil_div(rows * width, 32);
    const BitLines codes{parts.integers("qweight", "I32", {ceil_div(cols * width, 32), rows}),
                         width, 1, rows};
    const BitLines zeros{parts.integers("qzeros", "I32", {matrix.groups, zero_words}), width,
                         zero_words};
    const auto scales = parts.floats("scales", {matrix.groups, rows});
    if (zero_bias != 0) refuse_wrapped_zeros(parts, zeros, matrix);
    matrix.code = [codes](std::size_t row, std::size_t col) { return codes.at(row, col); };
    matrix.group = [=, bias = zero_bias](std::size_t row, std::size_t group) {
      return PackedMatrix::Group{scales(group * rows + row), zeros.at(group, row) + bias};
    };
    return matrix;
  }

  // A zero of 0, stored less one, has wrapped. Writers disagree on what that does to the rest of
  // its word, and readers on whether it comes back as 0.
  static void refuse_wrapped_zeros(const MatrixParts& parts, const BitLines& zeros,
                                   const PackedMatrix& matrix) {
    for (std::size_t group = 0; group < matrix.groups; ++group) {
      for (std::size_t row = 0; row < matrix.shape[0]; ++row) {
        if (zeros.at(group, row) + 1 != 1 << zeros.bits) continue;
        parts.reject(Reason::kSourceAmbiguous, "qzeros",
                     fmt::format("has a zero point that only gptq_v2 can store, for output {} in "
                                 "group {}",
                                 row, group));
      }
    }
  }
};

// A word has eight outputs: the even ones, and then the odd.
std::size_t awq_field(std::size_t row) { return row / 8 * 8 + row % 8 / 2 + row % 2 * 4; }

PackedMatrix read_awq(MatrixParts& parts, std::int64_t group_size) {
  const std::vector<std::size_t>& stored = parts.shape("qweight", 2);
  const std::size_t words = stored[1];
  const std::size_t rows = 8 * words;
  PackedMatrix matrix = grouped_matrix(parts, rows, stored[0], group_size);
  matrix.type = "awq4";
  matrix.bits = 4;
  const BitLines codes{parts.integers("qweight", "I32", stored), 4, words};
  const BitLines zeros{parts.integers("qzeros", "I32", {matrix.groups, words}), 4, words};
  const auto scales = parts.floats("scales", {matrix.groups, rows});
  matrix.code = [codes](std::size_t row, std::size_t col) { return codes.at(col, awq_field(row)); };
  matrix.group = [=](std::size_t row, std::size_t group) {
    return PackedMatrix::Group{scales(group * rows + row), zeros.at(group, awq_field(row))};
  };
  return matrix;
}

}  // namespace

Unpacker gptq_unpacker(const Field& settings, const std::string& path, KeyReview& review) {
  review.check(settings, path, {kGptqSettings, kGptqWithoutEffect, "dynamic"});
  const std::string_view form = settings.find("checkpoint_format") ? "checkpoint_format" : "format";
  require_form(settings, path, form, "gptq gptq_v2");
  require_form(settings, path, "pack_dtype", "int32 torch.int32");
  if (settings.boolean_or("is_marlin_format", false))
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{}: {}is_marlin_format is not supported", settings.file(), path),
           "use a checkpoint in GPTQ's own layout");
  const auto dynamic = settings.find("dynamic");
  return {"qweight", Gptq{.bits = settings.at("bits").size(2, 8),
                          .group_size = stated_group_size(settings),
                          .reordered = settings.boolean_or("desc_act", false),
                          .varies = dynamic && !dynamic->members().empty(),
                          .zero_bias = settings.string_or(form, "").ends_with('2') ? 0 : 1}};
}

Unpacker awq_unpacker(const Field& settings, const std::string& path, KeyReview& review) {
  review.check(settings, path, {kGptqSettings, kGptqWithoutEffect});
  for (const std::string_view key : {"version", "format", "checkpoint_format"})
    require_form(settings, path, key, "gemm");
  if (settings.size_or("bits", 4) != 4 || settings.string_or("backend", "") == "llm-awq")
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{}: {}bits must be 4, and the backend must not be llm-awq", settings.file(),
                       path),
           "use a 4-bit checkpoint in AutoAWQ's gemm layout");
  return {"qweight", [size = stated_group_size(settings)](MatrixParts& parts) {
            return read_awq(parts, size);
          }};
}

}  // namespace plangate
