// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <string>

#include "gates/cli/commands.h"
#include "gates/runner.h"

namespace plangate {

void add_reference_command(const Command& program) {
  const Command command =
      program.subcommand("reference", "Print the tables of gates and refusal names, in Markdown",
                         "reference > docs/reference.md");
  command.on_run([] {
    std::string text =
        "# Gates and refusals\n\n`plangate reference` writes this page from the code.\n\n## "
        "Gates\n\n| Gate | What it proves |\n|---|---|\n";
    for (const gates::Gate& gate : gates::all_gates())
      text += fmt::format("| `{}` | {} |\n", gate.name, gate.proves);
    text +=
        "\n## Refusals\n\nA refusal exits with status 2. Its name is stable; its wording is "
        "not.\n\n| Name | Meaning |\n|---|---|\n";
    for (const ReasonInfo& info : all_reasons())
      text += fmt::format("| `{}` | {} |\n", info.name, info.meaning);
    print(text);
    return kDone;
  });
}

}  // namespace plangate
