// SPDX-License-Identifier: Apache-2.0
/* A target with every optional op, whose KV cache and recurrent state stay in its own buffers. */
#include <math.h>
#include <string.h>

#include "steps.h"
#include "tensors.h"

static int open_target(const char* plan_json, const char* kernels_dir, uint32_t threads,
                       pg_target** target, pg_caps* caps) {
  (void)plan_json;
  (void)kernels_dir;
  (void)threads;
  *target = NULL;
  *caps = (pg_caps){
      .ops = PG_BIT(PG_GEMV) | PG_BIT(PG_LM_HEAD) | PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP),
      .kinds = PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8),
      .kv_types = PG_BIT(PG_KV_F16) | PG_BIT(PG_KV_F32),
      .basis = PG_MEASURED,
      .max_rows = MAX_ROWS,
      .max_inputs = 32768,
      .max_outputs = 262144,
      .max_context = 131072,
      .max_head_dim = MAX_HEAD_DIM,
      .max_buffer_bytes = UINT64_C(5) << 30,
      .max_resident_bytes = UINT64_MAX,
  };
  return PG_OK;
}

static void close_target(pg_target* target) { (void)target; }

static uint8_t* bytes_at(pg_handle buffer, uint64_t offset) {
  return (uint8_t*)address_of(buffer) + offset;
}

static int alloc_buffer(pg_target* target, uint64_t bytes, pg_handle* buffer) {
  (void)target;
  *buffer = (uintptr_t)malloc(bytes);
  return *buffer ? PG_OK : PG_NO_MEMORY;
}

static int read_buffer(pg_target* target, pg_handle buffer, uint64_t offset, void* to,
                       uint64_t bytes) {
  (void)target;
  memcpy(to, bytes_at(buffer, offset), bytes);
  return PG_OK;
}

static int write_buffer(pg_target* target, pg_handle buffer, uint64_t offset, const void* from,
                        uint64_t bytes) {
  (void)target;
  memcpy(bytes_at(buffer, offset), from, bytes);
  return PG_OK;
}

static int copy_buffer(pg_target* target, pg_handle to, uint64_t to_offset, pg_handle from,
                       uint64_t from_offset, uint64_t bytes) {
  return write_buffer(target, to, to_offset, bytes_at(from, from_offset), bytes);
}

/* When only the best token is wanted, the logits never leave the target. */
static int lm_head(const pg_op* op) {
  const size_t words = op->gemv.outputs[0];
  float* logits = op->gemv.out[0] ? op->gemv.out[0] : malloc(op->rows * words * sizeof(float));
  const int status =
      logits ? gemv(address_of(op->gemv.matrices[0]), &op->gemv, op->rows, logits) : PG_NO_MEMORY;
  for (size_t row = 0; row < op->rows && status == PG_OK; ++row) {
    float top = -INFINITY;
    op->gemv.best[row] = 0;
    for (uint32_t n = 0; n < words; ++n) {
      if (logits[row * words + n] > top) {
        top = logits[row * words + n];
        op->gemv.best[row] = n;
      }
    }
  }
  if (!op->gemv.out[0]) free(logits);
  return status;
}

static const float* floats_of(pg_handle tensor) {
  return (const float*)((const Tensor*)address_of(tensor))->data;
}

static int run(const pg_op* op) {
  switch (op->kind) {
    case PG_GEMV:
      return run_gemv(op);
    case PG_LM_HEAD:
      return lm_head(op);
    case PG_ATTN_STEP:
      attn_step(&op->attn, op->rows, bytes_at(op->attn.sequence.buffer, op->attn.sequence.offset));
      return PG_OK;
    case PG_GDN_STEP: {
      const GdnWeights weights = {floats_of(op->gdn.conv), floats_of(op->gdn.decay_rate),
                                  floats_of(op->gdn.decay_bias)};
      return gdn_step(&op->gdn, op->rows, &weights,
                      (float*)bytes_at(op->gdn.sequence.buffer, op->gdn.sequence.offset));
    }
    default:
      return PG_UNSUPPORTED;
  }
}

static int submit(pg_target* target, const pg_op* ops, pg_receipt* receipts, uint32_t count) {
  (void)target;
  (void)receipts;
  int status = PG_OK;
  for (uint32_t i = 0; i < count && status == PG_OK; ++i) status = run(&ops[i]);
  return status;
}

const pg_api* plangate_target(void) {
  static const pg_api api = {
      .abi_version = PG_ABI_VERSION,
      .contract_version = PG_CONTRACT_VERSION,
      .name = TARGET_NAME,
      .open = open_target,
      .close = close_target,
      .load_block = load_block,
      .release = release,
      .submit = submit,
      .alloc = alloc_buffer,
      .read = read_buffer,
      .write = write_buffer,
      .copy = copy_buffer,
  };
  return &api;
}
