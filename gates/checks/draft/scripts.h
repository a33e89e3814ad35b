// SPDX-License-Identifier: Apache-2.0
// Drafters that know the answers, for checking the draft loop against plain decoding.
#pragma once

#include "gates/runner/gate.h"

namespace plangate::gates {

// Every pattern of right, wrong and absent drafts and leaves, and every stop and limit in a chain.
void check_scripted_drafts(const Context& context, Result& result);
// The MTP head's logits against the oracle's, in passes that accept all, some and none of a chain.
void check_draft_head(const Context& context, Result& result);

}  // namespace plangate::gates
