// SPDX-License-Identifier: Apache-2.0
/* The target interface, in C: all that a plug-in needs. docs/writing-a-target.md is the guide,
 * docs/numerics.md defines every result to the bit, and docs/container.md draws the tiles.
 *
 * Calls on one target never overlap. Arrays are dense, row-major and aligned to their element.
 * Pointers in an op are valid only during `submit`. No op is ever past the target's caps. */
#ifndef PLANGATE_TARGET_H
#define PLANGATE_TARGET_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PG_ABI_VERSION 1
#define PG_CONTRACT_VERSION 1
#define PG_MAX_MATRICES 4
#define PG_KEY_PAGE 64 /* Positions in one page of a key cache. */
#define PG_BIT(value) (1U << (value))

enum { PG_GEMV, PG_LM_HEAD, PG_ATTN_STEP, PG_GDN_STEP }; /* ops */
enum { PG_T2, PG_I4, PG_I4_OFFSET, PG_I8, PG_F32 };      /* kinds; PG_F32 is a plain array */
enum { PG_SCALE_F16, PG_SCALE_BF16 };                    /* scale types */
enum { PG_KV_F16, PG_KV_F32, PG_KV_INT8 };               /* cache types */
enum { PG_DECODE, PG_PREFILL };                          /* components */
enum { PG_OK, PG_FAILED, PG_UNSUPPORTED, PG_NO_MEMORY }; /* what every call returns */
enum { PG_MEASURED, PG_EMULATED, PG_MODELLED };          /* what a timing of the target is */

/* Names a tensor or a buffer. The target chooses the values. */
typedef uint64_t pg_handle;

/* Every claim here is tested, up to its limit. */
typedef struct pg_caps {
  uint32_t ops;                /* PG_BIT of each op; PG_GEMV is required. */
  uint32_t kinds;              /* PG_BIT of each quantised kind. */
  uint32_t kv_types;           /* PG_BIT of each cache type, with PG_ATTN_STEP. */
  uint32_t basis;              /* PG_MEASURED, PG_EMULATED or PG_MODELLED. */
  uint32_t max_rows;           /* Activation rows in one op. */
  uint32_t max_inputs;         /* Columns of one matrix. */
  uint32_t max_outputs;        /* Rows of one matrix. */
  uint32_t max_context;        /* A cache's capacity, with PG_ATTN_STEP. */
  uint32_t max_head_dim;       /* With PG_ATTN_STEP or PG_GDN_STEP. */
  uint32_t reserved;           /* Zero. */
  uint64_t max_buffer_bytes;   /* One buffer, with PG_ATTN_STEP or PG_GDN_STEP. */
  uint64_t max_resident_bytes; /* Weights loaded at one time. */
} pg_caps;

typedef struct pg_tensor {
  const char* name; /* For messages; valid only during the call. */
  uint64_t offset;  /* From the block's base. It can be past 4 GiB. */
  uint64_t bytes;
  uint32_t kind;
  uint32_t scale_type;
  uint32_t group; /* Inputs per scale: 32, 64 or 128. */
  uint32_t rows;  /* Outputs. */
  uint32_t cols;  /* Inputs. */
} pg_tensor;

typedef struct pg_block {
  const uint8_t* base; /* A tensor's bytes stay readable until its handle is released. */
  int32_t fd;          /* The file that is mapped at `base`, or -1. */
  uint32_t tensor_count;
  const pg_tensor* tensors;
} pg_block;

/* Quantised activations times one or more matrices of the same width. */
typedef struct pg_gemv {
  uint32_t cols;
  uint32_t matrix_count; /* 1 for PG_LM_HEAD. */
  uint32_t exact;        /* 1: write the int64 sums, not floats. Never for PG_LM_HEAD. */
  uint32_t outputs[PG_MAX_MATRICES];
  pg_handle matrices[PG_MAX_MATRICES];
  const int8_t* codes;        /* [rows][cols rounded up to 32]; the padding is zero. */
  const int32_t* multipliers; /* [rows][ceil(cols / 128)], each from 1 to 1023. */
  const float* scales;        /* [rows] */
  void* out[PG_MAX_MATRICES]; /* [rows][outputs[i]]. For PG_LM_HEAD it can be null. */
  uint32_t* best;             /* PG_LM_HEAD: [rows], the first index of the greatest output. */
} pg_gemv;

/* How the rows of a step continue a sequence, whose state is at `offset` in `buffer`. */
typedef struct pg_sequence {
  pg_handle buffer;
  uint64_t offset;          /* A multiple of 128. */
  uint32_t past;            /* Positions committed so far. At 0 the state is undefined. */
  uint32_t commit;          /* 1: the rows are a chain, and join the state. 0: it stays as it is. */
  const int32_t* parents;   /* [rows]: an earlier row, or -1 to follow the committed past. */
  const int32_t* positions; /* [rows]: one more than the parent's, or `past`. */
} pg_sequence;

