// Pools are charged what the driver says that they keep, not what was asked of them.
#pragma once

#include "hooks/cuda/allocate.h"

// What a pool is taken to grow by, until one has been seen to do otherwise.
#define POOL_STEP_BYTES (32 * MiB)

// A device's pools are taken to grow alike.
static inline struct growth *pool_growth(const struct pool *pool) {
  return &pool->gpu->growths[pool->kind == KIND_GRAPH];
}

static inline uint64_t pool_round(const struct pool *pool, uint64_t bytes) {
  uint64_t step = LOAD(&pool_growth(pool)->step_bytes);
  return LIKELY(!step) ? round_up(bytes, POOL_STEP_BYTES) : plus(bytes, step - 1) / step * step;
}

// With the lock held.
void pool_learn_step(struct pool *pool, uint64_t asked_bytes, uint64_t grown_bytes);

// Asks the driver what the pool keeps. NO_FIGURE if it can't say.
static inline uint64_t pool_ask(const struct pool *pool, CUmemoryPool handle) {
  cuuint64_t bytes;
  CUstreamCaptureMode mode = capture_relax();
  bool answered =
      handle
          ? ANSWERED(cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes))
          : ANSWERED(cuDeviceGetGraphMemAttribute(pool->gpu->ordinal, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes));
  capture_restore(mode);
  return answered ? whole_units(bytes) : NO_FIGURE;
}

// Sets the cost of an allocation, after which the pool kept `kept_bytes`. With the lock held.
static inline void pool_note_growth(struct pool *pool, struct request *request, uint64_t kept_bytes) {
  // A pool that can't be asked is taken to keep what is live in it, or for graphs what this one needs.
  pool->unanswered = kept_bytes == NO_FIGURE;
  if (UNLIKELY(pool->unanswered)) kept_bytes = max64(round_up(pool->live_bytes, POOL_STEP_BYTES), request->worst_bytes);
  request->cost_bytes = minus(kept_bytes, pool->reserved_bytes);
  pool->reserved_bytes += request->cost_bytes;
  pool->version++;
  // Other threads' calls may be in the figure too.
  if (UNLIKELY(request->cost_bytes) && !pool->unanswered && claim_is_alone(&request->claim))
    pool_learn_step(pool, request->bytes, request->cost_bytes);
}

// Brings the pool's charge up to date; first, unless `keep_bytes` is KEEP_ALL, trims it.
#define KEEP_ALL UINT64_MAX
void pool_refresh(struct cuda *cuda, struct pool *pool, uint64_t keep_bytes);

// Opens a claim for a call that may empty the pool.
void pool_expect_refund(struct cuda *cuda, struct pool *pool, struct claim *claim);

refresh_function pools_refresh;
