// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/cli/commands.h"
#include "engine/cli/line_reader.h"
#include "engine/cli/prompt_options.h"
#include "engine/cli/sampling_flags.h"
#include "engine/serve/host.h"
#include "engine/text/sampling_defaults.h"
#include "engine/text/stop_strings.h"

namespace plangate {
namespace {

struct ChatOptions : ModelOptions {
  SamplingFlags sampling;
  TemplateFlag chat_template;
  std::optional<std::string> system;
  std::optional<std::size_t> count;
  std::size_t context = 0;
};

class Chat {
 public:
  Chat(const ChatOptions& options, const Command& command, const Services& services)
      : options_(options),
        pool_(options.threads),
        pack_(open_model(options, services, pool_).pack),
        context_(options.context != 0 ? options.context
                                      : std::min(kUsualContext, pack_.plan.model.context)),
        tokenizer_(load_tokenizer(pack_.folder)),
        template_(options.chat_template.applied_to(load_chat_settings(pack_.folder)),
                  require_tokenizer(tokenizer_, options.model), pack_.plan.model.stop_tokens,
                  options.model),
        settings_(
            options.sampling.settings(command, options, load_sampling_defaults(pack_.folder))),
        host_(options, services, pack_, pool_, {.slots = 1}) {
    check_context(context_, pack_.plan.model.context);
    if (options.system) conversation_.add("system", *options.system);
  }

  void run() {
    if (input_.is_interactive())
      notice(
          "Ctrl-C stops a reply, /clear starts again, and /exit or Ctrl-D leaves. End a line with "
          "\\ to go on.");
    while (const std::optional<std::string> message = next_message()) {
      if (*message == "/exit") break;
      if (*message == "/clear") {
        conversation_.messages.resize(first_turn());
      } else if (!message->empty()) {
        take_turn(*message);
      }
    }
    if (options_.json) print(Json::object({{"messages", conversation_.messages}}).dump());
  }

 private:
  [[nodiscard]] std::size_t first_turn() const { return options_.system ? 1 : 0; }

  std::optional<std::string> next_message() {
    std::optional<std::string> message = input_.read("> ");
    while (message && message->ends_with('\\')) {
      message->back() = '\n';
      *message += input_.read(". ").value_or("");
      if (input_.is_interactive() && InterruptTrap::sprung()) return "";
    }
    return message ? std::optional(without_byte_order_mark(*message)) : message;
  }

  // Forgets the oldest turns while an eighth of the context is not free for the reply.
  ChatPrompt fitted_prompt(Conversation& conversation) const {
    ChatPrompt prompt = template_.prompt(conversation);
    Json::Array& messages = conversation.messages;
    while (prompt.tokens.size() > context_ - context_ / 8 && messages.size() > first_turn() + 1) {
      notice(fmt::format(
          "the oldest turn is forgotten, since the context holds {} tokens; --context sets that",
          context_));
      const auto oldest = messages.begin() + static_cast<std::ptrdiff_t>(first_turn());
      messages.erase(oldest, oldest + 2);
      prompt = template_.prompt(conversation);
    }
    check_context(prompt.tokens.size(), context_);
    return prompt;
  }

  std::string reply_to(ChatPrompt prompt) {
    const std::size_t room = context_ - prompt.tokens.size() + 1;
    serve::Job job{std::move(prompt.tokens), template_.stop_tokens(), settings_, prompt.settled};
    job.options.max_tokens = std::min(options_.count.value_or(kUntilTheEnd), room);
    job.options.is_cancelled = InterruptTrap::sprung;
    Utf8Stream stream;
    std::string reply;
    bool stopped = false;
    job.options.on_token = [&](Token token) {
      stopped = std::ranges::count(template_.stop_tokens(), token) != 0;
      const std::string piece = stopped ? "" : stream.push(tokenizer_->decode(token));
      reply += piece;
      if (!options_.json) print(piece);
    };
    std::optional<Refusal> failure;
    job.on_end = [&](const serve::Outcome& outcome) { failure = outcome.failure; };
    const InterruptTrap trap;
    for (host_.add(std::move(job)); host_.is_busy();) host_.step();
    if (!options_.json) print("\n");
    if (failure) throw Refusal(*failure);
    if (!stopped)
      notice(InterruptTrap::sprung() ? "the reply was interrupted"
             : options_.count.value_or(kUntilTheEnd) < room
                 ? "the reply reached the limit that -n sets"
                 : "the reply filled the context, which --context sets");
    return reply;
  }

  // At a terminal, a refused message leaves the conversation as it was.
  void take_turn(const std::string& message) {
    try {
      Conversation next = conversation_;
      next.add("user", message);
      const std::string reply = reply_to(fitted_prompt(next));
      next.add("assistant", reply);
      conversation_ = std::move(next);
    } catch (const Refusal& refusal) {
      if (!input_.is_interactive()) throw;
      notice(fmt::format("{}; {}", refusal.what(), refusal.remedy()));
    }
  }

  const ChatOptions& options_;
  ThreadPool pool_;
  Pack pack_;
  std::size_t context_;
  std::optional<Tokenizer> tokenizer_;
  ChatTemplate template_;
  GenerateOptions settings_;
  serve::Host host_;
  LineReader input_;
  Conversation conversation_;
};

}  // namespace

void add_chat_command(const Command& program, const Services& services) {
  const Command command =
      program.subcommand("chat", "Talk with an instruct model; each line is a message",
                         "chat HuggingFaceTB/SmolLM2-135M-Instruct");
  const auto options = std::make_shared<ChatOptions>();
  declare_model_options(command, *options, services);
  declare_drafting_options(command, *options, true);
  options->sampling.declare(command);
  options->chat_template.declare(command);
  command.text("--system", "TEXT", "The system prompt", options->system);
  declare_token_count(command, "-1", options->count);
  command.size("-c,--context",
               "Tokens that the conversation may have (default: the model's, up to 8192)",
               options->context, 2, kMaxContext);
  command.on_run([command, options, &services] {
    Chat(*options, command, services).run();
    return kDone;
  });
}

}  // namespace plangate
