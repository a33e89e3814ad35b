// SPDX-License-Identifier: Apache-2.0
/* Whole programs: an optional second interface, beside plangate_target.h. A target that has it
 * keeps activations in its own buffers, and runs many instructions in one submission.
 * docs/programs.md is the guide, and docs/numerics.md defines every result to the bit.
 *
 * The target must have alloc, read, write and copy. Its caps bind instructions as they bind ops. */
#ifndef PLANGATE_PROGRAM_H
#define PLANGATE_PROGRAM_H

#include "plangate_target.h"

#ifdef __cplusplus
extern "C" {
#endif

#define PG_MAX_OPERANDS 4
#define PG_ALL_ROWS (-1)

/* inputs [weights] -> outputs. A question mark means "if any". An array is floats, [rows][cols],
 * unless its line says otherwise. An output may be the very range of an input. */
enum {
  PG_DO_EMBED,    /* [table] -> x. Each row is its token's row of the table. */
  PG_DO_RMS_NORM, /* x [gains] -> y, for each run of as many elements as there are gains. */
  /* x -> codes, multipliers, scales, as pg_gemv reads them. The 16-bit schemes write two planes of
   * codes, [2][rows][padded], the high bytes first. */
  PG_DO_QUANTIZE,
  /* codes, multipliers, scales [matrices] -> y for each. Under any scheme but PG_I8_DYNAMIC it
   * reads one `plane` of the codes, and writes that plane of exact int64 sums,
   * [planes][rows][cols]. */
  PG_DO_GEMV,
  PG_DO_FLOAT_GEMV,   /* x [matrices] -> y for each. */
  PG_DO_ADD,          /* x, update? [bias?] -> y. It has one of the two. */
  PG_DO_ROPE,         /* x [frequencies] -> x, in heads of `block`, with a gain of `constant`. */
  PG_DO_ATTN_STEP,    /* queries, keys, values -> y?, as pg_attn. With no y it only commits. */
  PG_DO_SIGMOID_GATE, /* gate, x -> y */
  PG_DO_GDN_STEP,     /* inputs, decay, beta [conv, rate, bias] -> y?, as pg_gdn. */
  PG_DO_SILU_GATE,    /* gate, x -> y */
  /* As PG_DO_GEMV or PG_DO_FLOAT_GEMV, with one matrix -> logits, best (uint32). With no matrix,
   * the logits are there already. */
  PG_DO_LM_HEAD,
  PG_DO_HADAMARD, /* x [signs?] -> y, in runs of `block`. With no signs it is in place. */
  PG_DO_ROUTE,    /* Routing is the host's, so no target is offered this. */
  /* experts, weights, routed, shared? -> y. Expert e's result for a row is in `routed`, at that
   * row's place in group e. The shared expert is numbered group_count - 1. */
  PG_DO_MIX,
  /* x, more? -> y. The table (uint32) lists runs of `block` elements, counted through both inputs,
   * which are equally wide. They hold all the rows: a group takes its members from them. */
  PG_DO_GATHER,
  /* sums, scales [matrix] -> y. Any table (int64) holds what the zero point added to each sum. */
  PG_DO_RESCALE,
  PG_DO_LAYER_NORM,  /* x [gains, bias] -> y */
  PG_DO_SCALE,       /* x -> y */
  PG_DO_ACTIVATE,    /* gate, x? -> y */
  PG_DO_ADD_POSITION /* x [table] -> y */
};

/* More kinds, which load_block is given only for instructions that the target supports. They are
 * panels of [cols][32 rows]. */
enum { PG_PANEL_F32 = PG_F32 + 1, PG_PANEL_F16, PG_PANEL_BF16 };
enum { PG_I8_DYNAMIC, PG_I8_STATIC, PG_I16_DYNAMIC, PG_I16_STATIC }; /* schemes */
enum { PG_SILU, PG_GELU_TANH, PG_GELU, PG_RELU, PG_RELU2 };          /* activations */

typedef struct pg_operand {
  pg_handle buffer;
  uint64_t offset; /* A multiple of 8. */
  uint32_t cols;
  uint32_t
      group_stride; /* Group g's rows start group_starts[g] times this many bytes further on. */
} pg_operand;

/* As pg_tensor describes it. */
typedef struct pg_weight {
  pg_handle handle;
  uint32_t kind;
  uint32_t scale_type;
  uint32_t group;
  uint32_t rows;
  uint32_t cols;
  uint32_t reserved;
} pg_weight;

/* It holds no pointer, so it can be copied to a device as it is. What an op does not use is zero.
 */
typedef struct pg_instruction {
  uint32_t op;
  int32_t layer; /* This and the role are labels. No result, and no answer of `supports`, depends on
                    them. */
  char role[16];
  int32_t
      group; /* PG_ALL_ROWS, or the group whose rows it runs on. With no rows it does nothing. */
  uint32_t input_count;
  uint32_t output_count;
  uint32_t weight_count;
  pg_operand inputs[PG_MAX_OPERANDS];
  pg_operand outputs[PG_MAX_OPERANDS];
  pg_weight weights[PG_MAX_OPERANDS];
  pg_operand table; /* `cols` constants, which do not change while the segment is prepared. */

  uint32_t block;
  float constant; /* A norm's epsilon, the gain of rope or scale, or a static scheme's scale. */
  uint32_t scheme;
  int32_t zero_point;
  uint32_t plane;
  uint32_t activation;
  uint32_t signs_last; /* 1: hadamard multiplies by its signs after the transform. */
  uint32_t state;      /* Which of each sequence's states a step continues. */

  uint32_t heads;
  uint32_t kv_heads;
  uint32_t head_dim;
  uint32_t kv_type;
  /* If not 0, a row sees only this many positions, its own included. Position p is then kept in
   * slot p % capacity, and the capacity has room for the window and a run's rows, or for every
   * position. */
  uint32_t window;
  float scale; /* Multiplies each score. Contract 1 always has 1 / sqrt(head_dim). */

  uint32_t key_heads;
  uint32_t value_heads;
  uint32_t key_dim;
  uint32_t value_dim;
  uint32_t taps;
  uint32_t reserved[13];
} pg_instruction;

/* Its buffers and weights outlive what is prepared from it. */
typedef struct pg_segment {
  const pg_instruction* instructions; /* Valid only during `prepare`. */
  uint32_t count;
  uint32_t max_rows; /* No run has more. Most have fewer. */
} pg_segment;

/* One sequence's rows of a run. `past` and `commit` are as in pg_sequence. */
typedef struct pg_slice {
  uint32_t first_row;
  uint32_t rows;
  uint32_t past;
  uint32_t commit;
} pg_slice;

/* It starts its buffer, and is laid out as for pg_attn or pg_gdn. */
typedef struct pg_state {
  pg_handle buffer;
  uint32_t capacity; /* Of a cache. */
  uint32_t reserved;
} pg_state;

/* A copy between the host and a buffer, after `after` instructions of the segment have run. Plain
 * decoding has them only before the first and after the last. Drafts and gates have them between.
 */
typedef struct pg_transfer {
  uint32_t after;
  uint32_t to_host;
  pg_handle buffer;
  uint64_t offset;
  uint64_t bytes;
  void* host;
} pg_transfer;

/* All that changes from one run to the next. Pointers are valid only during `execute`. */
typedef struct pg_arguments {
  uint32_t size; /* Of this struct, which may grow. */
  uint32_t rows;
  uint32_t sequence_count;
  uint32_t state_count;
  uint32_t group_count; /* One for each routed expert, and then one for the rows that want a
                           prediction. */
  uint32_t transfer_count;
  const uint32_t* tokens;       /* [rows] */
  const int32_t* positions;     /* [rows] */
  const int32_t* parents;       /* [rows], counted from the first row of the same sequence. */
  const pg_slice* sequences;    /* [sequence_count] */
  const pg_state* states;       /* [sequence_count][state_count] */
  const uint32_t* group_starts; /* [group_count + 1], among the members. */
  const uint32_t* members;      /* Each group's rows, ascending. */
  const pg_transfer* transfers; /* [transfer_count], in the order that they happen. */
} pg_arguments;

typedef struct pg_program_api {
  uint32_t size; /* sizeof(pg_program_api), which may grow. */
  /* 1 if the target can run it in a segment, and otherwise 0. Handles and offsets mean nothing yet.
   * A step that is supported must also run with no output. */
  int (*supports)(pg_target* target, const pg_instruction* instruction);
  int (*prepare)(pg_target* target, const pg_segment* segment, pg_handle* prepared);
  /* One submission. It must leave the buffers as if the instructions and transfers had run in
   * order, and write nothing but each output's own rows and the states. It returns when all is
   * done. There is a receipt for each instruction. They arrive as zeros, which mean that it ran as
   * it was asked. */
  int (*execute)(pg_target* target, pg_handle prepared, const pg_arguments* arguments,
                 pg_receipt* receipts);
  void (*discard)(pg_target* target, pg_handle prepared);
} pg_program_api;

/* The second symbol that a plug-in may export. */
__attribute__((visibility("default"))) const pg_program_api* plangate_program(void);

#ifdef __cplusplus
}
#endif

#endif
