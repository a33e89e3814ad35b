// SPDX-License-Identifier: Apache-2.0
/* The smallest target: gemv alone. plangate runs attention, DeltaNet and the rest on the host. */
#include "tensors.h"

static int open_target(const char* plan_json, const char* kernels_dir, uint32_t threads,
                       pg_target** target, pg_caps* caps) {
  (void)plan_json;
  (void)kernels_dir;
  (void)threads;
  *target = NULL; /* Open your device here, and keep what you need in a struct pg_target. */

  /* Claim only what you serve: the gates test each claim up to its limit. */
  *caps = (pg_caps){
      .ops = PG_BIT(PG_GEMV),
      .kinds = PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8),
      .basis = PG_MEASURED,
      .max_rows = 1024,
      .max_inputs = 32768,
      .max_outputs = 262144,
      .max_resident_bytes = UINT64_MAX,
  };
  return PG_OK;
}

static void close_target(pg_target* target) { (void)target; }

static int submit(pg_target* target, const pg_op* ops, pg_receipt* receipts, uint32_t count) {
  (void)target;
  (void)receipts; /* If a kernel pads its rows, or work leaves the device, say so here. */
  int status = PG_OK;
  for (uint32_t i = 0; i < count && status == PG_OK; ++i)
    status = ops[i].kind == PG_GEMV ? run_gemv(&ops[i]) : PG_UNSUPPORTED;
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
  };
  return &api;
}
