// SPDX-License-Identifier: Apache-2.0
// Provokes every refusal name with a real bad input, made in a scratch folder.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <limits>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "bench/peer.h"
#include "engine/cli/command.h"
#include "engine/core/output.h"
#include "engine/core/progress.h"
#include "engine/export/gguf_export.h"
#include "engine/hub/hub.h"
#include "engine/import/open.h"
#include "engine/target/guarded.h"
#include "engine/target/plugin.h"
#include "engine/target/worker/client.h"
#include "engine/text/generate.h"
#include "engine/text/tokenizer.h"
#include "fixtures/models.h"
#include "fixtures/source_files.h"
#include "gates/cli/targets.h"
#include "gates/kernels/make.h"
#include "gates/launch/case_file.h"
#include "gates/runner.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::gates {
namespace {

using fixtures::Checkpoint;

struct Provocation {
  Reason reason;
  std::function<void()> act;
};

// A small good model, and ways to spoil it.
class Workshop {
 public:
  explicit Workshop(ThreadPool& threads)
      : pool(threads), source(fixtures::make_model("tiny-dense")), good(source) {}

  Path fresh() { return folder_.path() / std::to_string(++serial_); }

  Path file(std::string_view contents) {
    Path path = fresh();
    write_file(path, contents);
    return path;
  }

  Path checkpoint(const std::function<void(Checkpoint&)>& spoil = {}) {
    Checkpoint copy = good;
    if (spoil) spoil(copy);
    Path path = fresh();
    copy.write(path);
    return path;
  }

  Path with_setting(const std::string& key, const Json& value) {
    return checkpoint([&](Checkpoint& c) { c.config[key] = value; });
  }

  Path with_file(const std::string& name, const std::function<void(std::string&)>& spoil,
                 Path path = {}) {
    if (path.empty()) path = checkpoint();
    std::string bytes = is_present(path / name) ? read_file(path / name) : "";
    spoil(bytes);
    write_file(path / name, bytes);
    return path;
  }

  // Packs, and requires that a refusal leaves nothing behind.
  Path pack(const Source& from, WeightChoice weights = WeightChoice::kFloat) {
    const Path parent = fresh();
    try {
      pack_to(from, {weights}, {}, parent / "pack", pool);
    } catch (const Refusal&) {
      if (!list_folder(parent).empty())
        throw std::runtime_error("it was refused, and left a half-written pack");
      throw;
    }
    return parent / "pack";
  }

  void import(const Path& path) { pack(open_source(path)); }

  Pack with_plan(const std::function<void(Json&)>& spoil) {
    const Path path = pack(source);
    Json plan = read_json(path / kPlanFile);
    spoil(plan);
    write_file(path / kPlanFile, plan.dump());
    return load_pack(path);
  }

  void with_engine(const Source& from, const std::function<void(Engine&)>& act) {
    const Pack packed = load_pack(pack(from, WeightChoice::kAuto));
    const auto target = cpu::open_target(Isa::kScalar, pool);
    Engine engine(packed, *target, pool, 4);
    act(engine);
  }

  ThreadPool& pool;
  const Source source;
  const Checkpoint good;

