// SPDX-License-Identifier: Apache-2.0
// How far an int8 cache moves the logits from an f16 one. Any change rolls the rounding of int8
// activations again, so the bound is held on float weights, where only the cache differs.
#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "engine/hub/pack_cache.h"
#include "engine/text/perplexity.h"
#include "engine/text/tokenizer.h"
#include "fixtures/prompts.h"
#include "gates/runner/gate.h"
#include "oracle/exact/matrix.h"
#include "oracle/exact/oracle.h"

namespace plangate::gates {
namespace {

constexpr double kBound = 1e-3;
constexpr std::size_t kMostTokens = 2048;
constexpr std::size_t kTokensAtOnce = 64;
// A float pack of more weights would fill a disk, so the oracle stands in.
constexpr std::size_t kMostFloatWeights = 2'000'000'000;

std::vector<Token> tokens_for(const Context& context) {
  const Pack& pack = context.subject.pack;
  const std::size_t most = context.affordable_tokens(4e11, 16, kMostTokens);
  const std::optional<Tokenizer> tokenizer = load_tokenizer(pack.folder);
  if (!tokenizer && !context.options.text)
    return fixtures::random_tokens(most, pack.plan.model.vocabulary, context.options.seed);
  std::vector<Token> tokens =
      require_tokenizer(tokenizer, pack.folder.string())
          .encode(context.options.text.value_or(std::string(fixtures::prose())),
                  {.find_special = false});
  tokens.resize(std::min(tokens.size(), most));
  check_tokens(tokens, pack.plan.model.vocabulary, 0, most);
  return tokens;
}

// A pack with one kind of cache, on the target, or in the oracle's floats.
class Variant {
 public:
  Variant(const Context& context, Pack pack, KvType type, bool rotated, std::size_t positions,
          bool in_oracle)
      : pack_(std::move(pack)) {
    pack_.plan.policy.kv = type;
    pack_.plan.policy.kv_rotation = rotated;
    if (!in_oracle) {
      session_.emplace(context, positions, pack_, context.subject.open_target, context.pool);
      return;
    }
    oracle_ = oracle::open_in_floats(
        pack_, context.pool, [this](std::string_view name, std::size_t row, std::span<float> out) {
          std::ranges::copy(oracle::read_floats(pack_.container->at(name).view(), row),
                            out.begin());
        });
  }

  std::span<const float> feed(std::span<const Token> tokens) {
    return (session_ ? session_->engine : *oracle_).feed(tokens, Want::kAllLogits).logits;
  }

 private:
  Pack pack_;
  std::optional<Session> session_;
  std::unique_ptr<Forward> oracle_;
};

// Mean divergences from the f16 cache.
struct Divergence {
  double early = 0;  // Over the first quarter of the positions.
  double late = 0;   // Over the last.
  double all = 0;

  [[nodiscard]] Json to_json() const {
    return Json::object({{"short", early}, {"long", late}, {"all", all}});
  }
};

std::vector<Divergence> measure(const Context& context, const Pack& pack,
                                std::span<const Token> tokens,
                                std::initializer_list<bool> rotations, bool in_oracle) {
  Variant reference(context, pack, KvType::kF16, true, tokens.size(), in_oracle);
  std::deque<Variant> variants;
  for (const bool rotated : rotations)
    variants.emplace_back(context, pack, KvType::kInt8, rotated, tokens.size(), in_oracle);
  std::vector<Divergence> found(variants.size());
  const std::size_t words = pack.plan.model.vocabulary;
  const std::size_t quarter = ceil_div(tokens.size(), 4);
  for (std::size_t first = 0; first < tokens.size(); first += kTokensAtOnce) {
    const auto part = tokens.subspan(first, std::min(kTokensAtOnce, tokens.size() - first));
    const std::span<const float> expected = reference.feed(part);
    for (std::size_t i = 0; i < variants.size(); ++i) {
      const std::span<const float> actual = variants[i].feed(part);
      for (std::size_t row = 0; row < part.size(); ++row) {
        const double kld =
            kl_divergence(expected.subspan(row * words, words), actual.subspan(row * words, words));
        found[i].all += kld / static_cast<double>(tokens.size());
        if (first + row < quarter) found[i].early += kld / static_cast<double>(quarter);
        if (first + row + quarter >= tokens.size())
          found[i].late += kld / static_cast<double>(quarter);
      }
    }
  }
  return found;
}

Pack float_pack(const Context& context, const Path& cache) {
  const Pack& own = context.subject.pack;
  const SourceRef source =
      context.subject.source.value_or(source_at(own.folder, own.folder.string(), {}));
  Pack pack = load_pack(cached_pack(source, {WeightChoice::kFloat}, cache, context.pool));
  pack.plan.policy = own.plan.policy;
  pack.plan.policy.drafter = {};
  for (Step& step : pack.plan.ops) {
    if (step.op == OpKind::kAttnStep || step.op == OpKind::kGdnStep)
      step.executor = own.plan.find_step(step.role, step.op)->executor;
  }
  return pack;
}

}  // namespace

void kv_gate(const Context& context, Result& result) {
  const Pack& pack = context.subject.pack;
  if (!pack.plan.model.has(Mixer::kAttn)) {
    result.summary = "this model has no KV cache";
    return;
  }
  const std::vector<Token> tokens = tokens_for(context);
  const bool rotated = pack.plan.policy.kv_rotation;
  const bool large = pack.plan.weights_per_token() > kMostFloatWeights;
  const TempFolder scratch;
  const Path cache = context.options.baselines_dir.empty()
                         ? scratch.path()
                         : context.options.baselines_dir.parent_path();
  const std::vector<Divergence> floats =
      measure(context, large ? pack : float_pack(context, cache), tokens, {true, false}, large);
  const Divergence packed = measure(context, pack, tokens, {rotated}, false).front();
  const Divergence& held = floats[rotated ? 0 : 1];
  for (const auto& [family, kld] :
       {std::pair{"short context", held.early}, {"long context", held.late}}) {
    result.count(family);
    if (!(kld <= kBound))
      result.fail(
          family,
          fmt::format("the mean KL divergence from an f16 cache is {:.3g}, and the bound is {}",
                      kld, kBound));
  }
  result.figures = Json::object({{"tokens", tokens.size()},
                                 {"bound", kBound},
                                 {"float_weights", held.to_json()},
                                 {"without_rotation", floats.back().to_json()},
                                 {"end_to_end", packed.to_json()}});
  result.summary = fmt::format(
      "{} tokens on float weights: KLD {:.2g} in the first quarter and {:.2g} in the last",
      tokens.size(), held.early, held.late);
  result.notes.push_back(fmt::format(
      "over all tokens: {:.2g}; without the rotation {:.2g}; with the pack's own weights {:.2g}",
      held.all, floats.back().all, packed.all));
  if (large)
    result.notes.emplace_back("a float pack would be too large, so that path ran in the oracle");
  if (!context.options.text) result.notes.emplace_back("for a longer context, give --text FILE");
}

}  // namespace plangate::gates
