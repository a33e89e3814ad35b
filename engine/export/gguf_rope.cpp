// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <limits>
#include <string>
#include <vector>

#include "engine/base/portable_math.h"
#include "engine/base/progress.h"

namespace plangate {
namespace {

// GGUF rounds the base and the factor to floats, and each frequency is rounded once on each side.
constexpr float kRopeRounding = 4 * std::numeric_limits<float>::epsilon();

// For a source that has frequencies alone. Published settings have few digits.
RopeSettings guess_rope(const std::vector<float>& frequencies) {
  const auto short_form = [](double value) {
    return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr);
  };
  const auto pairs = static_cast<double>(frequencies.size());
  if (pairs < 2 || frequencies.front() > 1 || frequencies.back() < 1e-12F ||
      frequencies.front() < 2 * frequencies.back())
    return {};
  const double first = frequencies.front();
  return {.theta = short_form(
              portable_exp(portable_log(first / frequencies.back()) * pairs / (pairs - 1))),
          .scaling = first == 1 ? RopeScaling::kDefault : RopeScaling::kLinear,
          .factor = short_form(1 / first)};
}

// What divides each frequency of the keys to give the model's own. False if one is off by a bit.
bool add_rope_divisors(const std::vector<float>& plain, const std::vector<float>& wanted,
                       std::span<const std::string_view> tensors, GgufWriter& writer) {
  std::vector<float> divisors;
  divisors.reserve(plain.size());
  bool exact = true;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const float nearest = plain[i] / wanted[i];
    const std::array near{nearest, std::nextafter(nearest, 0.0F),
                          std::nextafter(nearest, INFINITY)};
    const auto* found =
        std::ranges::find_if(near, [&](float d) { return plain[i] / d == wanted[i]; });
    exact = exact && found != near.end();
    divisors.push_back(found != near.end() ? *found : nearest);
  }
  for (const std::string_view name : tensors)
    writer.add_tensor(name, std::array{divisors.size()}, 0, divisors.size() * sizeof(float),
                      [divisors](OutputFile& out) { out.append(bytes_of(divisors)); });
  return exact;
}

bool nearly_equal(const std::vector<float>& written, const std::vector<float>& wanted) {
  return std::ranges::equal(written, wanted,
                            [](float a, float b) { return std::abs(a - b) <= kRopeRounding * a; });
}

void add_local_rope(const Source& source, const std::string& prefix, GgufWriter& writer) {
  const std::vector<float> wanted = source.tensors.find(kLocalRopeName)->second.all_floats();
  const auto theta = static_cast<float>(guess_rope(wanted).theta);
  if (!nearly_equal(rope_frequencies({.theta = theta}, 2 * wanted.size(), source.origin), wanted))
    refuse_export(source, "a scaled rope in the layers that have a window (rope_parameters)");
  writer.add_float(prefix + "freq_base_swa", theta);
}

std::string unusual_rope(const RopeSettings& rope) {
  const RopeSettings usual;
  if (rope.scaling == RopeScaling::kLlama3 || rope.scaling == RopeScaling::kLongRope)
    return fmt::format("the rope_type {}", name_of(rope.scaling));
  if (rope.scaling == RopeScaling::kYarn && !rope.whole_ramp_ends) return "YaRN's truncate off";
  if (rope.scaling == RopeScaling::kYarn &&
      (rope.beta_fast != usual.beta_fast || rope.beta_slow != usual.beta_slow))
    return fmt::format("YaRN's beta_fast {} and beta_slow {}", rope.beta_fast, rope.beta_slow);
  return "rope frequencies of its own (rope_freqs)";
}

}  // namespace

void add_rope_keys(const Source& source, const LlamaCppModel& model, GgufWriter& writer) {
  const std::string prefix = fmt::format("{}.rope.", model.architecture);
  if (source.config.window.own_rope) add_local_rope(source, prefix, writer);
  const std::vector<float> wanted = source.tensors.find(kRopeName)->second.all_floats();
  const RopeSettings given = source.rope.value_or(guess_rope(wanted));
  const auto key = [&](const std::string& name, double value) {
    writer.add_float(prefix + name, static_cast<float>(value));
    return static_cast<float>(value);
  };
  // llama.cpp takes YaRN's betas from its command line, so `written` keeps their defaults.
  RopeSettings written{.theta = key("freq_base", given.theta)};
  double gain = 1;
  if (given.scaling == RopeScaling::kLinear || given.scaling == RopeScaling::kYarn) {
    written.scaling = given.scaling;
    writer.add_string(prefix + "scaling.type", name_of(given.scaling));
    written.factor = key("scaling.factor", given.factor);
  }
  if (given.scaling == RopeScaling::kYarn) {
    written.original_context = std::floor(std::min<double>(given.original_context, kMaxContext));
    writer.add_size(prefix + "scaling.original_context_length",
                    std::lround(written.original_context));
    gain = yarn_gain(written.factor);
  }
  const AttentionConfig& attention = source.config.attention;
  if (static_cast<float>(gain) != attention.rope_gain)
    key("scaling.attn_factor", attention.rope_gain / gain);

  const std::vector<float> plain = rope_frequencies(written, attention.rotary_dims, source.origin);
  if (plain == wanted) return;
  if (!model.rope_divisors.empty()) {
    if (add_rope_divisors(plain, wanted, model.rope_divisors, writer)) return;
  } else if (!nearly_equal(plain, wanted)) {
    refuse_export(source, unusual_rope(given));
  }
  notice("lossy: GGUF gives some rope frequencies only to within their last bits");
}

}  // namespace plangate
