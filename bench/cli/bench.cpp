// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "bench/cli/commands.h"
#include "bench/limits.h"
#include "bench/peer.h"
#include "bench/tables.h"
#include "engine/base/progress.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

using bench::Test;

enum class BenchStyle { kMarkdown, kCsv, kJson, kHtml };
constexpr auto enum_names(BenchStyle /*unused*/) { return names("md", "csv", "json", "html"); }

struct BenchOptions : ModelOptions {
  std::vector<std::string> models;
  // Nothing stands for the default.
  std::vector<std::optional<WeightChoice>> weight_choices{std::nullopt};
  std::vector<std::optional<KvType>> kv_types{std::nullopt};
  std::vector<std::size_t> prompts{512};
  std::vector<std::size_t> lengths{128};
  std::vector<std::size_t> depths{0};
  std::vector<std::size_t> thread_counts{usable_cores()};
  std::vector<std::string> targets{"cpu"};
  std::size_t rounds = 5;
  BenchStyle style = BenchStyle::kMarkdown;
  std::optional<Path> saved;
  bool profile = false;
  std::optional<Path> against;
  std::vector<Path> against_models;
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

// Every model with every choice of weights. Refuses options that do not go together.
std::vector<ModelOptions> sources_of(const BenchOptions& options) {
  std::vector<ModelOptions> sources;
  for (const std::string& model : options.models) {
    for (const std::optional<WeightChoice>& weights : options.weight_choices) {
      ModelOptions& own = sources.emplace_back(static_cast<const ModelOptions&>(options));
      own.model = model;
      own.weights = weights;
      static_cast<void>(own.recipe());
    }
  }
  return sources;
}

// The file that the peer runs beside each source. Empty if there is no peer.
std::vector<Path> peer_models(const BenchOptions& options,
                              const std::vector<ModelOptions>& sources) {
  std::vector<Path> files = options.against_models;
  if (!options.against) {
    if (!files.empty() || !options.against_args.empty())
      refuse(Reason::kUsage, "--against-model and --against-args need --against",
             "give the path of llama-bench");
    return {};
  }
  if (options.rounds < 2)
    refuse(Reason::kUsage, "an interval needs at least two rounds", "give -r 2 or more");
  if (files.empty())
    files = collect(sources, [](const ModelOptions& source) {
      return is_fixture(source.model) ? Path(".") : model_root(locate(source.model, Need::kModel));
    });
  // As with any other option, the last counts.
  if (sources.size() == 1) files = {files.back()};
  if (files.size() != sources.size())
    refuse(Reason::kUsage,
           fmt::format("there are {} combinations of MODEL and --weights, and {} --against-model",
                       sources.size(), files.size()),
           "give one for each, in the order of the table's rows");
  if (std::ranges::any_of(files, is_folder))
    refuse(Reason::kUsage, "the peer needs a GGUF file",
           "give one as MODEL, or with --against-model");
  return files;
}

// One model, with one choice of weights and of cache.
struct Entrant {
  ModelOptions options;
  Pack pack;
  bench::Peer* peer = nullptr;
};

struct Contender {
  std::unique_ptr<bench::Timer> timer;
  bench::Peer* peer = nullptr;
  std::vector<bench::Row> rows;
};

// Opens and verifies everything, so that any refusal comes before the first timed round.
class Contest {
 public:
  Contest(const BenchOptions& options, const Services& services, const bench::Audit& audit)
      : options_(options),
        tests_(tests_of(options)),
        thread_counts_(options.thread_counts.begin(), options.thread_counts.end()) {
    for (const Test& test : tests_) context_ = std::max(context_, test.depth + test.tokens);
    const std::vector<ModelOptions> sources = sources_of(options);
    const std::vector<Path> files = peer_models(options, sources);
    const auto peers = collect(files, [&](const Path& file) { return &peer_on(file); });
    for (std::size_t i = 0; i < sources.size(); ++i)
      enter(sources[i], peers.empty() ? nullptr : peers[i], services);
    Progress progress("verifying");
    for (std::size_t i = 0; i < entrants_.size(); ++i) {
      progress.update(i, entrants_.size());
      add_contenders(entrants_[i], services, audit);
    }
  }

  std::vector<bench::Row> run() {
    time_rounds();
    std::vector<bench::Row> rows;
    for (Contender& contender : contenders_) {
      for (bench::Row& row : contender.rows) {
        if (options_.profile) contender.timer->profile(row);
        if (contender.peer != nullptr && row.problem.empty())
          row.peer = contender.peer->compare(row);
        rows.push_back(row);
      }
    }
    return rows;
  }

 private:
  bench::Peer& peer_on(const Path& file) {
    std::vector<std::string> settings = split_list(options_.against_args, ';');
    if (settings.empty()) settings.emplace_back();
    return peers_.try_emplace(file, options_.against.value(), file, settings).first->second;
  }

  void enter(ModelOptions source, bench::Peer* peer, const Services& services) {
    ThreadPool pool(*thread_counts_.rbegin());
    for (const std::optional<KvType>& kv : options_.kv_types) {
      source.kv = kv;
      entrants_.push_back({source, open_model(source, services, pool).pack, peer});
      check_context(context_, entrants_.back().pack.plan.model.context);
      verify_weights(entrants_.back().pack, pool);
    }
  }

  void add_contenders(const Entrant& entrant, const Services& services, const bench::Audit& audit) {
    ModelOptions own = entrant.options;
    for (const std::string& target : options_.targets) {
      for (const std::size_t threads : thread_counts_) {
        own.target = target;
        own.threads = threads;
        auto timer = std::make_unique<bench::Timer>(entrant.pack, own, services, audit, context_);
        auto rows = collect(tests_, [&](const Test& test) { return timer->verify(test); });
        contenders_.push_back({std::move(timer), entrant.peer, std::move(rows)});
      }
    }
  }

