// SPDX-License-Identifier: Apache-2.0
#include "engine/import/packer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/chat.h"
#include "engine/import/tensor_encoder.h"
#include "engine/plan/pack.h"
#include "engine/text/sampling_defaults.h"
#include "engine/text/tokenizer.h"

namespace plangate {
namespace {

constexpr std::size_t kWeightsBetweenReleases = 1 << 24;

void write_tokenizer(const Source& source, const Path& folder) {
  std::optional<TokenizerSpec> spec;
  try {
    spec = source.tokenizer();
  } catch (const Refusal& refusal) {
    if (refusal.reason() != Reason::kFeatureUnsupported) throw;
    notice(
        fmt::format("packing without a tokenizer, so only --ids will work: {}", refusal.detail()));
  }
  if (!spec) return;
  write_file(folder / kTokenizerFile, to_json(*spec).dump_compact());
  const Tokenizer checked(*std::move(spec));
  write_chat_settings(chat_or_notice(source), folder);
}

// What a person should hear of, once for the whole pack.
class Remarks {
 public:
  void add(const TensorSpec& spec, const SourceTensor& source, const EncodedTensor& encoded) {
    const Kind kind = encoded.info.format.kind;
    if (encoded.all_zero && spec.use != Use::kParameter) zeros_.push_back(spec.name);
    if (source.read_codes && source.code_format.kind == Kind::kT2 && kind == Kind::kI4)
      widened_.push_back(spec.name);
    if (encoded.fidelity.truncated_scales != 0) truncated_.push_back(spec.name);
    if (encoded.fidelity.exact) return;
    rounded_.push_back(spec.name);
    if (encoded.fidelity.error >= worst_error_)
      worst_ =
          fmt::format("{:.2g}% in {} ({})", 100 * encoded.fidelity.error, spec.name, name_of(kind));
    worst_error_ = std::max(worst_error_, encoded.fidelity.error);
  }

  void say(std::string_view recipe) const {
    if (!rounded_.empty())
      notice(fmt::format("lossy: rounded {} matrices; the largest relative error is {}",
                         rounded_.size(), worst_));
    say_of(truncated_,
           "lossy: kernels drop the low bits of scales far below their row's largest, in");
    if (recipe.starts_with(name_of(WeightChoice::kAuto)))
      say_of(widened_,
             "t2 cannot hold code 3 or unequal scales in a group, so widened to i4, without loss:");
    say_of(zeros_, "warning: every weight is zero in");
  }

 private:
  static void say_of(const std::vector<std::string>& tensors, std::string_view what) {
    constexpr std::size_t kShown = 3;
    if (tensors.empty()) return;
    const std::string more =
        tensors.size() > kShown ? fmt::format(" and {} more", tensors.size() - kShown) : "";
    notice(fmt::format("{} {}{}", what,
                       join(std::span(tensors).first(std::min(kShown, tensors.size()))), more));
  }

