// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/jinja/value.h"

namespace plangate::jinja {

struct Node {
  // Each comment lists the children.
  enum Kind {
    kLiteral,
    kName,
    kList,         // items
    kTuple,        // items
    kDict,         // key, value, key, value...
    kAttribute,    // object
    kItem,         // object, index
    kSlice,        // object, start, stop, step
    kKeyword,      // value, or a parameter's default; the names * and ** unpack it
    kCall,         // function, arguments...
    kFilter,       // value, arguments...
    kTest,         // value, arguments...
    kNot,          // value
    kSign,         // value
    kAnd,          // left, right
    kOr,           // left, right
    kChain,        // first, kOperator...
    kComparison,   // first, kOperator...
    kOperator,     // right
    kConditional,  // condition, then, otherwise
    kCapture,      // block, whose output is the value
    kBlock,        // statements
    kOutput,       // value
    kIf,           // condition, block, condition, block...
    kFor,          // target, items, condition, block, block for no items
    kSet,          // target, value
    kMacro,        // block, kKeyword...
    kBreak,
    kContinue,
  };

  Kind kind = kLiteral;
  std::string name;  // Of a variable, attribute, filter, test, macro or operator.
  std::vector<Node> children;
  Value value;
  std::size_t line = 0;
  std::size_t depth = 0;
};

// `line` follows it, for errors.
[[nodiscard]] Node parse(std::string_view source, std::size_t& line);

}  // namespace plangate::jinja
