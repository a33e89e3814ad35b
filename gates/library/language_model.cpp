// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/utf8.h"
#include "engine/draft/draft_loop.h"
#include "engine/text/tokenizer.h"
#include "gates/library/boundary.h"
#include "gates/runner/services.h"

namespace plangate::api {

struct Opened {
  explicit Opened(const ModelOptions& options)
      : name(options.model),
        pool(options.threads),
        pack(open_model(options, all_services(), pool).pack),
        tokenizer(load_tokenizer(pack.folder)) {}

  [[nodiscard]] const Tokenizer& words() const { return require_tokenizer(tokenizer, name); }
  [[nodiscard]] std::string text_of_ids(std::span<const Token> ids) const {
    if (!ids.empty()) check_tokens(ids, pack.plan.model.vocabulary, 0, ids.size());
    std::string text;
    for (const Token token : ids) text += words().decode(token);
    return repair_utf8(text);
  }

  std::string name;
  ThreadPool pool;
  Pack pack;
  std::optional<Tokenizer> tokenizer;
};

namespace {

// A flag that is set for this object's lifetime.
class Raised {
 public:
  explicit Raised(bool& flag) : flag_(flag) { flag_ = true; }
  Raised(const Raised&) = delete;
  Raised& operator=(const Raised&) = delete;
  ~Raised() { flag_ = false; }

 private:
  bool& flag_;
};

plangate::Sampling checked(const Sampling& given) {
  if (!(given.temperature >= 0 && std::isfinite(given.temperature) && given.top_p > 0 &&
        given.top_p <= 1))
    refuse(Reason::kUsage,
           fmt::format("sampling cannot have a temperature of {} and a top_p of {}",
                       given.temperature, given.top_p),
           "give a temperature of 0 or more, and a top_p above 0 and at most 1");
  return {given.temperature, given.top_k, given.top_p, given.seed};
}

}  // namespace

std::uint32_t sample(std::span<const float> logits, const Sampling& sampling,
                     std::size_t position) {
  return translated([&]() -> Token {
    if (logits.empty())
      refuse(Reason::kUsage, "there are no logits to sample from",
             "ask the step for Want::kLastLogits");
    const plangate::Sampling own = checked(sampling);
    const Token best = host_kernels(best_isa()).argmax(logits.data(), logits.size());
    if (!std::isfinite(logits[best]))
      refuse(Reason::kLogitsNotFinite, fmt::format("the best logit is {}", logits[best]),
             "check the weights and the target with `plangate gate`");
    return own.temperature == 0 ? best : plangate::sample(logits, own, position);
  });
}

struct Model::State : Opened {
  explicit State(const ModelOptions& options)
      : Opened(options),
        target(all_services().target(options.target, options.target_options())(
            {pool, &pack.plan, pack.folder / "kernels"})) {
    verify_weights(pack, pool);
    model.emplace(pack, *target, pool);
  }

  // A drafted pass is still in hand while its tokens are streamed.
  void require_idle() const {
    if (generating)
      refuse(Reason::kUsage, "the model was used from inside on_token",
             "return false from on_token, and use it once generate has returned");
  }

  bool generating = false;
  std::unique_ptr<Target> target;
  std::optional<plangate::Model> model;
};

struct Sequence::State {
  State(std::shared_ptr<Model::State> model, std::size_t context)
      : owner(std::move(model)), sequence(*owner->model, context) {}

