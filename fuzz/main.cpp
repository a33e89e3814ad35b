// SPDX-License-Identifier: Apache-2.0
// libFuzzer's entry point, for the parser that PLANGATE_PARSER names at compile time.
#include <cstddef>
#include <cstdint>

#include "fuzz/parsers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  plangate::fuzz::parse(PLANGATE_PARSER, {data, size});
  return 0;
}
