// SPDX-License-Identifier: Apache-2.0
// The exact oracle against the float oracle. The other gates show that targets follow the contract;
// this one, that the contract computes the model.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/open/torch.h"
#include "engine/text/tokenizer.h"
#include "fixtures/prompts.h"
#include "gates/checks/math/closeness.h"
#include "gates/runner/gate.h"
#include "oracle/exact/oracle.h"

namespace plangate::gates {
namespace {

// Of the largest logit. Float32 rounding gives about 1e-6, and the subtlest known mistake 3e-2.
constexpr double kFloatPathBound = 2e-5;
constexpr double kFloatPathProducts = 2e10;
constexpr std::size_t kChunkTokens = 256;
constexpr double kChunks = 4;

struct Scheme {
  std::string_view name;
  MathBounds bounds;
};

// docs/gates.md gives the reasons.
constexpr Scheme kFloatScheme{"float", {1e-4, 1e-3, 0.97, 1.005}};
constexpr Scheme kEightBitScheme{"int8", {2e-2, 0.25, 0.85, 1.05}};
constexpr Scheme kFourBitScheme{"int4", {0.5, 5, 0.5, 1.6}};

// By the coarsest rounding in the pack. Weights that are kept exactly leave only int8 activations.
const Scheme& scheme_of(const Container& container) {
  const Scheme* scheme = &kFloatScheme;
  for (const StoredTensor& tensor : container.tensors()) {
    const Kind kind = tensor.info.format.kind;
    if (is_quantised(kind) && kind != Kind::kI8 && !tensor.fidelity.exact) return kFourBitScheme;
    if (is_quantised(kind)) scheme = &kEightBitScheme;
  }
  return *scheme;
}

// With no tokenizer and no text, the ids are seeded.
Sequences sequences_for(const Context& context) {
  const Pack& pack = context.subject.pack;
  const std::optional<std::string>& text = context.options.text;
  const std::optional<Tokenizer> tokenizer = load_tokenizer(pack.folder);
  const std::vector<Token> tokens =
      !tokenizer && !text
          ? fixtures::random_tokens(kChunkTokens, pack.plan.model.vocabulary, context.options.seed)
          : require_tokenizer(tokenizer, pack.folder.string())
                .encode(text ? *text : fixtures::prose(), {.find_special = false});
  const std::size_t length = std::min(kChunkTokens, pack.plan.model.context);
  const auto most = static_cast<std::size_t>(std::ceil(kChunks * context.options.budget));
  Sequences chunks;
  for (std::size_t first = 0; chunks.empty() || (first < tokens.size() && chunks.size() < most);
       first += length) {
    const auto chunk = std::span(tokens).subspan(first, std::min(length, tokens.size() - first));
    check_tokens(chunk, pack.plan.model.vocabulary, 0, length);
    chunks.emplace_back(chunk.begin(), chunk.end());
    if (tokenizer) chunks.back().front() = tokenizer->bos().value_or(chunk.front());
  }
  return chunks;
}

void fail_at_layer(std::string_view path, const Closeness& found, const std::string& problem,
                   Result& result) {
  const std::size_t layer = found.steepest_layer();
  result.fail(fmt::format("the {} path, layer {}", path, layer),
              fmt::format("{}; the relative error of the layers' output grows most there, from "
                          "{:.2g} to {:.2g}, and ends at {:.2g}",
                          problem, layer == 0 ? 0 : found.layer_errors[layer - 1],
                          found.layer_errors[layer], found.layer_errors.back()));
  result.failures.back().where = Json::object({{"path", path}, {"layer", layer}});
}

Closeness check_float_path(const Context& context, const Baseline& baseline,
                           const Sequences& sequences, Result& result) {
  const Source source = context.subject.source->open();
  Pack pack = context.subject.pack;
  pack.plan.policy.kv = KvType::kF32;
  const auto forward = oracle::open_in_floats(
      pack, context.pool, [&](std::string_view name, std::size_t row, std::span<float> out) {
        source.tensors.find(name)->second.read_floats(row, out);
      });
  Closeness found =
      measure_closeness(*forward, pack.plan.model, baseline, sequences,
                        context.affordable_tokens(kFloatPathProducts, 8, kChunkTokens));
  for (std::size_t i = 0; i < found.tokens; ++i) result.count("tokens on the float path");
  if (found.worst_logit > kFloatPathBound)
    fail_at_layer("float", found,
                  fmt::format("a logit is off by {:.3g} of the largest, and the bound is {}",
                              found.worst_logit, kFloatPathBound),
                  result);
  return found;
}

Closeness check_own_path(const Context& context, const Baseline& baseline,
                         const Sequences& sequences, const MathBounds& bounds, Result& result) {
  const Pack& pack = context.subject.pack;
  Closeness found = measure_closeness(*oracle::open(pack, context.pool), pack.plan.model, baseline,
                                      sequences, ~std::size_t{0});
  for (std::size_t i = 0; i < found.tokens; ++i) result.count("tokens as packed");
  std::vector<std::string> broken;
  const auto require = [&](bool holds, std::string_view what, double value, double bound) {
    if (!holds)
      broken.push_back(fmt::format("{} is {:.4g} against a bound of {}", what, value, bound));
  };
  const double ratio = found.perplexity / found.float_perplexity;
  require(found.mean_kld <= bounds.mean_kld, "mean KLD", found.mean_kld, bounds.mean_kld);
  require(found.p99_kld <= bounds.p99_kld, "its 99th percentile", found.p99_kld, bounds.p99_kld);
  require(found.top1_agreement >= bounds.top1_agreement, "top-1 agreement", found.top1_agreement,
          bounds.top1_agreement);
  require(ratio <= bounds.perplexity_ratio, "perplexity over float's", ratio,
          bounds.perplexity_ratio);
  if (!broken.empty()) fail_at_layer("packed", found, join(broken, "; "), result);
  return found;
}

}  // namespace

void math_gate(const Context& context, Result& result) {
  const std::optional<Path> program = torch_program();
  if (!context.subject.source || !program) {
    result.summary = program
                         ? "it needs the source: give that as MODEL, or with --source"
                         : "this build has no float oracle: install libtorch-dev, and build again";
    return;
  }
  const ModelConfig& model = context.plan().model;
  if (const auto difference =
          first_difference(to_json(context.subject.source->open().config), to_json(model)))
    return result.fail("the pack's config, against its source", *difference);
  const Sequences sequences = sequences_for(context);
  const Baseline baseline(*program, *context.subject.source, sequences,
                          context.options.baselines_dir, context.pool.size());
  const Scheme& scheme = scheme_of(*context.subject.pack.container);
  const MathBounds bounds = context.options.math_bounds.value_or(scheme.bounds);
  const Closeness floats = check_float_path(context, baseline, sequences, result);
  const Closeness packed = check_own_path(context, baseline, sequences, bounds, result);
  if (context.options.math_bounds) result.notes.emplace_back("the bounds are the caller's own");
  result.figures =
      Json::object({{"scheme", scheme.name},
                    {"bounds", Json::object({{"float_path", kFloatPathBound},
                                             {"mean_kld", bounds.mean_kld},
                                             {"p99_kld", bounds.p99_kld},
                                             {"top1_agreement", bounds.top1_agreement},
                                             {"perplexity_ratio", bounds.perplexity_ratio}})},
                    {"float_path", floats.to_json()},
                    {"packed", packed.to_json()}});
  result.summary = fmt::format(
      "float path within {:.1e}; {}: KLD {:.2g} (99%: {:.2g}), top-1 {:.1f}%, perplexity {:+.2f}%; "
      "error grows most in layer {}",
      floats.worst_logit, scheme.name, packed.mean_kld, packed.p99_kld, 100 * packed.top1_agreement,
      100 * (packed.perplexity / packed.float_perplexity - 1), packed.steepest_layer());
}

}  // namespace plangate::gates
