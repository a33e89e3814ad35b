// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "fixtures/models.h"
#include "gates/cli/commands.h"
#include "gates/mutants/trial.h"
#include "gates/report/report.h"

namespace plangate {
namespace {

struct MutantOptions {
  std::vector<std::string> only;
  std::size_t seed = 0;
  std::size_t threads = usable_cores();
  bool json = false;
};

std::vector<gates::Mutant> chosen_mutants(const std::vector<std::string>& only) {
  std::vector<gates::Mutant> mutants = gates::all_mutants();
  for (const std::string& id : only) {
    if (std::ranges::count(mutants, id, &gates::Mutant::id) == 0)
      refuse(Reason::kUsage, fmt::format("there is no mutant \"{}\"", id),
             "leave out --only to see them all");
  }
  std::erase_if(mutants, [&](const gates::Mutant& mutant) {
    return !only.empty() && std::ranges::count(only, mutant.id) == 0;
  });
  return mutants;
}

int mutants(const MutantOptions& options) {
  const std::vector<gates::Mutant> chosen = chosen_mutants(options.only);
  ThreadPool pool(options.threads);
  const TempFolder folder;
  const auto pack_of = [&](std::string_view fixture) {
    if (fixture == fixtures::kTwinned) return fixtures::twinned_pack(folder.path() / fixture, pool);
    return load_pack(cached_pack(fixtures::model_ref(fixture), {}, folder.path(), pool));
  };
  const gates::Options settings{.seed = options.seed, .stop_at_first_failure = true};

  Json::Array rows;
  std::vector<std::vector<std::string>> table{{"id", "fault", "NMSE 5e-4", "caught by", "where"}};
  std::size_t caught = 0;
  std::size_t by_nmse = 0;
  Progress progress("mutants");
  const QuietNotices quiet;
  // The same wrapper with no fault in it must pass, or catching would prove nothing.
  std::set<std::string_view> controlled;
  bool clean = true;
  for (const gates::Mutant& mutant : chosen) {
    if (!controlled.insert(mutant.fixture).second) continue;
    const gates::Trial control = gates::try_mutant({.wrap = gates::wrap_in<gates::Tamperer>},
                                                   pack_of(mutant.fixture), settings, pool);
    clean = clean && control.gate.empty() && !control.nmse_caught;
  }
  if (std::ranges::any_of(chosen, &gates::Mutant::in_programs))
    clean =
        clean &&
        gates::try_mutant(gates::program_control(), pack_of("tiny"), settings, pool).gate.empty();
  for (const gates::Mutant& mutant : chosen) {
    progress.update(rows.size(), chosen.size());
    const gates::Trial trial = gates::try_mutant(mutant, pack_of(mutant.fixture), settings, pool);
    const bool found = !trial.gate.empty();
    caught += found ? 1 : 0;
    by_nmse += trial.nmse_caught ? 1 : 0;
    rows.push_back(Json::object({{"id", mutant.id},
                                 {"variant", mutant.variant},
                                 {"fault", mutant.fault},
                                 {"caught", found},
                                 {"gate", found ? Json(trial.gate) : Json()},
                                 {"nmse_caught", trial.nmse_caught},
                                 {"failure", found ? gates::to_json(trial.failure) : Json()}}));
    table.push_back({fmt::format("{}{}", mutant.id, mutant.variant), std::string(mutant.fault),
                     trial.nmse_caught ? "caught" : "missed", found ? trial.gate : "SURVIVED",
                     trial.failure.place});
  }
  progress.finish();
  const bool passed = clean && caught == chosen.size();
  print(options.json ? Json::object({{"verdict", passed ? "pass" : "fail"},
                                     {"control_passed", clean},
                                     {"mutants", rows}})
                           .dump()
                     : fmt::format("{}\nThe gates caught {} of {}, and {} without a mutant. The "
                                   "NMSE limit caught {}.\n",
                                   format_table(table), caught, chosen.size(),
                                   clean ? "passed" : "FAILED", by_nmse));
  return passed ? kDone : kNotPassed;
}

}  // namespace

void add_mutants_command(const Command& program) {
  const Command command = program.subcommand(
      "mutants", "Plant known faults, and show which gate catches each", "mutants --only F08,F13");
  const auto options = std::make_shared<MutantOptions>();
  command.option("--only", "ID,ID", "Plant only these",
                 [options](const std::string& given) { options->only = split_list(given); });
  command.size("--seed", "Seeds the gates' inputs (default 0)", options->seed);
  command.size("-t,--threads", "Threads (default: every usable core)", options->threads, 1,
               ThreadPool::kMaxThreads);
  command.flag("--json", "Print one JSON document", options->json);
  command.on_run([options] { return mutants(*options); });
}

}  // namespace plangate