  std::vector<std::string> rounded_, truncated_, widened_, zeros_;
  std::string worst_;
  double worst_error_ = 0;
};

void check_replaceable(const Path& destination) {
  if (!is_present(destination)) return;
  const auto refuse_for = [&](std::string_view what) {
    refuse(Reason::kOutputExists, fmt::format("{} {}", destination.string(), what),
           "give a new or empty folder; only a pack is ever replaced");
  };
  if (!is_folder(destination)) refuse_for("exists, and is not a folder");
  const bool pack = is_pack(destination);
  for (const Path& entry : list_folder(destination)) {
    const std::string name = entry.filename();
    const bool ours = name == kConfigFile || name == kContainerFile || name == kPlanFile ||
                      name == kTokenizerFile || name == kSamplingFile || name == kChatFile;
    if (!pack || !ours) refuse_for(fmt::format("holds {}, which packing would remove", name));
  }
  check_output_folder(destination);
}

}  // namespace

void write_pack(const Source& source, const Recipe& recipe, const PlanEdit& edit,
                const Path& folder, ThreadPool& pool) {
  std::vector<PackEntry> entries;
  for (const TensorSpec& spec : tensor_table(source.config)) {
    const SourceTensor& tensor = source.tensors.at(spec.name);
    entries.push_back({spec, tensor, attempts_for(spec, tensor, recipe)});
  }
  write_entries(source, std::move(entries), recipe.name(), edit, folder, pool);
}

void write_entries(const Source& source, std::vector<PackEntry> entries, std::string_view recipe,
                   const PlanEdit& edit, const Path& folder, ThreadPool& pool) {
  write_tokenizer(source, folder);
  write_sampling_defaults(source.sampling, folder);
  std::stable_partition(entries.begin(), entries.end(),
                        [](const PackEntry& entry) { return entry.spec.use != Use::kParameter; });
  std::vector<std::string> tensor_names;
  std::size_t total = 0;
  for (const PackEntry& entry : entries) {
    tensor_names.push_back(entry.spec.name);
    total += entry.tensor.rows() * entry.tensor.cols();
  }

  ContainerWriter writer(folder / kContainerFile, tensor_names);
  TensorEncoder encoder(writer, pool, source.origin);
  Remarks remarks;

  {
    Progress progress("packing");
    std::size_t done = 0;
    std::size_t released = 0;
    for (const auto& [spec, tensor, attempts, input] : entries) {
      if (spec.name.starts_with(kTwinPrefix)) writer.share_equal_tensors();
      const EncodedTensor encoded = encoder.encode(spec, tensor, attempts, input);
      remarks.add(spec, tensor, encoded);

      // Each release walks every file's pages, so small tensors share one.
      if (done - released > kWeightsBetweenReleases) {
        for (const auto& file : source.files) file->release_pages();
        released = done;
      }
      progress.update(done += tensor.rows() * tensor.cols(), total);
    }
  }
  writer.commit(recipe, source.rope ? to_json(*source.rope).dump_compact() : "");
  Json config = to_json(source.config);
  if (!source.accepted_keys.empty()) config["accepted_keys"] = Json::array(source.accepted_keys);
  write_file(folder / kConfigFile, config.dump());
  Plan plan = derive_plan(source.config, Container(folder / kContainerFile).index());
  if (edit) edit(plan);
  write_file(folder / kPlanFile, to_json(plan).dump());
  remarks.say(recipe);
}

std::vector<std::string> accepted_keys_of(const Path& pack) {
  // A graph's pack may have no config.
  if (!is_present(pack / kConfigFile)) return {};
  const Json json = read_json(pack / kConfigFile);
  const JsonOrigin origin{(pack / kConfigFile).string(), Reason::kConfigInvalid,
                          "pack the model again"};
  const auto listed = Field(json, origin).find("accepted_keys");
  if (!listed) return {};
  const std::vector<Field> items = listed->items();
  std::vector<std::string> keys;
  keys.reserve(items.size());
  for (const Field& item : items) keys.push_back(item.string());
  return keys;
}

void notice_accepted_keys(const std::vector<std::string>& keys) {
  if (!keys.empty())
    notice("warning: the source's unknown keys were accepted, and are not applied: " + join(keys));
}

void replace_pack(const Path& destination, const std::function<void(const Path&)>& write) {
  check_replaceable(destination);
  TempFolder staged(destination);
  write(staged.path());
  check_replaceable(destination);
  staged.move_to(destination);
}

void pack_to(const Source& source, const Recipe& recipe, const PlanEdit& edit,
             const Path& destination, ThreadPool& pool) {
  std::error_code ignored;
  if (std::filesystem::equivalent(destination, source.origin, ignored)) {
    refuse(Reason::kOutputExists, fmt::format("{} is the source itself", destination.string()),
           "give another folder");
  }
  replace_pack(destination,
               [&](const Path& folder) { write_pack(source, recipe, edit, folder, pool); });
}

}  // namespace plangate
