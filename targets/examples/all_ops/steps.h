// SPDX-License-Identifier: Apache-2.0
/* attn_step and gdn_step, in plain C. */
#ifndef EXAMPLE_STEPS_H
#define EXAMPLE_STEPS_H

#include "plangate_target.h"

enum { MAX_ROWS = 128, MAX_HEAD_DIM = 256 };

typedef struct {
  const float* conv;
  const float* decay_rate;
  const float* decay_bias;
} GdnWeights;

void attn_step(const pg_attn* op, uint32_t rows, uint8_t* cache);
/* Gives PG_OK or PG_NO_MEMORY. */
int gdn_step(const pg_gdn* op, uint32_t rows, const GdnWeights* weights, float* state);

#endif
