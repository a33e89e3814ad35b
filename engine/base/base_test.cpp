// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>
#include <thread>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/portable_math.h"
#include "engine/base/utf8.h"
#include "fixtures/testing.h"
#include "oracle/exact/math.h"

namespace plangate {
namespace {

TEST(Markdown, EscapesAMentionButNotAProcessorsClock) {
  EXPECT_EQ(markdown_text("Xeon(R) @ 2.80GHz, @all"), "Xeon(R) @ 2.80GHz, \\@all");
}

TEST(Halves, EveryValueAndEveryTieAgreesWithTheOracle) {
  for (std::uint16_t bits = 0; bits < 0x7c00; ++bits) {
    const float value = from_f16(bits);
    ASSERT_EQ(value, oracle::half_to_float(bits));
    ASSERT_EQ(to_f16(-value), bits | 0x8000);
    const float tie = bits == 0x7bff ? 65520 : (value + from_f16(bits + 1)) / 2;
    ASSERT_EQ(to_f16(tie), bits + bits % 2);
    ASSERT_EQ(oracle::float_to_half(tie), bits + bits % 2);
    ASSERT_EQ(to_f16(std::nextafter(tie, 0.0F)), bits);
  }
}

TEST(PortableMath, MatchesTheLibrary) {
  for (int step = -300; step <= 300; ++step) {
    const double x = step * 0.173;
    EXPECT_NEAR(portable_exp(x) / std::exp(x), 1, 1e-13);
    EXPECT_NEAR(portable_log(std::exp(x)), x, 1e-13);
  }
}

TEST(Json, ReadsWhatToolsWrite) {
  const Json json = Json::parse(
      "\xef\xbb\xbf{\r\n\"a\": 256.0, \"b\": -Infinity, \"c\": \"NaN \\\" Infinity\", \"a\": "
      "128.0}",
      "test");
  const JsonOrigin origin{"test", Reason::kConfigInvalid, "mend it"};
  const Field root(json, origin);
  EXPECT_EQ(root.at("a").size(), 128U);
  EXPECT_REFUSED(static_cast<void>(root.number_or("b", 1)), "config-invalid");
  EXPECT_EQ(root.at("c").string(), "NaN \" Infinity");
  EXPECT_REFUSED(static_cast<void>(root.at("a").size(1, 100)),
                 "config-invalid: test: a is 128, and must be a whole number from 1 to 100");
}

TEST(Json, RefusesDeepNesting) {
  EXPECT_REFUSED(Json::parse(std::string(200'000, '['), "deep"),
                 "json-invalid: deep: values are nested");
}

TEST(Json, WritesOnlyValidText) {
  EXPECT_EQ(Json::array(Json::Array{"a\x01\"\xff", 1e-6F, INFINITY}).dump_compact(),
            "[\"a\\u0001\\\"\xef\xbf\xbd\",1e-06,null]");
}

// Sign-offs and stamps hash these bytes, so they may never change.
TEST(Json, PrintsNumbersAndStringsAsReleased) {
  const Json numbers = Json::Array{256.0,  -0.0, 1e15, 1e16,      1e-4,      1e-5,       1e23,
                                   5e-324, 0.1F, NAN,  0.1 + 0.2, INT64_MIN, UINT64_MAX, true};
  EXPECT_EQ(numbers.dump_compact(),
            "[256,-0,1000000000000000,1e+16,0.0001,1e-05,1e+23,5e-324,0.1,null,"
            "0.30000000000000004,-9223372036854775808,-1,true]");
  EXPECT_EQ(Json(std::string("\0\b\t\n\f\r\x1f\"\\/\x7f\u2028é🌊", 20)).dump_compact(),
            R"("\u0000\u0008\u0009\n\u000c\u000d\u001f\"\\/)"
            "\x7f\u2028é🌊\"");
  // Overlong, a surrogate, too large, and cut short twice. Python replaces the same bytes.
  EXPECT_EQ(Json("\xc0\xaf|\xed\xa0\x80|\xf4\x90\x80\x80|\xf0\x9f\x8c|\xe2\x82").dump_compact(),
            "\"\ufffd\ufffd|\ufffd\ufffd\ufffd|\ufffd\ufffd\ufffd\ufffd|\ufffd|\ufffd\"");
}

TEST(Json, LaysOutAsReleased) {
  const std::string fits(156, 'x');
  const std::vector<int> integers(60, 100);
  const Json json =
      Json::object({{"z", Json::object({{"b", Json::Array()}, {"b", Json::object()}})},
                    {"fits", Json::Array{fits}},
                    {"over", Json::Array{fits + "x"}},
                    {"ids", Json::array(integers)}});
  EXPECT_EQ(json.dump(), "{\n  \"z\": {\"b\": [], \"b\": {}},\n  \"fits\": [\"" + fits +
                             "\"],\n  \"over\": [\n    \"" + fits + "x\"\n  ],\n  \"ids\": [" +
                             join(integers) + "]\n}\n");
}

TEST(Utf8Stream, NeverSplitsACharacter) {
  Utf8Stream stream;
  EXPECT_EQ(stream.push("a\xf0\x9f"), "a");
  EXPECT_EQ(stream.push("\x8c"), "");
  EXPECT_EQ(stream.push("\x8a\xe6"), "🌊");
  EXPECT_EQ(stream.push("b\xc3"), "\ufffdb");
  EXPECT_EQ(stream.finish(), "\ufffd");
}

TEST(ThreadPool, RunsEachTaskOnceOnManyMoreThreadsThanCores) {
  ThreadPool pool(64);
  for (std::size_t tasks = 0; tasks < 400; ++tasks) {
    std::vector<int> runs(tasks);
    pool.for_each(tasks, [&](std::size_t task, std::size_t thread) {
      runs[task] += thread < pool.size() ? 1 : 100;
    });
    ASSERT_EQ(runs, std::vector<int>(tasks, 1));
    if (tasks % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

TEST(ThreadPool, RethrowsTheLowestTasksError) {
  ThreadPool pool(3);
  const auto fail_some = [](std::size_t task, std::size_t /*thread*/) {
    if (task % 10 == 7) refuse(Reason::kUsage, std::to_string(task), "none");
  };
  EXPECT_EQ(testing::refusal_of([&] { pool.for_each(100, fail_some); }), "usage: 7");
}

TEST(Output, AFileThatIsNotCommittedLeavesTheOldOne) {
  const TempFolder folder;
  write_file(folder.path() / "a", "old");
  OutputFile(folder.path() / "a").append(bytes_of(std::string("new")));
  EXPECT_EQ(read_file(folder.path() / "a"), "old");
  EXPECT_EQ(list_folder(folder.path()).size(), 1U);
}

TEST(Output, StagingRemovesWhatAKilledWriterLeftAndSparesALiveOne) {
  const TempFolder folder;
  const TempFolder live(folder.path() / "pack");
  make_folders(folder.path() / ".pack.partial-1-0-0");
  const TempFolder next(folder.path() / "pack");
  EXPECT_TRUE(is_folder(live.path()));
  EXPECT_FALSE(is_present(folder.path() / ".pack.partial-1-0-0"));
}

}  // namespace
}  // namespace plangate
