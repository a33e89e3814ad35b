// SPDX-License-Identifier: Apache-2.0
#include "bench/peer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "engine/base/process.h"

namespace plangate::bench {
namespace {

constexpr double kPatienceSeconds = 3600;

}  // namespace

Peer::Peer(Path program, Path model, std::vector<std::string> settings)
    : program_(std::move(program)), model_(std::move(model)), settings_(std::move(settings)) {
  const MappedFile exists(model_);
  takes_depth_ = output_of({"--help"}, false).find("--n-depth") != std::string::npos;
}

std::string Peer::output_of(std::vector<std::string> arguments, bool must_succeed) const {
  arguments.insert(arguments.begin(), program_.string());
  Process process(arguments);
  std::string output = process.read_to_end(kPatienceSeconds);
  const std::string ending = process.stop(60);
  if (must_succeed && !process.succeeded())
    refuse(Reason::kPeerFailed, fmt::format("`{}` {}", join(arguments, " "), ending),
           "run that command by hand to see why");
  return output;
}

void Peer::run_round(std::span<const Test> tests, std::size_t threads) {
  std::map<std::size_t, std::vector<Test>> by_depth;
  for (const Test& test : tests) by_depth[test.depth].push_back(test);
  for (const std::string& setting : settings_) {
    for (const auto& [depth, group] : by_depth) run(group, threads, setting);
  }
}

void Peer::run(std::span<const Test> tests, std::size_t threads, const std::string& setting) {
  const std::size_t depth = tests.front().depth;
  std::vector<std::string> arguments{"-m", model_, "-t", std::to_string(threads),
                                     "-o", "json", "-r", depth == 0 ? "2" : "1"};
  std::array<std::vector<std::size_t>, 2> sizes{{{0}, {0}}};
  for (const Test& test : tests) {
    if (depth == 0 || takes_depth_) {
      sizes[test.decode ? 1 : 0].push_back(test.tokens);
    } else if (test.decode) {
      arguments.insert(arguments.end(), {"-gp", fmt::format("{},{}", depth, test.tokens)});
    } else {
      refuse(Reason::kUsage, fmt::format("{} cannot time a prompt at a depth", program_.string()),
             "give -p 0 with --depths");
    }
  }
  arguments.insert(arguments.end(), {"-p", join(sizes[0], ","), "-n", join(sizes[1], ",")});
  if (takes_depth_) arguments.insert(arguments.end(), {"-d", std::to_string(depth)});
  std::istringstream words(setting);
  for (std::string word; words >> word;) arguments.push_back(word);

  const std::string output = output_of(arguments, true);
  const JsonOrigin origin{program_.string() + "'s output", Reason::kPeerFailed,
                          "give a llama-bench that can write JSON"};
  const Json json =
      Json::parse(output.substr(std::min(output.find('['), output.size())), origin.file);
  for (const Test& test : tests) {
    double figure = 0;
    for (const Field& entry : Field(json, origin).items()) {
      const std::size_t prompt = test.decode ? (takes_depth_ ? 0 : depth) : test.tokens;
      if (entry.at("n_prompt").size() != prompt ||
          entry.at("n_gen").size() != (test.decode ? test.tokens : 0))
        continue;
      // The last repeat is the peer's sample: like ours, it follows a run of the same test.
      for (const Field& sample : entry.at("samples_ts").items()) figure = sample.number();
    }
    if (figure <= 0)
      refuse(origin.reason, fmt::format("{} has no figure for {}", origin.file, test.name()),
             origin.remedy);
    samples_[{test, threads, setting}].push_back(figure);
  }
}

PeerResult Peer::compare(const Row& row) const {
  PeerResult best;
  for (const std::string& setting : settings_) {
    const std::vector<double>& samples = samples_.at({row.test, row.threads, setting});
    if (median(samples) > best.tokens_per_second)
      best = {setting, median(samples), paired_ratio(row.tokens_per_second, samples),
              model_.filename()};
  }
  return best;
}

}  // namespace plangate::bench
