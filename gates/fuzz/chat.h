// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/base/numbers.h"

namespace plangate::fuzz {

// Renders the bytes, as a template, on a conversation that has a bit of everything.
void chat_template(Bytes bytes);
// Reads them as the body of each route, and as a model's reply.
void request(Bytes bytes);

}  // namespace plangate::fuzz
