// SPDX-License-Identifier: Apache-2.0
// The one program that links libtorch, which is slow to start. The `math` gate runs it.
#include <string>
#include <vector>

#include "engine/cli/model_options.h"
#include "fixtures/models.h"
#include "gates/math/baseline.h"
#include "oracle/torch/float_oracle.h"

namespace plangate {
namespace {

struct Options {
  std::string model;
  SourceOptions source;
  Path ids;
  Path output;
  std::string stamp;
  std::size_t threads = usable_cores();
  bool json = false;
};

int write_baseline(const Options& options) {
  const Source source =
      source_of(options.model, options.source, {.fixture = fixtures::model_ref}).open();
  const ModelConfig& config = source.config;
  const Json json = read_json(options.ids);
  const JsonOrigin origin{options.ids.string(), Reason::kUsage,
                          "give a list of lists of token ids"};
  std::vector<std::vector<Token>> sequences;
  for (const Field& list : Field(json, origin).items()) {
    std::vector<Token>& ids = sequences.emplace_back();
    for (const Field& id : list.items()) ids.push_back(id.size(0, kMaxVocabulary));
    check_tokens(ids, config.vocabulary, 0, config.context);
  }
  if (sequences.empty()) Field(json, origin).reject("at least one sequence");

  const oracle::FloatResults results = oracle::run_in_torch(source, sequences, options.threads);
  const std::size_t tokens = results.logits.size() / config.vocabulary;
  const std::vector<SafeTensor> tensors{
      {"logits", "F32", {tokens, config.vocabulary}, bytes_of(results.logits)},
      {"streams", "F32", {config.layers.size(), tokens, config.hidden}, bytes_of(results.streams)}};
  write_safetensors(
      options.output, tensors,
      Json::object(
          {{"format", gates::kBaselineFormat}, {"version", "1"}, {"stamp", options.stamp}}));
  if (options.json) print(Json::object({{"tokens", tokens}}).dump());
  return kDone;
}

}  // namespace
}  // namespace plangate

int main(int argc, char** argv) {
  using namespace plangate;
  Options options;
  return run_command_line(argc, argv, [&](const Command& program) {
    const Command command = program.subcommand(
        "baseline", "Write the float oracle's logits and layer outputs, as safetensors",
        "baseline model.gguf --ids ids.json -o baseline.safetensors");
    command.text("MODEL", "", "A source: a folder, a hub id, a GGUF file, or fixture:NAME",
                 options.model);
    command.text("--ids", "FILE", "A JSON list of sequences of token ids", options.ids, true);
    command.text("-o,--output", "FILE", "Where to write", options.output, true);
    command.text("--stamp", "TEXT", "Kept in the file's metadata", options.stamp);
    command.size("-t,--threads", "Threads (default: every usable core)", options.threads, 1,
                 ThreadPool::kMaxThreads);
    declare_source_options(command, options.source);
    command.flag("--json", "Print one JSON document", options.json);
    command.on_run([&] { return write_baseline(options); });
  });
}
