// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/llm/assemble.h"

#include <utility>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::experiments {

CpuModel::CpuModel(Pack own, ThreadPool& pool, std::size_t context)
    : pack(std::move(own)),
      target(cpu::open_target(best_isa(), pool)),
      engine(pack, *target, pool, context) {}

std::vector<float> CpuModel::logits(std::span<const Token> tokens, std::size_t first) {
  engine.reset();
  if (first != 0) engine.feed(tokens.first(first), Want::kNothing);
  const std::span<const float> rows = engine.feed(tokens.subspan(first), Want::kAllLogits).logits;
  return {rows.begin(), rows.end()};
}

std::vector<PackEntry> unquantised_entries(const Source& source) {
  std::vector<PackEntry> entries;
  for (const TensorSpec& spec : tensor_table(source.config)) {
    const SourceTensor& tensor = source.tensors.at(spec.name);
    entries.push_back(
        {spec, tensor,
         attempts_for(spec, tensor,
                      {tensor.read_codes ? WeightChoice::kAuto : WeightChoice::kFloat})});
  }
  return entries;
}

std::vector<PackEntry> quantised_entries(const Candidate& candidate, const SchemeOf& scheme_of,
                                         const Ranges& ranges) {
  const ModelConfig& config = candidate.floats.config;
  std::vector<PackEntry> entries;
  for (const TensorSpec& spec : tensor_table(config)) {
    const SourceTensor& tensor = candidate.floats.tensors.at(spec.name);
    if (!takes_scheme(spec)) {
      entries.push_back(
          {spec, tensor,
           attempts_for(spec, tensor,
                        {spec.use == Use::kSensitive ? WeightChoice::kFloat : WeightChoice::kI8})});
      continue;
    }
    const Scheme scheme = scheme_of(spec);
    const auto given = candidate.codes.find(spec.name);
    const bool keeps_codes =
        given != candidate.codes.end() && given->second.format.kind == kind_of(scheme);
    const Range range =
        is_static(scheme)
            ? ranges.at({spec.layer, spec.role, config.hadamard.folded.contains(spec.name)})
            : Range();
    entries.push_back(
        {spec, tensor,
         keeps_codes
             ? std::vector{given->second}
             : attempts_for(spec, tensor,
                            {kind_of(scheme) == Kind::kI4 ? WeightChoice::kI4 : WeightChoice::kI8}),
         range.format(input_of(scheme))});
  }
  return entries;
}

void assemble(const Source& source, std::vector<PackEntry> decode,
              std::span<const PackEntry> prefill, const Path& folder, ThreadPool& pool) {
  for (const PackEntry& entry : prefill) {
    if (may_have_twin(entry.spec))
      decode.emplace_back(entry).spec.name = twin_name(entry.spec.name);
  }
  const QuietNotices quiet;
  write_entries(source, std::move(decode), kExperimentRecipe, {}, folder, pool);
}

Ranges calibrate(const Candidate& candidate, Scheme scheme, const Sequences& sequences,
                 const Path& scratch, ThreadPool& pool) {
  if (!is_static(scheme)) return {};
  const TempFolder folder(scratch);
  assemble(candidate.floats,
           quantised_entries(candidate,
                             [](const TensorSpec& /*spec*/) { return Scheme::kW8A8Dynamic; }, {}),
           {}, folder.path(), pool);
  CpuModel model(load_pack(folder.path()), pool, sequences.front().size());
  Ranges ranges;
  model.engine.observe([&](const OpTrace& op) {
    if (op.op == OpKind::kQuantize)
      ranges[{op.layer, op.role, op.label == "rotated"}].cover(op.values);
  });
  Progress progress("calibrating");
  for (std::size_t done = 0; const std::vector<Token>& sequence : sequences) {
    model.engine.reset();
    model.engine.feed(sequence, Want::kNothing);
    progress.update(++done, sequences.size());
  }
  return ranges;
}

}  // namespace plangate::experiments
