// SPDX-License-Identifier: Apache-2.0
// Each parser that we wrote, as a function of untrusted bytes. A refusal is the right answer to bad
// ones; any other exception, and any crash, is a finding.
#pragma once

#include <string_view>

#include "engine/base/numbers.h"

namespace plangate::fuzz {

// Requires one of gguf, safetensors, plan, manifest, tokenizer, pt2, onnx and worker. Gives whether
// the bytes were accepted.
bool parse(std::string_view parser, Bytes bytes);

}  // namespace plangate::fuzz