 private:
  TempFolder folder_;
  int serial_ = 0;
};

std::vector<Provocation> file_provocations(Workshop& w) {
  const auto weights = [&w](const std::function<void(std::string&)>& spoil) {
    w.import(w.with_file("model.safetensors", spoil));
  };
  return {
      {Reason::kFileMissing, [&] { w.import(w.fresh()); }},
      {Reason::kFileUnreadable, [&] { w.import("/dev/null"); }},
      {Reason::kFileEmpty, [&] { w.import(w.file("")); }},
      {Reason::kFileTruncated,
       [=] { weights([](std::string& bytes) { bytes.resize(bytes.size() * 2 / 3); }); }},
      {Reason::kFileCorrupt,
       [&] { w.import(w.file(std::string("GGUF\3\0\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\0\0\0", 24))); }},
      {Reason::kLfsPointer,
       [=] {
         weights(
             [](std::string& bytes) { bytes = "version https://git-lfs.github.com/spec/v1\n"; });
       }},
      {Reason::kWebPage, [&] { w.import(w.file("<!DOCTYPE html><html>Not found</html>")); }},
      {Reason::kPickleWeights,
       [&] {
         const Path path = w.checkpoint();
         std::filesystem::rename(path / "model.safetensors", path / "pytorch_model.bin");
         w.import(path);
       }},
      {Reason::kFormatUnknown, [&] { w.import(w.file("a shopping list, not a model")); }},
      {Reason::kJsonInvalid,
       [&] { w.import(w.with_file("config.json", [](std::string& text) { text.resize(40); })); }},
      {Reason::kWriteFailed, [&] { pack_to(w.source, {}, {}, w.file("a file") / "pack", w.pool); }},
      {Reason::kOutputExists, [&] { pack_to(w.source, {}, {}, w.checkpoint(), w.pool); }},
      {Reason::kSourceAmbiguous,
       [&] {
         w.import(w.with_file("model.safetensors.index.json", [](std::string& text) {
           text = R"({"weight_map": {"a": "one.safetensors"}})";
         }));
       }},
      {Reason::kShardMissing,
       [&] {
         const Path path = w.with_file("model.safetensors.index.json", [](std::string& text) {
           text = R"({"weight_map": {"a": "one.safetensors"}})";
         });
         std::filesystem::remove(path / "model.safetensors");
         w.import(path);
       }},
      {Reason::kHubOffline,
       [&] {
         static_cast<void>(fetch_from_hub({"nobody/nothing"}, {.cache = w.fresh(), .offline = true},
                                          Need::kModel));
       }},
      // The scheme is not HTTP, so nothing is sent anywhere.
      {Reason::kDownloadFailed,
       [&] {
         static_cast<void>(fetch_from_hub({"nobody/nothing"},
                                          {.endpoint = "file:///nowhere", .cache = w.fresh()},
                                          Need::kModel));
       }},
  };
}

std::vector<Provocation> model_provocations(Workshop& w) {
  constexpr const char* kMatrix = "model.layers.1.self_attn.o_proj.weight";
  return {
      {Reason::kConfigInvalid, [&] { w.import(w.with_setting("num_key_value_heads", 4)); }},
      {Reason::kArchitectureUnknown, [&] { w.import(w.with_setting("model_type", "mamba")); }},
      {Reason::kFeatureUnsupported,
       [&] {
         w.import(w.with_setting("rope_scaling", Json::object({{"rope_type", "longrope"}})));
       }},
      {Reason::kTensorMissing,
       [&] { w.import(w.checkpoint([](Checkpoint& c) { c.tensors.erase(kMatrix); })); }},
      {Reason::kTensorUnexpected, [&] { w.import(w.with_setting("num_hidden_layers", 1)); }},
      {Reason::kTensorShape, [&] { w.import(w.with_setting("hidden_size", 144)); }},
      {Reason::kTensorTypeUnknown,
       [&] {
         const Path path = w.fresh();
         fixtures::write_gguf(w.source, path, 999);
         w.import(path);
       }},
      {Reason::kTensorNotFinite,
       [&] {
         w.import(w.checkpoint([](Checkpoint& c) {
           c.tensors[kMatrix].values[100] = std::numeric_limits<float>::quiet_NaN();
         }));
       }},
      {Reason::kNotTernary, [&] { w.pack(w.source, WeightChoice::kT2); }},
      {Reason::kExportInexact,
       [&] { export_gguf(fixtures::make_model("tiny"), TernaryType::kTq2, w.fresh(), w.pool); }},
      {Reason::kWidthLimit,
       [&] {
         ModelConfig wide = w.source.config;
         wide.hidden = 2;
         wide.ffn = contract::kMaxInt8Inputs + 1;
         w.pack(fixtures::make_model(wide, false, 0), WeightChoice::kI8);
       }},
      {Reason::kChecksumMismatch,
       [&] {
         load_pack(
             w.with_file(
                 "model.q4nx", [](std::string& bytes) { bytes.back() ^= 1; }, w.pack(w.source)))
             .container->verify(w.pool);
       }},
      {Reason::kVersionUnsupported, [&] { w.with_plan([](Json& plan) { plan["version"] = 99; }); }},
      {Reason::kPlanInvalid,
       [&] { w.with_plan([](Json& plan) { plan["ops"].items().pop_back(); }); }},
      {Reason::kPlanMismatch,
       [&] { w.with_plan([](Json& plan) { plan["model"]["norm_epsilon"] = 0.5; }); }},
      {Reason::kTokenizerMissing,
       [&] {
         static_cast<void>(require_tokenizer(load_tokenizer(w.pack(open_source(w.checkpoint(
                                                 [](Checkpoint& c) { c.tokenizer = {}; })))),
                                             "the model"));
       }},
      {Reason::kTokenizerInvalid,
       [&] {
         w.import(w.checkpoint(
             [](Checkpoint& c) { c.tokenizer["model"]["merges"] = Json::Array{"no such"}; }));
       }},
      {Reason::kTextNotUtf8,
       [&] { static_cast<void>(Tokenizer(w.source.tokenizer().value()).encode("caf\xe9")); }},
      {Reason::kFixtureUnknown, [] { static_cast<void>(fixtures::make_model("enormous")); }},
  };
}

std::vector<Provocation> use_provocations(Workshop& w) {
  const auto feed = [&w](const std::vector<Token>& tokens) {
    w.with_engine(fixtures::make_model("tiny"), [&](Engine& engine) {
      engine.feed(tokens, Want::kNothing);
      engine.truncate(1);
    });
  };
  return {
      {Reason::kUsage, [] { static_cast<void>(parse_size("--threads", "-2", 1, 8)); }},
      {Reason::kGateUnknown, [] { static_cast<void>(select_gates({"vibes"})); }},
      {Reason::kPromptEmpty, [=] { feed({}); }},
      {Reason::kTokenOutOfRange,
       [=] {
         feed({1, 509});
       }},
      {Reason::kContextExceeded,
       [=] {
         feed({1, 2, 3, 4, 5});
       }},
      {Reason::kStateNotTruncatable,
       [=] {
         feed({1, 2});
       }},
      {Reason::kLogitsNotFinite,
       [&] {
         const Path path = w.checkpoint([](Checkpoint& c) {
           std::ranges::fill(c.tensors["model.layers.0.self_attn.v_proj.bias"].values, 1e6F);
         });
         w.with_engine(open_source(path), [](Engine& engine) {
           generate(engine, std::array{Token{1}}, {.max_tokens = 1});
         });
       }},
      {Reason::kOutOfMemory,
       [&] { cpu::open_target(Isa::kScalar, w.pool)->alloc(std::size_t{1} << 62); }},
      {Reason::kTargetUnknown,
       [] { static_cast<void>(target_named("abacus", 1, Hosting::kInProcess)); }},
      {Reason::kIsaUnavailable,
       [&] {
         static_cast<void>(
             cpu::open_target(best_isa() >= Isa::kDotprod ? Isa::kAvx2 : Isa::kI8mm, w.pool));
       }},
      {Reason::kPeerFailed,
       [&] {
         bench::Peer("false", w.file("GGUF"), {""}).run_round(std::array{bench::Test{true, 1}}, 1);
       }},
      {Reason::kCaseInvalid,
       [&] { static_cast<void>(load_case(w.checkpoint() / "model.safetensors")); }},
  };
}

// A plug-in that takes one row of t2, and computes nothing.
pg_api idle_plugin() {
  return {
      .abi_version = PG_ABI_VERSION,
      .contract_version = PG_CONTRACT_VERSION,
      .name = "idle",
      .open = [](const char*, const char*, std::uint32_t, pg_target**, pg_caps* caps) -> int {
        *caps = {.ops = PG_BIT(PG_GEMV),
                 .kinds = PG_BIT(PG_T2),
                 .max_rows = 1,
                 .max_inputs = 4096,
                 .max_outputs = 4096,
                 .max_resident_bytes = 1 << 30};
        return PG_OK;
      },
      .close = [](pg_target*) {},
      .load_block = [](pg_target*, const pg_block*, pg_handle*) -> int { return PG_OK; },
      .release = [](pg_target*, pg_handle) {},
      .submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int { return PG_OK; }};
}

std::vector<Provocation> target_provocations(Workshop& w) {
  const auto launch_on = [](const std::function<void(pg_api&)>& spoil) {
    pg_api api = idle_plugin();
    spoil(api);
    Rng rng(0);
    Launch launch =
        make_product(OpKind::kGemv, {make_matrix({{Kind::kT2, 128}, 8, 32}, {}, rng)}, 1, {}, rng);
    with_guards(open_plugin(api, "", "", 1))->submit(launch.bind(launch.arrays));
  };
  const auto run_on_idle = [&w](std::size_t rows) {
    const pg_api api = idle_plugin();
    Pack pack = load_pack(w.pack(fixtures::make_model("tiny"), WeightChoice::kI8));
    pack.plan.policy = {.decode_rows = 1, .prefill_rows = rows};
    const auto target = open_plugin(api, "", "", 1);
    const Engine engine(pack, *target, w.pool, 4);
  };
  const auto worker = [&w](const std::string& script, double seconds) {
    static_cast<void>(open_worker({{"/bin/sh", "-c", script}, seconds}, {w.pool}));
  };
  return {
      {Reason::kKernelMissing, [=] { run_on_idle(1); }},
      {Reason::kTargetLimit, [=] { run_on_idle(128); }},
      {Reason::kPluginLoad, [&] { static_cast<void>(load_plugin(w.file("not a library"))); }},
      {Reason::kPluginSymbol, [] { static_cast<void>(load_plugin("libm.so.6")); }},
      {Reason::kPluginAbi, [=] { launch_on([](pg_api& api) { ++api.abi_version; }); }},
      {Reason::kPluginCaps,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int {
             return PG_UNSUPPORTED;
           };
         });
       }},
      {Reason::kTargetFailed,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int {
             return PG_FAILED;
           };
         });
       }},
      {Reason::kTargetOverrun,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op* ops, pg_receipt*, std::uint32_t) -> int {
             std::fill_n(static_cast<float*>(ops->gemv.out[0]), kPanelRows, 0.0F);
             return PG_OK;
           };
         });
       }},
      {Reason::kWorkerCrashed, [=] { worker("exit 3", 30); }},
      {Reason::kWorkerTimeout, [=] { worker("sleep 30", 0.02); }},
      {Reason::kWorkerProtocol, [=] { worker("echo Welcome to the board; sleep 30", 30); }},
  };
}

std::string outcome_of(const Provocation& provocation) {
  try {
    provocation.act();
    return "the bad input was accepted";
  } catch (const Refusal& refusal) {
    if (refusal.reason() != provocation.reason) return fmt::format("it was {}", refusal.what());
    return refusal.detail().empty() || refusal.remedy().empty()
               ? "the refusal lacks its facts or its way out"
               : "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

void refusals_gate(const Context& context, Result& result) {
  const QuietNotices quiet;
  Workshop workshop(context.pool);
  std::set<Reason> provoked;
  for (const auto& group :
       {file_provocations, model_provocations, use_provocations, target_provocations}) {
    for (const Provocation& provocation : group(workshop)) {
      result.count("refusal names");
      provoked.insert(provocation.reason);
      if (const std::string problem = outcome_of(provocation); !problem.empty())
        result.fail(std::string(name_of(provocation.reason)), problem);
    }
  }
  for (const ReasonInfo& info : all_reasons()) {
    if (!provoked.contains(info.reason))
      result.fail(std::string(info.name), "no case provokes this refusal");
  }
  result.summary = fmt::format("all {} names provoked by real bad input", all_reasons().size());
}

}  // namespace plangate::gates
