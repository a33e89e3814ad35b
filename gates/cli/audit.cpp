// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "gates/cli/commands.h"
#include "gates/release/audit_subject.h"

namespace plangate {
namespace {

struct AuditOptions {
  gates::audit::Request request;
  GateOptions machine;
  Path folder;
  Path output;
};

template <NamedEnum Enum>
void declare_choices(const Command& command, const std::string& flags, const std::string& help,
                     std::vector<Enum>& chosen) {
  const std::string known = join(enum_names(Enum{}));
  command.option(
      flags, "A,B", help + known,
      [&chosen, known, flag = split_list(flags).front()](const std::string& given) {
        for (const std::string& word : given.empty() ? std::vector{given} : split_list(given)) {
          const std::optional<Enum> value = parse_enum<Enum>(word);
          if (!value)
            refuse(Reason::kUsage, fmt::format("{} cannot have \"{}\"", flag, word),
                   "use some of " + known);
          chosen.push_back(*value);
        }
      });
}

void refuse_flags(const Command& command, std::string_view what,
                  std::initializer_list<std::string_view> flags, bool are_allowed) {
  for (const std::string& given : command.given()) {
    if (given.starts_with("--") && (std::ranges::count(flags, given) != 0) != are_allowed)
      refuse(Reason::kUsage, fmt::format("{} takes no {}", what, given),
             "leave it out; `plangate audit --help` has the forms");
  }
}

int write_cases(const AuditOptions& options) {
  const gates::audit::Request& request = options.request;
  if (request.ops.size() != 1 || request.types.size() > 1 || options.output.empty())
    refuse(Reason::kUsage, "audit write takes one op, at most one type, and a folder",
           "for example, audit write --op matmul -o cases");
  const std::string type = request.types.empty() ? "float32" : request.types.front();
  const std::optional<gates::audit::Spec> spec =
      spec_for(request.ops.front(), type, request.declared, false);
  if (!spec)
    refuse(Reason::kUsage,
           fmt::format("{} is not audited in {}", name_of(request.ops.front()), type),
           "give it another type");
  const std::size_t cases = write_folder(options.output, *spec, request.extent);
  print(options.machine.json
            ? Json::object({{"folder", options.output.string()}, {"cases", cases}}).dump()
            : fmt::format("Wrote {} cases of {}, which audit.json lists. Save each result beside "
                          "its inputs as out.npy, and then:\n"
                          "  plangate audit judge {}\n",
                          cases, spec->label(), shell_word(options.output.string())));
  return kDone;
}

int run_audit(AuditOptions options, const Command& command, const Services& services) {
  gates::audit::Request& request = options.request;
  const bool judges = request.kernels == "judge";
  if (judges == options.folder.empty())
    refuse(Reason::kUsage,
           judges ? "audit judge needs a folder" : "only audit judge takes a folder after it",
           "use audit ggml:FOLDER, audit write -o DIR or audit judge DIR");
  if (judges) request.kernels = "files:" + options.folder.string();
  if (request.kernels.starts_with("files:")) {
    refuse_flags(command, "audit judge", {"--json", "--report", "--coverage", "--require-stable"},
                 true);
  } else if (request.kernels == "write") {
    refuse_flags(command, "audit write",
                 {"--backend", "--report", "--coverage", "--require-stable", "--timeout",
                  "--shrink-seconds"},
                 false);
  } else {
    refuse_flags(command, "an audit that runs its kernels", {"--output"}, false);
  }
  if (!options.machine.model.empty())
    request.extent.model = gates::shapes_of(options.machine, services);
  if (request.kernels == "write") return write_cases(options);
  return run_and_report(
      options.machine,
      [&] {
        return gates::ReleasePolicy{.pairings =
                                        gates::audit_pairings(request, true, options.machine)};
      },
      services);
}

}  // namespace

void add_audit_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("audit", "Judge anyone's kernels, on inputs that have one right answer",
                         "audit ggml:llama.cpp/build --backend CPU\n  plangate audit write --op "
                         "matmul -o cases\n  plangate audit judge cases");
  const auto options = std::make_shared<AuditOptions>();
  gates::audit::Request& request = options->request;
  command.text("KERNELS", "",
               "ggml, ggml:FOLDER or exec:COMMAND; or write, and then judge, to work through files",
               request.kernels);
  command.text("DIR", "", "For judge: the folder that write wrote", options->folder);
  command.make_optional("DIR");
  command.text("--backend", "NAME", "One of ggml's back ends or devices (default: all)",
               request.backend);
  declare_choices(command, "--ops,--op", "Only some of ", request.ops);
  command.option(
      "--types,--type", "A,B",
      "float32, float16, bfloat16, int8 or ggml's, such as q4_0 (default: float32; for ggml, all)",
      [&request](const std::string& given) {
        request.types = collect(given.empty() ? std::vector{given} : split_list(given),
                                gates::audit::parse_type);
      });
  const auto declare_type = [&](const char* flag, const char* help,
                                std::optional<gates::audit::Number>& number) {
    command.option(flag, "TYPE", help, [flag, &number](const std::string& given) {
      number = gates::audit::parse_float_type(flag, given);
    });
  };
  declare_type("--inputs", "What the kernel may round its operands to (default: their type)",
               request.declared.inputs);
  declare_type("--sums", "What it adds in (default: the type of x)", request.declared.sums);
  declare_type("--results", "The type of its results (default: the type of x)",
               request.declared.output);
  command.flag("--pairs", "Its rope rotates neighbours, and not halves", request.declared.pairs);
  declare_choices(command, "--require-stable", "Fail if a row's bits change with any of ",
                  request.stable);
  command.text("--model", "MODEL", "Add the shapes of this model", options->machine.model);
  command.size("--seed", "Changes every input (default 0)", request.extent.seed);
  command.real("--budget", "Scales the work: 0.05 for a slow kernel (default 1)",
               request.extent.budget, 0.0001, 1000);
  command.real("--timeout", "Seconds that one case may take (default 20)", request.timeout, 0.01,
               1e6);
  command.real("--shrink-seconds", "How long to look for a smaller failing case (default 2)",
               request.shrink_seconds, 0, 1e6);
  command.text("-o,--output", "DIR", "For write: a new or empty folder", options->output);
  command.text("--report", "DIR",
               "Write the report there, as JSON, JUnit, Markdown and HTML, with any failing cases",
               options->machine.report);
  command.flag("--coverage", "List what ran of each family of cases", options->machine.coverage);
  command.flag("--json", "Print one JSON document", options->machine.json);
  command.on_run([options, command, &services] { return run_audit(*options, command, services); });
}

}  // namespace plangate