/* The state is keys [kv_heads][capacity / 64][head_dim][64], then values
 * [kv_heads][capacity][head_dim]. Slots from `past` on hold rubbish, and may be used as scratch.
 * past + rows is at most the capacity. In PG_KV_INT8 both have head_dim + 2 bytes in place of
 * head_dim elements: the codes, then the low and the high byte of their bf16 scale. */
typedef struct pg_attn {
  pg_sequence sequence;
  uint32_t heads;
  uint32_t kv_heads;
  uint32_t head_dim;
  uint32_t capacity; /* A multiple of PG_KEY_PAGE. */
  uint32_t kv_type;
  const float* queries; /* [rows][heads][head_dim] */
  const float* keys;    /* [rows][kv_heads][head_dim] */
  const float* values;  /* [rows][kv_heads][head_dim] */
  float* out;           /* [rows][heads][head_dim]; null to commit and do no more. */
} pg_attn;

/* With channels = 2 key_heads key_dim + value_heads value_dim, the state is floats
 * [value_heads][key_dim][value_dim], then the last inputs [taps - 1][channels], oldest first. */
typedef struct pg_gdn {
  pg_sequence sequence;
  uint32_t key_heads;
  uint32_t value_heads;
  uint32_t key_dim;
  uint32_t value_dim;
  uint32_t taps;
  pg_handle conv;        /* PG_F32 [taps][channels] */
  pg_handle decay_rate;  /* PG_F32 [value_heads] */
  pg_handle decay_bias;  /* PG_F32 [value_heads] */
  const float* inputs;   /* [rows][channels] */
  const float* decay_in; /* [rows][value_heads] */
  const float* beta_in;  /* [rows][value_heads] */
  float* out;            /* [rows][value_heads][value_dim]; null to commit and do no more. */
} pg_gdn;

/* One launch. */
typedef struct pg_op {
  uint32_t kind;
  uint32_t rows;
  uint32_t component; /* This and the next two are labels; results never depend on them. */
  int32_t layer;
  const char* role;
  union {
    pg_gemv gemv; /* PG_GEMV and PG_LM_HEAD */
    pg_attn attn;
    pg_gdn gdn;
    uint64_t reserved[24];
  };
} pg_op;

/* What a launch really cost. It arrives filled in as {rows, 0}: change what differs. */
typedef struct pg_receipt {
  uint32_t kernel_rows; /* The rows that the chosen kernel computes, padding included. */
  uint32_t fell_back;   /* 1 if the op did not run on the device. */
} pg_receipt;

typedef struct pg_target pg_target; /* The plug-in's own state. */

typedef struct pg_api {
  uint32_t abi_version;      /* PG_ABI_VERSION */
  uint32_t contract_version; /* PG_CONTRACT_VERSION */
  const char* name;

  /* `plan_json` is null when ops come from a gate or a replay case. */
  int (*open)(const char* plan_json, const char* kernels_dir, uint32_t threads, pg_target** target,
              pg_caps* caps);
  void (*close)(pg_target* target);
  /* Gives a handle for each tensor. */
  int (*load_block)(pg_target* target, const pg_block* block, pg_handle* handles);
  /* Takes a tensor's handle or a buffer's. */
  void (*release)(pg_target* target, pg_handle handle);
  /* Runs any number of ops in order, and returns when every output can be read. No op reads
   * another's output, but two steps may share a state. */
  int (*submit)(pg_target* target, const pg_op* ops, pg_receipt* receipts, uint32_t count);

  /* Needed only with PG_ATTN_STEP or PG_GDN_STEP. A new buffer's contents are undefined. Offsets
   * have any alignment, and a copy's two ranges never overlap. */
  int (*alloc)(pg_target* target, uint64_t bytes, pg_handle* buffer);
  int (*read)(pg_target* target, pg_handle buffer, uint64_t offset, void* to, uint64_t bytes);
  int (*write)(pg_target* target, pg_handle buffer, uint64_t offset, const void* from,
               uint64_t bytes);
  int (*copy)(pg_target* target, pg_handle to, uint64_t to_offset, pg_handle from,
              uint64_t from_offset, uint64_t bytes);

  /* Optional: why the last call failed. `target` is null if that call was `open`. */
  const char* (*last_error)(pg_target* target);
} pg_api;

/* The one symbol that a plug-in exports. */
__attribute__((visibility("default"))) const pg_api* plangate_target(void);

#ifdef __cplusplus
}
#endif

#endif