  void time_rounds() {
    // The read limit is measured on the largest weights, unless they are few enough to be cached.
    Bytes memory;
    for (const Entrant& entrant : entrants_) {
      const Bytes own = entrant.pack.container->file().bytes();
      if (own.size() > memory.size()) memory = own;
    }
    const Pages stand_in(
        memory.size() < bench::kLeastBytesForReadLimit ? bench::kLeastBytesForReadLimit : 0);
    stand_in.prefer_huge_pages();
    std::fill_n(stand_in.data(), stand_in.size(), 1);
    if (stand_in.size() != 0) memory = stand_in.bytes();

    // Every round visits everything once, so that all rows see the same drift.
    Progress progress("timing");
    for (std::size_t round = 0, done = 0; round < options_.rounds; ++round) {
      for (Contender& contender : contenders_) {
        progress.update(done++, options_.rounds * contenders_.size());
        for (bench::Row& row : contender.rows) contender.timer->time(row, memory);
      }
      for (auto& [file, peer] : peers_) {
        for (const std::size_t threads : thread_counts_) peer.run_round(tests_, threads);
      }
    }
  }

  const BenchOptions& options_;
  std::vector<Test> tests_;
  std::set<std::size_t> thread_counts_;
  std::size_t context_ = 0;
  std::map<Path, bench::Peer> peers_;
  std::deque<Entrant> entrants_;  // Timers refer to their packs.
  std::vector<Contender> contenders_;
};

bench::Result saved_result(const Path& file, const Command& command) {
  for (const std::string& given : command.given()) {
    if (given != "--from" && given != "--output" && given != "--json")
      refuse(Reason::kUsage, fmt::format("--from times nothing, so it takes no {}", given),
             "leave out one or the other");
  }
  return {read_json(file), file};
}

int show_result(const bench::Result& result, BenchStyle style, const BenchPage& page) {
  print(style == BenchStyle::kJson   ? result.document.dump()
        : style == BenchStyle::kCsv  ? bench::to_csv(result)
        : style == BenchStyle::kHtml ? page(result)
                                     : bench::to_markdown(result));
  return std::ranges::all_of(result.rows, &bench::Reading::has_figure) ? kDone : kNotPassed;
}

// A value that is given twice counts once.
template <NamedEnum Enum>
void declare_choices(const Command& command, const std::string& name, const std::string& help,
                     std::vector<std::optional<Enum>>& values) {
  const std::string known = join(enum_names(Enum{}));
  command.option(name, "A,B", help + ": some of " + known, [=, &values](const std::string& given) {
    values.clear();
    for (const std::string& item : split_list(given)) {
      const std::optional<Enum> value = parse_enum<Enum>(item);
      if (std::ranges::count(values, value) == 0) values.push_back(value);
    }
    if (values.empty() || std::ranges::count(values, std::optional<Enum>()) != 0)
      refuse(Reason::kUsage, fmt::format("{} cannot be \"{}\"", name, given),
             "use some of " + known);
  });
}

}  // namespace

void add_bench_command(const Command& program, const Services& services, bench::Audit audit,
                       BenchPage page) {
  const Command command = program.subcommand(
      "bench", "Time prompts and decoding, with every figure tied to verified output",
      "bench fixture:qwen3-1.7b --weights i4,i8 -p 4,512 -n 128");
  const auto options = std::make_shared<BenchOptions>();
  command.repeated("MODEL", "",
                   "Packs, Hugging Face or Q4NX folders, hub ids, GGUF files or fixture:NAME",
                   [options](const std::string& given) {
                     if (given.empty())
                       refuse(Reason::kUsage, "MODEL is empty", "give it a value, or leave it out");
                     if (std::ranges::count(options->models, given) == 0)
                       options->models.push_back(given);
                   });
  command.make_optional("MODEL");
  declare_choices(command, "--weights", "How matrices are stored (default auto)",
                  options->weight_choices);
  declare_choices(command, "--kv", "The KV cache's types (default: the plan's)", options->kv_types);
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
  command.choice<BenchStyle>("-o,--output", "The table's format; html has charts (default md)",
                             options->style);
  command.text("--from", "FILE", "In place of MODEL: show a result that --json saved",
               options->saved);
  command.flag("--profile", "Split a token's time by op", options->profile);
  command.text("--against", "PATH",
               "A llama-bench to interleave with, for a ratio and its interval", options->against);
  command.repeated(
      "--against-model", "FILE",
      "The GGUF file that the peer runs, once for each MODEL and --weights (default: MODEL)",
      [options](const std::string& given) {
        if (given.empty())
          refuse(Reason::kUsage, "--against-model is empty", "give it a value, or leave it out");
        options->against_models.emplace_back(given);
      });
  command.text("--against-args", "\"ARGS;ARGS\"",
               "Settings for the peer to try; each test takes its best", options->against_args);
  command.on_run([options, command, &services, check = std::move(audit), draw = std::move(page)] {
    if (options->models.empty() && !options->saved)
      refuse(Reason::kUsage, "bench takes either a MODEL or --from", "see `plangate bench --help`");
    const bench::Result result =
        options->saved
            ? saved_result(*options->saved, command)
            : bench::Result(bench::to_json(Contest(*options, services, check).run()), "the result");
    return show_result(result, options->json ? BenchStyle::kJson : options->style, draw);
  });
}

}  // namespace plangate
