// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/graph/import/open.h"
#include "engine/graph/session/samples.h"

namespace plangate {
namespace {

using namespace graph;

struct InferOptions : ModelOptions {
  Path input;
  Path output;
  Path config;
  std::string component;
  std::optional<double> input_factor;
  std::vector<double> output_scales;
  std::size_t top = 5;
  std::size_t rounds = 0;
};

// The first is always called `output`.
std::string stored_name(std::span<const Delivered> outputs, std::size_t i) {
  const bool taken = outputs[i].name == "output" ||
                     std::ranges::count(outputs.first(i), outputs[i].name, &Delivered::name) != 0;
  return i == 0 ? "output" : taken ? fmt::format("{}.{}", outputs[i].name, i) : outputs[i].name;
}

Json describe(const Delivered& tensor, const std::string& stored) {
  Json json = Json::object({{"name", stored},
                            {"tensor", tensor.name},
                            {"dtype", tensor.type},
                            {"shape", Json::array(tensor.shape)},
                            {"layout", tensor.nhwc ? "nhwc" : "as_exported"},
                            {"channel_axis", tensor.channel_axis},
                            {"channels", tensor.channels}});
  if (tensor.quant) {
    json["scale"] = tensor.quant->scale;
    json["zero_point"] = tensor.quant->zero_point;
  }
  return json;
}

// Empty unless the tensor is one row of scores, for an image or a model with labels.
Json::Array top_labels(const Delivered& tensor, const graph::Model& model, std::size_t count) {
  if (tensor.type != BufferType::kFloat32 || tensor.shape.empty() ||
      elements(tensor.shape) != tensor.channels ||
      (model.labels.empty() ? !model.preprocessing : model.labels.size() != tensor.channels))
    return {};
  const Floats scores = floats_in(tensor);
  if (!std::ranges::all_of(scores, [](float score) { return std::isfinite(score); })) return {};
  std::vector<std::size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return scores[i]; });
  Json::Array top;
  for (const std::size_t i : std::span(order).first(std::min(count, order.size())))
    top.push_back(
        Json::object({{"index", i},
                      {"label", model.labels.empty() ? std::to_string(i) : model.labels[i]},
                      {"score", scores[i]}}));
  return top;
}

Json time_rounds(Session& session, const Target& target, std::span<const Floats> inputs,
                 std::size_t rounds) {
  const Stopwatch clock;
  const auto now = [&] { return target.modelled_seconds().value_or(clock.seconds()); };
  std::vector<double> times;
  for (std::size_t round = 0; round < rounds; ++round) {
    const double start = now();
    static_cast<void>(session.run(inputs));
    times.push_back(1e3 * (now() - start));
  }
  std::ranges::sort(times);
  return Json::object(
      {{"milliseconds", times[rounds / 2]}, {"rounds", rounds}, {"basis", target.basis()}});
}

std::string to_text(const Json& json) {
  const JsonOrigin origin{"the result", Reason::kUsage, ""};
  const Field root(json, origin);
  std::string text;
  for (const Field& each : root.at("outputs").items()) {
    text += fmt::format(
        "{}: {} {}{}\n", one_line(each.at("name").string()), each.at("dtype").string(),
        show(each.at("shape").sizes()),
        each.find("scale")
            ? fmt::format(", {} channels, scale {}, zero point {}", each.at("channels").size(),
                          each.at("scale").number(), each.at("zero_point").number())
            : "");
  }
  for (const Field& each : root.at("top").items())
    text += fmt::format("{:9.4f}  {}\n", each.at("score").number(),
                        one_line(each.at("label").string()));
  if (const auto timing = root.find("timing"))
    text += fmt::format("{:.2f} ms on {} ({}; the median of {} runs)\n",
                        timing->at("milliseconds").number(), one_line(root.at("target").string()),
                        timing->at("basis").string(), timing->at("rounds").size());
  return text;
}

