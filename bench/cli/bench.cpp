// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "bench/cli/commands.h"
#include "bench/limits.h"
#include "bench/peer.h"
#include "engine/base/progress.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

using bench::Test;

struct BenchOptions : ModelOptions {
  std::vector<std::size_t> prompts{512};
  std::vector<std::size_t> lengths{128};
  std::vector<std::size_t> depths{0};
  std::vector<std::size_t> thread_counts{usable_cores()};
  std::vector<std::string> targets{"cpu"};
  std::size_t rounds = 5;
  bench::Style style = bench::Style::kMarkdown;
  bool profile = false;
  std::optional<Path> against;
  std::optional<Path> against_model;
  std::string against_args;
};

std::vector<Test> tests_of(const BenchOptions& options) {
  std::vector<Test> tests;
  for (const std::size_t depth : options.depths) {
    for (const bool decode : {false, true}) {
      for (const std::size_t tokens : decode ? options.lengths : options.prompts) {
        if (tokens != 0 && std::ranges::count(tests, Test{decode, tokens, depth}) == 0)
          tests.push_back({decode, tokens, depth});
      }
    }
  }
  if (tests.empty() || options.targets.empty() || options.thread_counts.empty())
    refuse(Reason::kUsage, "there is nothing to time",
           "give -p or -n a size above 0, and at least one target and thread count");
  return tests;
}

std::optional<bench::Peer> peer_of(const BenchOptions& options) {
  if (!options.against) {
    if (options.against_model || !options.against_args.empty())
      refuse(Reason::kUsage, "--against-model and --against-args need --against",
             "give the path of llama-bench");
    return std::nullopt;
  }
  if (options.rounds < 2)
    refuse(Reason::kUsage, "an interval needs at least two rounds", "give -r 2 or more");
  const Path model = options.against_model       ? *options.against_model
                     : is_fixture(options.model) ? "."
                                                 : model_root(locate(options.model, Need::kModel));
  if (is_folder(model))
    refuse(Reason::kUsage, "the peer needs a GGUF file",
           "give one as MODEL, or with --against-model");
  const std::vector<std::string> settings = split_list(options.against_args, ';');
  return bench::Peer(*options.against, model,
                     settings.empty() ? std::vector<std::string>(1) : settings);
}

struct Contender {
  std::unique_ptr<bench::Timer> timer;
  std::vector<bench::Row> rows;
};

int run_bench(const BenchOptions& options, const Services& services, const bench::Audit& audit) {
  const std::vector<Test> tests = tests_of(options);
  std::optional<bench::Peer> peer = peer_of(options);
  const std::set<std::size_t> thread_counts(options.thread_counts.begin(),
                                            options.thread_counts.end());
  ThreadPool pool(*thread_counts.rbegin());
  const Pack pack = open_model(options, services, pool).pack;
  std::size_t context = 0;
  for (const Test& test : tests) context = std::max(context, test.depth + test.tokens);
  check_context(context, pack.plan.model.context);
  verify_weights(pack, pool);

  // The read limit is measured on the weights themselves, unless they are few enough to be cached.
  Bytes memory = pack.container->file().bytes();
  const Pages stand_in(
      memory.size() < bench::kLeastBytesForReadLimit ? bench::kLeastBytesForReadLimit : 0);
  stand_in.prefer_huge_pages();
  std::fill_n(stand_in.data(), stand_in.size(), 1);
  if (stand_in.size() != 0) memory = stand_in.bytes();

  std::vector<Contender> contenders;
  Progress progress("timing");
  for (const std::string& target : options.targets) {
    for (const std::size_t threads : thread_counts) {
      ModelOptions own = static_cast<const ModelOptions&>(options);
      own.target = target;
      own.threads = threads;
      contenders.push_back({std::make_unique<bench::Timer>(pack, own, services, audit, context)});
      for (const Test& test : tests)
        contenders.back().rows.push_back(contenders.back().timer->verify(test));
    }
  }
  // Every round visits everything once, so that all rows see the same drift.
  for (std::size_t round = 0; round < options.rounds; ++round) {
    progress.update(round + 1, options.rounds + 1);
    for (Contender& contender : contenders) {
      for (bench::Row& row : contender.rows) contender.timer->time(row, memory);
    }
    for (const std::size_t threads : peer ? thread_counts : std::set<std::size_t>())
      peer->run_round(tests, threads);
  }
  std::vector<bench::Row> rows;
  for (Contender& contender : contenders) {
    for (bench::Row& row : contender.rows) {
      if (options.profile) contender.timer->profile(row);
      if (peer && row.problem.empty()) row.peer = peer->compare(row);
      rows.push_back(row);
    }
  }
  progress.finish();
  print(format_rows(rows, options.model, options.json ? bench::Style::kJson : options.style));
  return std::ranges::all_of(rows, [](const bench::Row& row) { return row.problem.empty(); })
             ? kDone
             : kNotPassed;
}

}  // namespace

void add_bench_command(const Command& program, const Services& services, bench::Audit audit) {
  const Command command = program.subcommand(
      "bench", "Time prompts and decoding, with every figure tied to verified output",
      "bench fixture:qwen3-1.7b -p 4,512 -n 128");
  const auto options = std::make_shared<BenchOptions>();
  declare_model_options(command, *options, services, true);
  command.sizes("-p,--prompts", "Prompt sizes; 0 for none (default 512)", options->prompts, 0,
                kMaxContext);
  command.sizes("-n,--tokens", "Decode lengths; 0 for none (default 128)", options->lengths, 0,
                kMaxContext);
  command.sizes("-d,--depths,--depth", "Positions already in the sequence (default 0)",
                options->depths, 0, kMaxContext);
  command.sizes("-t,--threads", "Thread counts (default: every usable core)",
                options->thread_counts, 1, ThreadPool::kMaxThreads);
  command.option("--target,--npu-target", "TARGET,TARGET",
                 "Targets (default cpu); an exec:COMMAND runs to the next ,exec: or the end",
                 [options](const std::string& given) {
                   const std::size_t exec = given.starts_with("exec:") ? 0 : given.find(",exec:");
                   options->targets = split_list(given.substr(0, exec));
                   for (std::size_t at = exec; at != std::string::npos;) {
                     const std::size_t first = at == 0 ? 0 : at + 1;
                     at = given.find(",exec:", first);
                     options->targets.push_back(given.substr(first, at - first));
                   }
                 });
  command.size("-r,--rounds", "Timed rounds (default 5)", options->rounds, 1, 1000);
  command.choice<bench::Style>("-o,--output", "The table's format (default md)", options->style);
  command.flag("--profile", "Split a token's time by op", options->profile);
  command.text("--against", "PATH",
               "A llama-bench to interleave with, for a ratio and its interval", options->against);
  command.text("--against-model", "FILE", "The GGUF file that the peer runs (default: MODEL)",
               options->against_model);
  command.text("--against-args", "\"ARGS;ARGS\"",
               "Settings for the peer to try; each test takes its best", options->against_args);
  command.on_run([options, &services, check = std::move(audit)] {
    return run_bench(*options, services, check);
  });
}

}  // namespace plangate
