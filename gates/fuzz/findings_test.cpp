// SPDX-License-Identifier: Apache-2.0
// The fuzzers' parsers, on stored samples and on any input that scripts/fuzz left in
// findings/PARSER.
#include <gtest/gtest.h>

#include <string>
#include <utility>

#include "engine/base/files.h"
#include "gates/fuzz/parsers.h"

namespace plangate::fuzz {
namespace {

// A fuzzer whose good inputs are refused would test only the first check.
TEST(Parsers, AcceptSamplesRefuseTheirHalvesAndSurviveFindings) {
  for (const auto& [parser, file] : {std::pair{"plan", "packs/v1-t2/plan.json"},
                                     {"plan", "graphs/v1/plan.json"},
                                     {"safetensors", "packs/v1-t2/model.q4nx"},
                                     {"tokenizer", "sentencepiece/tokenizer.model"},
                                     {"tokenizer", "packs/v1-t2/tokenizer.spec.json"},
                                     {"manifest", "kernel-sets/v1/manifest.json"},
                                     {"template", "chat/tools.jinja"},
                                     {"request", "chat/request.json"},
                                     {"pt2", "graphs/small.pt2"},
                                     {"onnx", "graphs/small.onnx"}}) {
    const std::string whole = read_file(Path("fixtures") / file);
    EXPECT_TRUE(parse(parser, bytes_of(whole))) << file;
    EXPECT_FALSE(parse(parser, bytes_of(whole).first(whole.size() / 2))) << file;
  }
  for (const Path& folder : list_folder("gates/fuzz/findings")) {
    for (const Path& file : list_folder(folder))
      EXPECT_NO_THROW(parse(folder.filename().string(), bytes_of(read_file(file)))) << file;
  }
}

}  // namespace
}  // namespace plangate::fuzz