int infer(const InferOptions& options, const Services& services) {
  const std::optional<graph::Model> given = options.open_graph(
      is_present(options.model) ? shapes_in(options.input) : std::map<std::string, Shape>());
  if (!given && !is_present(options.model))
    refuse(Reason::kFileMissing, options.model + " does not exist",
           "give a .pt2 or ONNX file, or a pack; `plangate experiment create` extracts a Hugging "
           "Face model's graphs");
  const graph::Model model = given ? *given : open_graph(options.model);
  // Only now is any external data known to be an input.
  note_input(options.input);
  check_output(options.output, formats::kGraphOutputs);
  const graph::Component& component = model.component(options.component);
  Inference settings = read_inference(options.config, model.inference, options.model);
  if (options.input_factor) settings.input_factor = options.input_factor;
  if (!options.output_scales.empty()) settings.output_scales = options.output_scales;
  if (!component.is_quantised() && !options.target.starts_with("cpu") && options.target != "oracle")
    settings.warnings.push_back(
        "the graph is not quantised, so it runs in float on the host, and not on " +
        options.target);
  for (const std::string& warning : settings.warnings) notice("warning: " + warning);

  ThreadPool pool(options.threads);
  const bool by_oracle = options.target == "oracle";
  if (by_oracle && (settings.to_json() != Inference().to_json() || settings.input_factor ||
                    !settings.output_scales.empty() || options.rounds != 0))
    refuse(Reason::kUsage,
           "the oracle runs a graph once, and only with the default inference settings",
           "leave them out, or use another target");
  const auto target = services.target(by_oracle ? "cpu" : options.target, options.target_options())(
      {pool, nullptr, Path(options.model) / "kernels"});
  Session session(component, settings, *target, pool, model.max_rows);
  for (Json row : session.overrides())
    notice(fmt::format("{} overrides the scale of {}: {} in place of {}",
                       *row["key"].get<std::string>(), *row["tensor"].get<std::string>(),
                       row["used"].dump_compact(), row["embedded"].dump_compact()));
  const Tensors inputs = read_inputs(options.input, model, component.name, session.inputs());
  std::vector<Delivered> outputs = session.run(spans_of(inputs));
  const Tensors exact = by_oracle ? services.graph_oracle(component, inputs, pool) : Tensors();
  for (std::size_t i = 0; i < exact.size(); ++i) outputs[i].bytes = bytes_of(exact[i]);

  Json::Array described;
  std::vector<SafeTensor> tensors;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    constexpr auto kTypes = names("F32", "BF16", "I8");
    tensors.push_back({stored_name(outputs, i),
                       std::string(kTypes.at(static_cast<std::size_t>(outputs[i].type))),
                       outputs[i].shape, outputs[i].bytes});
    described.push_back(describe(outputs[i], tensors.back().name));
  }
  if (!options.output.empty())
    write_safetensors(options.output, tensors,
                      Json::object({{"outputs", Json(described).dump_compact()}}));
  Json result = Json::object(
      {{"component", component.name},
       {"target", by_oracle ? "oracle" : target->name()},
       {"quantised", component.is_quantised()},
       {"outputs", described},
       {"top", outputs.empty() ? Json::Array() : top_labels(outputs.front(), model, options.top)},
       {"inference", settings.to_json()},
       {"overrides", session.overrides()},
       {"warnings", Json::array(settings.warnings)}});
  if (options.rounds != 0)
    result["timing"] = time_rounds(session, *target, spans_of(inputs), options.rounds);
  print(options.json ? result.dump() : to_text(result));
  return kDone;
}

}  // namespace

void add_infer_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("infer", "Run a graph: a .pt2 or ONNX file, or a pack of one",
                         "infer exp/output --input cat.jpg");
  const auto options = std::make_shared<InferOptions>();
  declare_model_options(command, *options, services);
  declare_graph_options(command, *options);
  command.text("-i,--input", "FILE",
               "Safetensors or .npz with `input` (more by name), .npy, PNG or JPEG", options->input,
               true);
  command.text("-o,--output", "FILE", "Write safetensors with `output` (more by name)",
               options->output);
  command.text("--component", "NAME", "Which of the model's, if it has several",
               options->component);
  command.text("--config", "FILE",
               "YAML or JSON with an `inference:` block, and any scale overrides", options->config);
  command.option("--quant-scale-factor", "X",
                 "Override the input edge's scale with the reciprocal of this",
                 [options](const std::string& given) {
                   options->input_factor = parse_real("--quant-scale-factor", given, 1e-30, 1e30);
                 });
  command.option(
      "--quant-scale-factors", "X,X", "Override the output edges' scales",
      [options](const std::string& given) {
        options->output_scales.clear();
        for (const std::string& item : given.empty() ? std::vector{given} : split_list(given))
          options->output_scales.push_back(parse_real("--quant-scale-factors", item, 1e-30, 1e30));
      });
  command.size("--top", "Labels to show (default 5)", options->top, 1, 1 << 20);
  command.size("-r,--rounds", "Time this many more runs", options->rounds, 1, 1'000'000);
  command.on_run([options, &services] { return infer(*options, services); });
}

}  // namespace plangate
