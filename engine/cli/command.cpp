// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/command.h"

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <new>
#include <utility>

#include "engine/base/escape.h"
#include "engine/base/signals.h"
#include "engine/base/version.h"
#include "engine/cli/completion.h"

namespace plangate {
namespace {

int report(const Refusal& refusal, bool json) {
  // Unlike fmt::print, this does not throw when standard error cannot be written.
  std::fputs(
      fmt::format("plangate: {}\n  {}\n", one_line(refusal.what()), one_line(refusal.remedy()))
          .c_str(),
      stderr);
  if (json) {
    const Json facts = Json::object({{"name", name_of(refusal.reason())},
                                     {"detail", refusal.detail()},
                                     {"remedy", refusal.remedy()}});
    std::fputs(terminal_text(Json::object({{"refused", facts}}).dump()).c_str(), stdout);
  }
  return kRefused;
}

// Takes a list of words between bars as a flag's choices.
CommandShape shape_of(const CLI::App& app, std::string path) {
  CommandShape shape{std::move(path), collect(app.get_subcommands({}), &CLI::App::get_name)};
  for (const CLI::Option* option : app.get_options()) {
    const std::string type = option->get_type_name();
    std::vector<std::string> choices;
    if (type.find('|') != std::string::npos) choices = split_list(type, '|');
    std::erase_if(choices, [](const std::string& word) {
      return word.empty() || std::isupper(word[0]) != 0;
    });
    for (const std::string& name : option->get_lnames())
      shape.flags.push_back({"--" + name, choices});
    if (option->get_positional())
      shape.subcommands.insert(shape.subcommands.end(), choices.begin(), choices.end());
  }
  return shape;
}

void add_shapes(const CLI::App& app, const std::string& path, std::vector<CommandShape>& all) {
  all.push_back(shape_of(app, path));
  for (const CLI::App* below : app.get_subcommands({}))
    add_shapes(*below, fmt::format("{} {}", path, below->get_name()), all);
}

std::string usage_remedy(const CLI::App& app) {
  const CLI::App* reached = &app;
  std::string path = app.get_name();
  while (!reached->get_subcommands().empty()) {
    reached = reached->get_subcommands().front();
    path.append(" ").append(reached->get_name());
  }
  const CommandShape shape = shape_of(*reached, path);
  for (const std::string& word : app.remaining(true)) {
    const auto meant = word.starts_with("--")
                           ? likely_meant(word.substr(0, word.find('=')),
                                          collect(shape.flags, &CommandShape::Flag::name))
                           : likely_meant(word, shape.subcommands);
    if (meant) return fmt::format("did you mean `{0} {1}`? See `{0} --help`", path, *meant);
  }
  return fmt::format("see `{} --help`", path);
}

int run_command_line(int argc, char** argv, const std::function<void(const Command&)>& declare) {
  const bool json =
      std::any_of(argv + 1, argv + argc, [](std::string_view word) { return word == "--json"; });
  CLI::App app("Runs LLMs on NPUs and CPUs, and proves that every target gives the same bits.",
               "plangate");
  app.set_version_flag("--version", fmt::format("plangate {}", program_version()));
  app.require_subcommand(0, 1);
  app.footer(
      "MODEL is a pack, a Hugging Face folder or id, a GGUF file, or fixture:NAME.\nExit status: 0 "
      "done; 1 a required gate did not pass; 2 refused.");
  std::function<int()> chosen;
  try {
    declare(Command(app, chosen));
    app.parse(argc, argv);
    if (chosen) return chosen();
    std::fputs(app.help().c_str(), stderr);
    return report({Reason::kUsage, "no command was given", "give one of the commands above"}, json);
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::ParseError& error) {
    return report({Reason::kUsage, error.what(), usage_remedy(app)}, json);
  } catch (const Refusal& refusal) {
    return report(refusal, json);
  } catch (const std::bad_alloc&) {
    return report({Reason::kOutOfMemory, "an allocation failed",
                   "use a smaller model or context, or raise the process's memory limit"},
                  json);
  } catch (const std::filesystem::filesystem_error& error) {
    return report({Reason::kFileUnreadable, error.what(), "check the path and its permissions"},
                  json);
  }
}

}  // namespace

Command Command::subcommand(const std::string& name, const std::string& help,
                            const std::string& example) const {
  return {*app_->add_subcommand(name, help)->footer("Example:\n  plangate " + example), *chosen_};
}

void Command::on_run(std::function<int()> body) const {
  app_->callback([chosen = chosen_, run = std::move(body)] {
    // A subcommand's callback comes before its parent's.
    if (!*chosen) *chosen = run;
  });
}

void Command::add_completion_command() const {
  const Command command =
      subcommand("completion", "Print a shell's script for completing commands with Tab",
                 "completion bash > ~/.local/share/bash-completion/completions/plangate");
  const auto shell = std::make_shared<Shell>();
  command.choice<Shell>("SHELL", "The shell", *shell);
  command.on_run([shell, app = app_] {
    std::vector<CommandShape> all;
    add_shapes(*app, app->get_name(), all);
    print(completion_script(*shell, all));
    return kDone;
  });
}

void Command::make_optional(const std::string& name) const {
  app_->get_option(name)->required(false);
}

std::vector<std::string> Command::given() const {
  return collect(app_->parse_order(), [](const CLI::Option* option) { return option->get_name(); });
}

void Command::option(const std::string& names, const std::string& type, const std::string& help,
                     const Parser& parse, bool required) const {
  const auto take = [parse](const CLI::results_t& values) {
    parse(values.back());
    return true;
  };
  app_->add_option(names, take, help)
      ->type_name(type)
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)
      ->required(required || names[0] != '-');
}

void Command::refuse_empty(const std::string& names) {
  refuse(Reason::kUsage, names + " is empty", "give it a value, or leave it out");
}

void Command::repeated(const std::string& names, const std::string& type, const std::string& help,
                       const Parser& parse) const {
  const auto take = [parse](const CLI::results_t& values) {
    std::ranges::for_each(values, parse);
    return true;
  };
  CLI::Option* added = app_->add_option(names, take, help)
                           ->type_name(type)
                           ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (names[0] != '-')
    added->required()->expected(1, CLI::detail::expected_max_vector_size)->allow_extra_args();
}

void Command::flag(const std::string& names, const std::string& help, bool& value) const {
  app_->add_flag_callback(
      names, [&value] { value = true; }, help);
}

void Command::size(const std::string& names, const std::string& help, std::size_t& value,
                   std::size_t low, std::size_t high) const {
  option(names, "N", help,
         [=, &value](const std::string& given) { value = parse_size(names, given, low, high); });
}

void Command::sizes(const std::string& names, const std::string& help,
                    std::vector<std::size_t>& values, std::size_t low, std::size_t high) const {
  option(names, "N,N", help, [=, &values](const std::string& given) {
    values.clear();
    for (const std::string& item : split_list(given))
      values.push_back(parse_size(names, item, low, high));
  });
}

void Command::real(const std::string& names, const std::string& help, double& value, double low,
                   double high) const {
  option(names, "X", help,
         [=, &value](const std::string& given) { value = parse_real(names, given, low, high); });
}

int run_program(int argc, char** argv, const std::function<void(const Command&)>& declare) {
  // A signal's refusal is printed as any other is, in JSON too if that was asked for.
  handle_signals([argc, argv](const Refusal& refusal) {
    return run_command_line(argc, argv, [&](const Command& /*program*/) {
      refuse(refusal.reason(), refusal.detail(), refusal.remedy());
    });
  });
  return run_command_line(argc, argv, declare);
}

}  // namespace plangate
