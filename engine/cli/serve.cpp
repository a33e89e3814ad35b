// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <thread>

#include "engine/base/hash.h"
#include "engine/base/utf8.h"
#include "engine/cli/commands.h"
#include "engine/cli/prompt_options.h"
#include "engine/cli/sampling_flags.h"
#include "engine/serve/api.h"
#include "engine/text/sampling_defaults.h"

namespace plangate {
namespace {

constexpr std::size_t kMebibyte = 1 << 20;

struct ServeOptions : ModelOptions {
  SamplingFlags sampling{.sampling = {.temperature = 1}};
  TemplateFlag chat_template;
  serve::HttpSettings http;
  serve::Scheduling scheduling;
  std::string alias;
  std::string api_key = environment("PLANGATE_API_KEY").value_or("");
  std::size_t context = 0;
  std::size_t queue = 256;
};

int serve_model(const ServeOptions& options, const Command& command, const Services& services) {
  serve::Metrics metrics;
  serve::HttpServer server(options.http, metrics);
  ThreadPool pool(options.threads);
  const Pack pack = open_model(options, services, pool).pack;
  serve::Offer offer(
      pack, options.alias.empty() ? options.model : options.alias,
      options.context != 0 ? options.context : std::min(kUsualContext, pack.plan.model.context),
      options.chat_template.applied_to(load_chat_settings(pack.folder)));
  if (options.chat_template.file) static_cast<void>(offer.require_chat());
  if (offer.no_chat)
    notice(fmt::format("chat requests will be refused: {}; {}", offer.no_chat->detail(),
                       offer.no_chat->remedy()));
  offer.defaults = options.sampling.settings(command, options, load_sampling_defaults(pack.folder));
  offer.fixed_seed = std::ranges::count(command.given(), "--seed") != 0;
  serve::Host host(options, services, pack, pool, options.scheduling);
  serve::Api api(offer, metrics, options.api_key, options.scheduling.slots + options.queue);

  server.catch_signals();
  if (!server.is_loopback() && options.api_key.empty())
    notice("warning: anyone who can reach this address can use the model; --api-key prevents that");
  notice(fmt::format("serving {} at {}/v1, with {} slots of {} tokens", offer.name, server.url(),
                     options.scheduling.slots, offer.context));
  if (options.json)
    print(Json::object({{"url", server.url()}, {"system_fingerprint", offer.fingerprint}})
              .dump_compact() +
          "\n");
  const std::jthread connections([&](const std::stop_token& stop) {
    const std::stop_callback halt(stop, [&] { server.halt(); });
    server.run(api);
    api.close();
  });
  api.run(host);
  return kDone;
}

}  // namespace

void add_serve_command(const Command& program, const Services& services) {
  const Command command = program.subcommand(
      "serve", "Serve the OpenAI API, with the same bits however requests are batched",
      "serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8080");
  const auto options = std::make_shared<ServeOptions>();
  serve::HttpSettings& http = options->http;
  serve::Scheduling& scheduling = options->scheduling;
  const auto mebibytes = [&](const std::string& name, const std::string& help, std::size_t& bytes,
                             std::size_t least) {
    command.option(name, "MIB", fmt::format("{} (default {})", help, bytes / kMebibyte),
                   [name, least, &bytes](const std::string& given) {
                     bytes = parse_size(name, given, least, kMebibyte * 16) * kMebibyte;
                   });
  };
  declare_model_options(command, *options, services);
  declare_drafting_options(command, *options, true);
  command.text("--host", "ADDRESS", "The address to listen on (default 127.0.0.1)", http.host);
  command.size("--port", "The port; 0 takes any that is free (default 8080)", http.port, 0, 65535);
  command.text("--api-key", "KEY",
               "Require this key, except for /health (default: PLANGATE_API_KEY)",
               options->api_key);
  command.option("--cors", "ORIGIN", "Let pages from this origin, or * for any, call the server",
                 [&http](const std::string& given) {
                   if (given.empty() ||
                       !std::ranges::all_of(given, [](char c) { return c > ' ' && c < 0x7f; }))
                     refuse(Reason::kUsage, fmt::format("--cors cannot be \"{}\"", given),
                            "give an origin such as http://localhost:3000");
                   http.cors_origin = given;
                 });
  command.text("--alias", "NAME", "The model's name in answers (default: MODEL)", options->alias);
  command.size("--slots", "Requests that run together (default 8)", scheduling.slots, 1, 256);
  command.size("--queue", "Requests that may wait; more get a 503 (default 256)", options->queue, 0,
               serve::kMostConnections);
  command.size("-c,--context",
               "Tokens that one request may have (default: the model's, up to 8192)",
               options->context, 2, kMaxContext);
  command.size("--prompt-rows", "Tokens of prompts in a pass that others decode in (default 32)",
               scheduling.prompt_rows, 1, kMaxPrefillRows);
  mebibytes("--prefix-cache", "Memory for prefixes that later requests may reuse",
            scheduling.prefix_bytes, 0);
  mebibytes("--max-body", "The largest body of a request", http.most_body_bytes, 1);
  command.real("--idle-timeout",
               "Seconds for a request to arrive, or for a client to read (default 30)",
               http.idle_seconds, 0.1, 86400);
  options->chat_template.declare(command);
  options->sampling.declare(command);
  command.on_run(
      [command, options, &services] { return serve_model(*options, command, services); });
}

}  // namespace plangate
