// SPDX-License-Identifier: Apache-2.0
// What may be said of a MODEL, and what that opens.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/graph.h"
#include "engine/hub/hub.h"
#include "engine/hub/pack_cache.h"
#include "engine/runtime/engine.h"

namespace plangate {

// What the engine's commands need from the parts that the engine may not include.
struct Services {
  std::function<SourceRef(std::string_view name, std::uint64_t seed)> fixture;
  std::function<std::unique_ptr<Forward>(const Pack&, ThreadPool&)> oracle;
  std::function<std::vector<std::vector<float>>(const graph::Component&,
                                                std::span<const std::vector<float>>, ThreadPool&)>
      graph_oracle;
  // Refuses a --target that names nothing.
  std::function<TargetOpener(const std::string& spec, const TargetOptions&)> target;
  std::string target_names;  // For the help.
};

struct ModelOptions {
  std::string model;
  std::optional<WeightChoice> weights;
  std::optional<std::size_t> group;
  SourceOptions source_options;
  std::optional<KvType> kv;
  std::optional<DraftSource> draft;
  std::size_t draft_k = 0;
  std::optional<double> draft_tau;
  std::size_t verify_rows = 0;
  std::optional<DraftTree> draft_tree;
  bool auto_rows = false;
  std::string draft_model;
  std::optional<Path> plan_file;
  bool derive = false;
  std::size_t max_rows = 0;
  std::size_t kernel_rows = 0;
  std::optional<Expansion> expansion;
  std::vector<OpKind> on_host;
  bool single_steps = false;
  std::map<std::string, std::size_t> axes;  // Of a graph.
  std::string target = "cpu";
  TargetOptions given_target_options;
  std::size_t threads = usable_cores();
  std::size_t seed = 0;
  Path cache_dir;
  bool json = false;

  [[nodiscard]] Recipe recipe() const;
  [[nodiscard]] Path pack_cache() const {
    return cache_dir.empty() ? default_pack_cache() : cache_dir;
  }
  // With MODEL as the pack whose kernels are meant.
  [[nodiscard]] TargetOptions target_options() const;
  // Nothing unless MODEL is a graph. Refuses options that are only for language models.
  [[nodiscard]] std::optional<graph::Model> open_graph(
      std::map<std::string, graph::Shape> given = {}) const;
  // Applies the options that edit a plan.
  void adjust(Plan& plan) const;
};

// The local path that MODEL stands for, downloading if need be. Requires one that is no fixture.
[[nodiscard]] Path locate(const std::string& model, Need need);
[[nodiscard]] bool is_fixture(std::string_view model);
[[nodiscard]] SourceRef source_of(const std::string& model, const SourceOptions& options,
                                  const Services& services, std::uint64_t fixture_seed = 0);

struct OpenedModel {
  Pack pack;
  std::optional<SourceRef> source;  // Nothing if MODEL is the pack itself.
};

// Packs a source into the cache on first use.
[[nodiscard]] OpenedModel open_model(const ModelOptions& options, const Services& services,
                                     ThreadPool& pool);

// The recipe of a pack that open_model gave. In the cache, its container may name another, which
// gave the same tensors.
[[nodiscard]] std::string recipe_of(const Pack& pack, const ModelOptions& options);

[[nodiscard]] std::unique_ptr<Target> open_target(const ModelOptions& options,
                                                  const Services& services, const Pack& pack,
                                                  ThreadPool& pool);

// The engine on --target, or the oracle. Checks the container's checksums first.
class Runner {
 public:
  Runner(const ModelOptions& options, const Services& services, const Pack& pack, ThreadPool& pool,
         std::size_t context);

  [[nodiscard]] Forward& forward() const { return *forward_; }
  // These two are null for the oracle.
  [[nodiscard]] Engine* engine() const {
    return target_ ? static_cast<Engine*>(forward_.get()) : nullptr;
  }
  [[nodiscard]] Target* target() const { return target_.get(); }
  [[nodiscard]] std::string target_name() const { return target_ ? target_->name() : "oracle"; }

 private:
  std::unique_ptr<Target> target_;
  std::unique_ptr<Forward> forward_;
};

}  // namespace plangate