  std::shared_ptr<Model::State> owner;
  plangate::Sequence sequence;
};

struct Snapshot::State {
  std::shared_ptr<const void> owner;
  plangate::Snapshot snapshot;
};

Model::Model(const std::string& model, const Options& options) : Model(model, options, {}) {}
Model::Model(const std::string& model, const Options& options,
             const std::vector<std::string>& accepted_keys)
    : state_(translated(
          [&] { return std::make_shared<State>(options_for(model, options, accepted_keys)); })) {}

std::size_t Model::vocabulary() const { return state_->pack.plan.model.vocabulary; }
std::size_t Model::context() const { return state_->pack.plan.model.context; }
const std::vector<std::uint32_t>& Model::stop_tokens() const {
  return state_->pack.plan.model.stop_tokens;
}

std::vector<std::uint32_t> Model::tokenize(std::string_view text) const {
  return translated([&] { return state_->words().encode(text); });
}

std::string Model::detokenize(std::span<const std::uint32_t> ids) const {
  return translated([&] { return state_->text_of_ids(ids); });
}

std::vector<Prediction> Model::step(std::span<const Feed> feeds) {
  static_assert(static_cast<int>(Want::kAllLogits) == static_cast<int>(plangate::Want::kAllLogits));
  return translated([&] {
    state_->require_idle();
    std::vector<plangate::Feed> own;
    for (const Feed& feed : feeds) {
      if (feed.sequence == nullptr || !feed.sequence->state_)
        refuse(Reason::kUsage, "a feed has no sequence", "point it at a sequence of this model");
      own.push_back({&feed.sequence->state_->sequence, feed.ids,
                     static_cast<plangate::Want>(feed.want),
                     feed.generated ? Phase::kGeneration : Phase::kPrompt});
    }
    std::vector<Prediction> predictions;
    for (const auto& [logits, best] : state_->model->step(own))
      predictions.push_back({logits, best});
    return predictions;
  });
}

Sequence::Sequence(const Model& model, std::size_t context)
    : state_(translated([&] {
        return std::make_unique<State>(model.state_, std::min(context, model.context()));
      })) {}
Sequence::Sequence(Sequence&& other) noexcept = default;
Sequence& Sequence::operator=(Sequence&& other) noexcept = default;
Sequence::~Sequence() = default;

std::span<const std::uint32_t> Sequence::ids() const { return state_->sequence.tokens(); }

Generated Sequence::generate(std::span<const std::uint32_t> prompt,
                             const GenerateOptions& options) {
  return translated([&] {
    plangate::Sequence& sequence = state_->sequence;
    const Opened& opened = *state_->owner;
    const Plan& plan = opened.pack.plan;
    state_->owner->require_idle();
    if (options.max_tokens > kMaxContext)
      refuse(Reason::kContextExceeded,
             fmt::format("max_tokens is {}, and the sequence has room for {} positions",
                         options.max_tokens, sequence.room()),
             "ask for fewer tokens");
    check_context(sequence.position() + positions_needed(prompt.size(), options.max_tokens),
                  sequence.position() + sequence.room());
    const Raised busy(state_->owner->generating);
    Generated result;
    Utf8Stream stream;
    bool cancelled = false;
    plangate::GenerateOptions own{.max_tokens = options.max_tokens,
                                  .sampling = checked(options.sampling)};
    if (!options.ignore_stop_tokens) own.stop_tokens = plan.model.stop_tokens;
    own.is_cancelled = [&] { return cancelled; };
    own.on_token = [&](Token token) {
      const std::string text = opened.tokenizer && !own.stops_at(token)
                                   ? stream.push(opened.tokenizer->decode(token))
                                   : "";
      result.text += text;
      cancelled = options.on_token && !options.on_token(token, text);
    };
    result.ids = plan.policy.drafter.head == DraftSource::kNone
                     ? plangate::generate(sequence, prompt, own)
                     : DraftLoop(sequence, *drafter_for(plan, sequence), plan.policy.drafter)
                           .generate(prompt, own);
    result.text += stream.finish();
    return result;
  });
}

void Sequence::reset() {
  translated([&] { state_->owner->require_idle(); });
  state_->sequence.reset();
}

Snapshot Sequence::snapshot() {
  return translated([&] {
    state_->owner->require_idle();
    return Snapshot(std::make_shared<Snapshot::State>(
        Snapshot::State{state_->owner, state_->sequence.snapshot()}));
  });
}

void Sequence::restore(const Snapshot& snapshot) {
  translated([&] {
    state_->owner->require_idle();
    state_->sequence.restore(snapshot.state_->snapshot);
  });
}

struct LanguageModel::State : Opened {
  State(const ModelOptions& options, std::size_t context)
      : Opened(options),
        runner(options, all_services(), pack, pool, std::min(context, pack.plan.model.context)) {}

  Runner runner;
};

LanguageModel::LanguageModel(const std::string& model, const Options& options, std::size_t context)
    : LanguageModel(model, options, context, {}) {}
LanguageModel::LanguageModel(const std::string& model, const Options& options, std::size_t context,
                             const std::vector<std::string>& accepted_keys)
    : state_(translated([&] {
        return std::make_unique<State>(options_for(model, options, accepted_keys), context);
      })) {}
LanguageModel::LanguageModel(LanguageModel&& other) noexcept = default;
LanguageModel& LanguageModel::operator=(LanguageModel&& other) noexcept = default;
LanguageModel::~LanguageModel() = default;

std::vector<std::uint32_t> LanguageModel::tokenize(std::string_view text) const {
  return translated([&] { return state_->words().encode(text); });
}

std::vector<float> LanguageModel::logits(std::span<const std::uint32_t> ids) {
  return translated([&] {
    state_->runner.forward().reset();
    const std::span<const float> rows =
        state_->runner.forward().feed(ids, plangate::Want::kAllLogits).logits;
    return std::vector(rows.begin(), rows.end());
  });
}

std::string LanguageModel::generate(std::string_view prompt, std::size_t max_tokens) {
  const std::vector<Token> ids = tokenize(prompt);
  return translated([&] {
    state_->runner.forward().reset();
    const plangate::GenerateOptions options{.max_tokens = max_tokens,
                                            .stop_tokens = state_->pack.plan.model.stop_tokens};
    std::vector<Token> made = plangate::generate(state_->runner.forward(), ids, options);
    if (!made.empty() && options.stops_at(made.back())) made.pop_back();
    return state_->text_of_ids(made);
  });
}

}  // namespace plangate::api
