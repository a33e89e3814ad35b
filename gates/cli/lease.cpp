// SPDX-License-Identifier: Apache-2.0
#include "engine/target/lease.h"

#include <fmt/core.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "gates/cli/commands.h"

namespace plangate {

void add_lease_command(const Command& program) {
  struct Options {
    std::string device;
    bool json = false;
  };
  const Command command =
      program.subcommand("lease", "Show who holds a device, and who waits for it", "lease xdna");
  const auto options = std::make_shared<Options>();
  command.text("NAME", "", "As --lease gives it; target xdna takes the lease xdna",
               options->device);
  command.flag("--json", "Print one JSON document", options->json);
  command.on_run([options] {
    const std::vector<std::string> queue = lease_queue(lease_folder(), options->device);
    const auto waiting = std::span(queue).subspan(queue.empty() ? 0 : 1);
    std::string text = queue.empty() ? fmt::format("{} is free\n", options->device)
                                     : fmt::format("held by  {}\n", one_line(queue.front()));
    for (const std::string& holder : waiting)
      text += fmt::format("waiting  {}\n", one_line(holder));
    print(options->json ? Json::object({{"holder", queue.empty() ? Json() : queue.front()},
                                        {"waiting", Json::array(waiting)}})
                              .dump()
                        : text);
    return kDone;
  });
}

}  // namespace plangate
