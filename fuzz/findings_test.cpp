// SPDX-License-Identifier: Apache-2.0
// Every input that has ever broken a parser. findings/PARSER has them.
#include <gtest/gtest.h>

#include <utility>

#include "engine/core/files.h"
#include "fuzz/parsers.h"

namespace plangate::fuzz {
namespace {

TEST(Findings, NoLongerBreakTheirParsers) {
  for (const Path& folder : list_folder("fuzz/findings")) {
    for (const Path& file : list_folder(folder))
      EXPECT_NO_THROW(parse(folder.filename().string(), bytes_of(read_file(file)))) << file;
  }
}

// A fuzzer whose good inputs are refused would test only the first check.
TEST(Parsers, AcceptTheStoredSamples) {
  for (const auto& [parser, file] : {std::pair{"plan", "packs/v1-t2/plan.json"},
                                     {"plan", "graphs/v1/plan.json"},
                                     {"safetensors", "packs/v1-t2/model.q4nx"},
                                     {"tokenizer", "sentencepiece/tokenizer.model"},
                                     {"tokenizer", "packs/v1-t2/tokenizer.spec.json"},
                                     {"manifest", "kernel-sets/v1/manifest.json"},
                                     {"pt2", "graphs/small.pt2"},
                                     {"onnx", "graphs/small.onnx"}})
    EXPECT_TRUE(parse(parser, bytes_of(read_file(Path("fixtures") / file)))) << file;
}

}  // namespace
}  // namespace plangate::fuzz
