// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "engine/serve/reply.h"
#include "engine/serve/scheduler.h"
#include "engine/target/forwarding.h"
#include "engine/text/stop_strings.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::serve {
namespace {

Request request_with_tools() {
  const Json tools = Json::parse(R"([{"function": {"name": "f", "parameters": {"properties":
      {"city": {"type": "string"}, "days": {"type": ["integer", "null"]},
      "zip": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}}])",
                                 "tools");
  return {.tools = *tools.get<Json::Array>(), .may_think = true};
}

// "thought|content|calls", which must not depend on how the text is cut.
std::string parts_of(const Request& request, std::string_view text) {
  std::string first;
  for (const std::size_t size : {text.size(), std::size_t{1}, std::size_t{3}}) {
    ReplySplitter splitter(request);
    ReplyPart all;
    for (std::size_t at = 0; at < text.size(); at += size)
      all.append(splitter.push(text.substr(at, size), false));
    all.append(splitter.push("", true));
    std::string parts = all.thought + "|" + all.content + "|";
    for (const ToolCall& call : all.calls) parts += call.name + call.arguments.dump_compact();
    if (first.empty()) first = parts;
    EXPECT_EQ(parts, first) << text;
  }
  return first;
}

TEST(ReplySplitter, ReadsEachFormOfCall) {
  for (
      const char* text :
      {"<tool_call>\n{\"name\": \"f\", \"arguments\": {\"city\": \"1}\", \"days\": "
       "2}}\n</tool_call>",
       "<tool_call>\n<function=f>\n<parameter=city>\n1}\n</parameter>\n<parameter=days>\n2\n</"
       "parameter>\n</function>\n</tool_call>",
       R"([TOOL_CALLS][{"name": "f", "arguments": {"city": "1}", "days": 2}}])",
       R"([TOOL_CALLS]f[CALL_ID]abc[ARGS]{"city": "1}", "days": 2})",
       R"(<|python_tag|>{"name": "f", "parameters": {"city": "1}", "days": 2}})",
       R"( {"name": "f", "parameters": {"city": "1}", "days": 2}})",
       R"(<|tool_call|>[{"name": "f", "arguments": "{\"city\": \"1}\", \"days\": 2}"}]<|/tool_call|>)"})
    EXPECT_EQ(parts_of(request_with_tools(), text), R"(||f{"city":"1}","days":2})");
}

TEST(ReplySplitter, TakesATaggedValuesTypeFromItsSchema) {
  EXPECT_EQ(parts_of(request_with_tools(),
                     "<tool_call><function=f><parameter=zip>90210</parameter>"
                     "<parameter=days>None</parameter><parameter=city>None</parameter></function>"),
            R"(||f{"zip":"90210","days":null,"city":"None"})");
}

TEST(ReplySplitter, KeepsAsContentWhatIsNoCall) {
  for (const std::string text :
       {R"(a <tool_call>{"name": "other", "arguments": {}}</tool_call>)",
        R"(<tool_call>{"name": "f", "arguments": {)", "[1, 2] is a list ", " a <tool_ b <"})
    EXPECT_EQ(parts_of(request_with_tools(), text), "|" + text + "|");
}

TEST(ReplySplitter, PartsThinkingFromContentAndCalls) {
  Request request = request_with_tools();
  const std::string call = R"(<tool_call>{"name": "f", "arguments": {}}</tool_call>)";
  EXPECT_EQ(parts_of(request, "<think>\nso, a </b>\n</think>\n\nYes.\n" + call + "\n" + call),
            "so, a </b>|Yes.|f{}f{}");
  request.starts_in_thought = true;
  request.parallel_calls = false;
  EXPECT_EQ(parts_of(request, "so</think>" + call + call), "so||f{}");
  EXPECT_EQ(parts_of(request, "cut short </thi"), "cut short </thi||");
  EXPECT_EQ(parts_of({}, " <think>a</think> "), "| <think>a</think> |");
}

TEST(StopStrings, HoldsBackOnlyWhatMayBecomeOne) {
  StopStrings stops({"abc", "é!"});
  EXPECT_EQ(stops.push("xab"), "x");
  EXPECT_EQ(stops.push("d\xc3"), "abd");
  EXPECT_EQ(stops.push("\xa9"), "");
  EXPECT_FALSE(stops.stopped());
  EXPECT_EQ(stops.push("! more"), "");
  EXPECT_TRUE(stops.stopped());
  EXPECT_EQ(stops.finish(), "");
}

