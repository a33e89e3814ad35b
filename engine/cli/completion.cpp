// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/completion.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <numeric>

#include "engine/base/arguments.h"

namespace plangate {
namespace {

// Swapping two neighbours counts as one edit.
std::size_t edits_between(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (std::size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  }
  return cost.back().back();
}

std::string bash_script(const std::vector<CommandShape>& commands) {
  std::string cases;
  for (const CommandShape& command : commands) {
    for (const CommandShape::Flag& flag : command.flags) {
      if (!flag.choices.empty())
        cases += fmt::format("    '{}:{}:'*) words='{}' ;;\n", command.path, flag.name,
                             join(flag.choices, " "));
    }
    cases += fmt::format("    '{}:'*':-'*) words='{}' ;;\n", command.path,
                         join(collect(command.flags, &CommandShape::Flag::name), " "));
    if (!command.subcommands.empty())
      cases +=
          fmt::format("    '{}:'*) words='{}' ;;\n", command.path, join(command.subcommands, " "));
  }
  return fmt::format(R"sh(_plangate() {{
  local at=plangate word words=''
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    case "$at $word" in '{}') at="$at $word" ;; esac
  done
  case "$at:${{COMP_WORDS[COMP_CWORD-1]}}:${{COMP_WORDS[COMP_CWORD]}}" in
{}  esac
  COMPREPLY=($(compgen -W "$words" -- "${{COMP_WORDS[COMP_CWORD]}}"))
}}
complete -o default -F _plangate plangate
)sh",
                     join(collect(commands, &CommandShape::path), "'|'"), cases);
}

std::string fish_script(const std::vector<CommandShape>& commands) {
  std::string script;
  for (const CommandShape& command : commands) {
    std::vector<std::string> words = split_list(command.path, ' ');
    std::string test = words.size() == 1 ? "__fish_use_subcommand" : "true";
    for (std::size_t i = 1; i < words.size(); ++i)
      test += "; and __fish_seen_subcommand_from " + words[i];
    const std::string start = fmt::format("complete -c plangate -n '{}'", test);
    if (!command.subcommands.empty())
      script += fmt::format("{} -f -a '{}'\n", start, join(command.subcommands, " "));
    for (const CommandShape::Flag& flag : command.flags)
      script += fmt::format(
          "{} -l {}{}\n", start, flag.name.substr(2),
          flag.choices.empty() ? "" : fmt::format(" -x -a '{}'", join(flag.choices, " ")));
  }
  return script;
}

}  // namespace

std::string completion_script(Shell shell, const std::vector<CommandShape>& commands) {
  if (shell == Shell::kFish) return fish_script(commands);
  return (shell == Shell::kZsh ? "autoload -U +X bashcompinit && bashcompinit\n" : "") +
         bash_script(commands);
}

std::optional<std::string> likely_meant(std::string_view typed,
                                        const std::vector<std::string>& known) {
  std::optional<std::string> best;
  std::size_t fewest = typed.size() < 5 ? 2 : 3;
  for (const std::string& name : known) {
    const bool shares_start = std::min(typed.size(), name.size()) > 3 &&
                              (name.starts_with(typed) || typed.starts_with(name));
    const std::size_t edits =
        std::min<std::size_t>(edits_between(typed.substr(0, 64), name), shares_start ? 1 : 9);
    if (edits >= fewest) continue;
    fewest = edits;
    best = name;
  }
  return best;
}

}  // namespace plangate
