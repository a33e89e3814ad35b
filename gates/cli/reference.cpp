// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <array>
#include <string>

#include "engine/graph/import/open.h"
#include "gates/checks/table.h"
#include "gates/cli/commands.h"
#include "targets/registry/table.h"

namespace plangate {

namespace {

std::string limits_table() {
  struct Limit {
    const char* of;
    std::size_t most;
    const char* need;
  };
  constexpr std::array kLimits{
      Limit{"layers", kMaxLayers, "64"},
      Limit{"hidden or feed-forward size", kMaxWidth, "17,408"},
      Limit{"inputs of an `i8` matrix", contract::kMaxInt8Inputs, "17,408"},
      Limit{"vocabulary", kMaxVocabulary, "248,320"},
      Limit{"context", kMaxContext, "262,144"},
      Limit{"heads", kMaxHeads, "48"},
      Limit{"size of a head", kMaxHeadDim, "256"},
      Limit{"convolution taps", kMaxConvTaps, "4"},
      Limit{"experts in a layer", kMaxExperts, "none"},
      Limit{"experts in all", kMaxExpertsInAll, "none"},
      Limit{"rows in a launch", kMaxPrefillRows, "128"},
      Limit{"threads", ThreadPool::kMaxThreads, "-"},
      Limit{"elements of a graph's value", graph::kMaxElements, "-"},
      Limit{"dimensions of a graph's value", graph::kMaxRank, "-"},
      Limit{"values in a graph", graph::kMaxNodes, "-"}};
  std::string text =
      "\n## Limits\n\nAnything past one is refused before its memory is taken.\n\n| Of | Most | "
      "The 27B model has |\n|---|---|---|\n";
  for (const Limit& limit : kLimits)
    text += fmt::format("| {} | {} | {} |\n", limit.of, limit.most, limit.need);
  return text +
         "\nJSON and YAML nest 64 deep, and GGUF's arrays 8. A YAML file has 1 MiB and 100,000 "
         "nodes, a "
         "safetensors header 100 MB, an ONNX\nfile 2 GB beside its external data, and an image "
         "2^28 pixels.\n";
}

}  // namespace

void add_reference_command(const Command& program) {
  const Command command = program.subcommand(
      "reference",
      "Print the tables of gates, targets, refusals, operators and limits, in Markdown",
      "reference > docs/reference.md");
  command.on_run([] {
    std::string text =
        "# Reference\n\n`plangate reference` writes this page from the code.\n\n## "
        "Gates\n\n| Gate | What it proves |\n|---|---|\n";
    for (const gates::Gate& gate : gates::all_gates())
      text += fmt::format("| `{}` | {} |\n", gate.name, gate.proves);
    text += "\n## Built-in targets\n\n| Target | What it is |\n|---|---|\n";
    for (const BuiltInTarget& target : built_in_targets()) {
      text += fmt::format("| `{}{}` | {} |\n", target.name,
                          target.argument.empty() ? "" : fmt::format("[:{}]", target.argument),
                          target.about);
    }
    text +=
        "\n## Refusals\n\nA refusal exits with status 2. Its name is stable; its wording is "
        "not.\n\n| Name | Meaning |\n|---|---|\n";
    for (const ReasonInfo& info : all_reasons())
      text += fmt::format("| `{}` | {} |\n", info.name, info.meaning);
    text += fmt::format(
        "\n## Operators\n\nIn `.pt2`, with any overload, and in place too: {}.\n\nIn ONNX: {}.\n",
        join(graph::pt2_operators()), join(graph::onnx_operators()));
    print(text + limits_table());
    return kDone;
  });
}

}  // namespace plangate