struct LosableTarget final : ForwardingTarget {
  using ForwardingTarget::ForwardingTarget;
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    if (std::exchange(fails_once, false))
      refuse(Reason::kTargetFailed, "the device was lost", "try again");
    inner().execute(prepared, arguments, receipts);
  }
  bool fails_once = false;
};

struct Served {
  Served(const char* fixture, const Scheduling& settings)
      : packed(fixtures::make_model(fixture)),
        target(cpu::open_target(Isa::kScalar, packed.pool)),
        model(packed.pack, target, packed.pool),
        scheduler(model, settings) {}

  void start(const std::string& name, std::vector<Token> prompt, std::size_t tokens,
             std::size_t settled = 0) {
    scheduler.start({.prompt = std::move(prompt),
                     .options = {.max_tokens = tokens},
                     .settled = settled,
                     .on_end = [this, name](const Outcome& outcome) { ended[name] = outcome; }});
  }
  void drain() {
    while (scheduler.running() != 0) scheduler.step();
  }
  std::size_t reused(std::vector<Token> prompt, std::size_t settled = 0) {
    start("", std::move(prompt), 2, settled);
    drain();
    return ended[""].reused;
  }

  testing::Packed packed;
  LosableTarget target;
  Model model;
  Scheduler scheduler;
  std::map<std::string, Outcome> ended;
};

std::vector<Token> run_of(std::size_t count, Token token, std::vector<Token> before = {}) {
  before.insert(before.end(), count, token);
  return before;
}

TEST(Scheduler, FailsOnlyTheJobsInTheFailedPass) {
  Served served("tiny-dense", {.prompt_rows = 1});
  served.start("decoding", {1}, 9);
  served.scheduler.step();
  served.start("reading", {2, 3}, 2);
  served.start("waiting", {4, 5}, 2);
  served.target.fails_once = true;
  served.drain();
  EXPECT_EQ(served.ended["decoding"].failure.value().reason(), Reason::kTargetFailed);
  EXPECT_TRUE(served.ended["reading"].failure);
  EXPECT_FALSE(served.ended.at("waiting").failure);
  EXPECT_TRUE(served.scheduler.target_failed());
}

TEST(Scheduler, AnswersAShortPromptWhileALongOneIsRead) {
  Served served("tiny-dense", {.prompt_rows = 8});
  served.start("decoding", {1}, 40);
  served.scheduler.step();
  served.start("long", run_of(200, 2), 1);
  served.start("short", run_of(5, 3), 2);
  served.scheduler.step();
  served.scheduler.step();
  EXPECT_TRUE(served.ended.contains("short"));
  EXPECT_FALSE(served.ended.contains("long"));
}

TEST(Scheduler, KeepsCheckpointsWhereAHybridCannotBeCutBack) {
  Served served("tiny", {});
  const std::vector<Token> system = run_of(20, 1);
  const std::vector<Token> turn = run_of(20, 2, system);
  EXPECT_EQ(served.reused(run_of(3, 9, turn), turn.size()), 0);
  EXPECT_EQ(served.reused(run_of(5, 8, turn)), turn.size());
  EXPECT_EQ(served.reused(run_of(20, 3, system)), 0);
  EXPECT_EQ(served.reused(run_of(20, 4, system)), system.size());
}

TEST(Scheduler, KeepsTheCheckpointWhereOnlyOneSnapshotFits) {
  const std::vector<Token> turn = run_of(40, 1);
  Served probe("tiny", {});
  probe.reused(run_of(3, 9, turn), turn.size());
  Served served("tiny", {.prefix_bytes = probe.scheduler.prefix_bytes() - 1});
  served.reused(run_of(3, 9, turn), turn.size());
  EXPECT_EQ(served.reused(run_of(5, 8, turn)), turn.size());
}

TEST(Scheduler, KeepsALongChatThroughShortRequestsWithinItsBudget) {
  Served probe("tiny-dense", {});
  probe.reused(run_of(200, 1));
  const std::size_t budget = probe.scheduler.prefix_bytes() * 3 / 2;
  Served served("tiny-dense", {.prefix_bytes = budget});
  served.reused(run_of(200, 1));
  for (Token side = 2; side < 22; ++side) {
    served.reused(run_of(8, side));
    EXPECT_LE(served.scheduler.prefix_bytes(), budget);
  }
  EXPECT_EQ(served.reused(run_of(8, 2)), 0);
  EXPECT_EQ(served.reused(run_of(4, 5, run_of(190, 1))), 190);
}

}  // namespace
}  // namespace plangate::serve
