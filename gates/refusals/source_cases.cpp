// SPDX-License-Identifier: Apache-2.0
// Bad files, models and calls.
#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <limits>
#include <new>
#include <string>
#include <vector>

#include "bench/peer.h"
#include "engine/base/arguments.h"
#include "engine/export/gguf_export.h"
#include "engine/hub/hub.h"
#include "engine/serve/http.h"
#include "engine/serve/request.h"
#include "engine/text/chat_template.h"
#include "engine/text/generate.h"
#include "engine/text/tokenizer.h"
#include "gates/checks/table.h"
#include "gates/launch/case_file.h"
#include "gates/refusals/workshop.h"
#include "targets/registry/registry.h"

namespace plangate::gates {
namespace {

void render_template(std::string_view source) {
  static_cast<void>(jinja::Template(source, "a template").render({}));
}

}  // namespace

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
      {Reason::kFileTooLarge, [&] { w.import(w.file(std::string("\0\0\0\x10\0\0\0\0{}", 10))); }},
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
         const Path path = w.checkpoint();
         std::filesystem::copy_file(path / "model.safetensors", path / "model.q4nx");
         w.import(path);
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
         w.import(w.with_setting("rope_scaling", Json::object({{"rope_type", "dynamic"}})));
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
      {Reason::kTemplateMissing,
       [&] { ChatTemplate({}, Tokenizer(w.source.tokenizer().value()), {}, "the model"); }},
      {Reason::kTemplateUnsupported, [] { render_template("{% include 'other' %}"); }},
      {Reason::kTemplateLimit,
       [] { render_template("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}"); }},
      {Reason::kConversationRefused,
       [] { render_template("{{ raise_exception('roles must alternate') }}"); }},
      {Reason::kRequestInvalid, [] { serve::Body("[]"); }},
      {Reason::kListenFailed,
       [] {
         serve::Metrics metrics;
         serve::HttpServer({.host = "no address"}, metrics);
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
      {Reason::kSequenceSpoilt,
       [&] {
         w.with_engine(w.source, [](Engine& engine) {
           const std::vector<Token> tokens{1};
           engine.observe([](const OpTrace& /*op*/) { throw std::bad_alloc(); });
           try {
             engine.feed(tokens, Want::kNothing);
           } catch (const std::bad_alloc&) {
             engine.observe({});
           }
           engine.feed(tokens, Want::kNothing);
         });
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
       [] { static_cast<void>(target_named("abacus", {}, Hosting::kInProcess)); }},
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

}  // namespace plangate::gates
