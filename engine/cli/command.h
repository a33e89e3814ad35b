// SPDX-License-Identifier: Apache-2.0
// A thin face on the command-line library, which is too slow to compile in every command's file.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "engine/base/arguments.h"
#include "engine/base/json.h"
#include "engine/base/terminal.h"

namespace CLI {
class App;
}  // namespace CLI

namespace plangate {

enum ExitStatus { kDone = 0, kNotPassed = 1, kRefused = 2 };

// Names with no dash are positional, and required. Bound variables must outlive parsing.
class Command {
 public:
  using Parser = std::function<void(const std::string&)>;

  Command(CLI::App& app, std::function<int()>& chosen) : app_(&app), chosen_(&chosen) {}

  [[nodiscard]] Command subcommand(const std::string& name, const std::string& help,
                                   const std::string& example) const;
  void on_run(std::function<int()> body) const;
  // For the program itself.
  void add_completion_command() const;

  void make_optional(const std::string& name) const;
  // After parsing: the long names of the options that were given.
  [[nodiscard]] std::vector<std::string> given() const;

  void option(const std::string& names, const std::string& type, const std::string& help,
              const Parser& parse, bool required = false) const;
  // Parses each time that it is given.
  void repeated(const std::string& names, const std::string& type, const std::string& help,
                const Parser& parse) const;
  void flag(const std::string& names, const std::string& help, bool& value) const;
  void size(const std::string& names, const std::string& help, std::size_t& value,
            std::size_t low = 0, std::size_t high = ~std::size_t{0}) const;
  void sizes(const std::string& names, const std::string& help, std::vector<std::size_t>& values,
             std::size_t low, std::size_t high) const;
  void real(const std::string& names, const std::string& help, double& value, double low,
            double high) const;

  // For a string, a path, or an optional one.
  template <class Text>
  void text(const std::string& names, const std::string& type, const std::string& help, Text& value,
            bool required = false) const {
    const auto take = [&value, names, type](const std::string& given) {
      if (given.empty() && type != "TEXT") refuse_empty(names);
      value = given;
    };
    option(names, type, help, take, required);
  }
  template <NamedEnum Enum, class Holder>
  void choice(const std::string& names, const std::string& help, Holder& value) const {
    option(names, join(enum_names(Enum{}), "|"), help, [&value, names](const std::string& given) {
      const auto parsed = parse_enum<Enum>(given);
      if (!parsed)
        refuse(Reason::kUsage, names + " cannot be \"" + given + "\"",
               "use one of " + join(enum_names(Enum{})));
      value = *parsed;
    });
  }

 private:
  // An unset variable in a script must not pass for an option that was left out.
  [[noreturn]] static void refuse_empty(const std::string& names);
  CLI::App* app_;
  std::function<int()>* chosen_;
};

// The whole of a program's main. Handles signals, parses, runs the chosen command, and prints any
// refusal. Gives the exit status.
int run_program(int argc, char** argv, const std::function<void(const Command&)>& declare);

}  // namespace plangate
