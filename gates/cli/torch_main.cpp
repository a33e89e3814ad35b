// SPDX-License-Identifier: Apache-2.0
// The one program that links libtorch, which is slow to start. The `math` gate and experiments
// run it.
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/output.h"
#include "engine/cli/model_flags.h"
#include "engine/graph/import/open.h"
#include "engine/graph/session/samples.h"
#include "fixtures/models.h"
#include "gates/checks/math/baseline.h"
#include "gates/experiments/torch/tune.h"
#include "oracle/torch/float_oracle.h"
#include "oracle/torch/graph.h"

namespace plangate {
namespace {

struct Options {
  std::string model;
  SourceOptions source;
  Path ids;
  Path input;
  std::string component;
  Path output;
  std::string stamp;
  std::string settings;
  std::size_t threads = usable_cores();
  bool json = false;
};

Source open(const Options& options) {
  return source_of(options.model, options.source, {.fixture = fixtures::model_ref}).open();
}

void declare_source(const Command& command, Options& options) {
  command.text("MODEL", "", "A source: a folder, a hub id, a GGUF file, or fixture:NAME",
               options.model);
  command.size("-t,--threads", "Threads (default: every usable core)", options.threads, 1,
               ThreadPool::kMaxThreads);
  declare_source_options(command, options.source);
}

int write_baseline(const Options& options) {
  check_output(options.output, gates::kBaselineFormat);
  const Source source = open(options);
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

int write_graph_outputs(const Options& options) {
  constexpr std::string_view kFormat = "plangate.float_outputs";
  check_output(options.output, kFormat);
  const graph::Model model =
      graph::open_graph(options.model, {.given = graph::shapes_in(options.input)});
  const graph::Component& component = model.component(options.component);
  const graph::Tensors outputs = oracle::run_graph_in_torch(
      component, read_inputs(options.input, model, component.name, inputs_of(component)),
      options.threads);
  std::vector<SafeTensor> tensors;
  for (const std::vector<float>& values : outputs)
    tensors.push_back({std::to_string(tensors.size()), "F32",
                       component.shape(component.outputs[tensors.size()]), bytes_of(values)});
  write_safetensors(options.output, tensors, Json::object({{"format", kFormat}}));
  return kDone;
}

}  // namespace
}  // namespace plangate

int main(int argc, char** argv) {
  using namespace plangate;
  Options options;
  return run_program(argc, argv, [&](const Command& program) {
    const Command command = program.subcommand(
        "baseline", "Write the float oracle's logits and layer outputs, as safetensors",
        "baseline model.gguf --ids ids.json -o baseline.safetensors");
    declare_source(command, options);
    command.text("--ids", "FILE", "A JSON list of sequences of token ids", options.ids, true);
    command.text("-o,--output", "FILE", "Where to write", options.output, true);
    command.text("--stamp", "TEXT", "Kept in the file's metadata", options.stamp);
    command.flag("--json", "Print one JSON document", options.json);
    command.on_run([&] { return write_baseline(options); });

    const Command graph = program.subcommand(
        "graph", "Write a graph's outputs in float64 arithmetic, named by their numbers",
        "gate model.pt2 --only math");
    declare_source(graph, options);
    graph.text("--component", "NAME", "Which of the model's", options.component);
    graph.text("--input", "FILE", "Its inputs, as safetensors", options.input, true);
    graph.text("-o,--output", "FILE", "Where to write", options.output, true);
    graph.on_run([&] { return write_graph_outputs(options); });

    const Command tune = program.subcommand(
        "tune", "Do the work of an experiment's advanced_quantize step", "experiment run DIR");
    declare_source(tune, options);
    tune.text("--job", "DIR", "The folder that the experiment has made for it", options.output,
              true);
    tune.text("--settings", "HASH", "Refuse the folder unless its job has these", options.settings);
    tune.on_run([&] {
      experiments::tune(open(options), options.output, options.settings, options.threads);
      return kDone;
    });
  });
}
