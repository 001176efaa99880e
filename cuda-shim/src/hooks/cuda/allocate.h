// The course of every CUDA allocation: reserve, call the driver, settle.
#pragma once

#include "hooks/cuda/state.h"

// The driver gives out memory in pages, and packs allocations up to half of one together.
static inline uint64_t page_of(const struct gpu *gpu) { return gpu->page_bytes; }
static inline bool is_small(const struct gpu *gpu, uint64_t bytes) { return bytes && bytes <= page_of(gpu) / 2; }

// The first member of each allocator's own description of a call.
struct request {
  struct cuda *cuda;
  struct gpu *gpu;
  enum kind kind;
  uint64_t bytes;       // as asked
  uint64_t worst_bytes; // the most that the card should have to give up
  uint64_t cost_bytes;  // what it gave up
  struct claim claim;
};

static inline void request_describe(struct request *request, struct cuda *cuda, struct gpu *gpu, enum kind kind,
                                    uint64_t bytes, uint64_t worst_bytes) {
  request->cuda = cuda;
  request->gpu = gpu;
  request->kind = kind;
  request->bytes = bytes;
  request->worst_bytes = worst_bytes;
}

// For a free of our own. It is tried twice: what it leaves would be past the limit, and nobody's to free.
#define UNDO(call) ((void)TWICE(call))

struct allocator {
  // The least that it could cost, where held pages or a pool might serve it. Called with the lock held.
  uint64_t (*least)(struct request *);
  CUresult (*call)(struct request *);
  // Notes what the driver gave, and sets the cost. False if the host has no memory for that. With the lock held.
  bool (*record)(struct request *);
  // Gives it back, as the application's free would.
  void (*undo)(struct request *);
};

// Gives the last answer to a call that has failed. Unless that is success, the claim has been cancelled.
CUresult allocation_failed(const struct allocator *allocator, struct request *request, CUresult result);
void allocation_undo(const struct allocator *allocator, struct request *request);
CUresult allocate_when_tight(const struct allocator *allocator, struct request *request, bool undone);

// Makes the call under an open claim. False if it did not fit, and has been undone.
static INLINE bool attempt(const struct allocator *allocator, struct request *request, CUresult *result) {
  if (UNLIKELY((*result = allocator->call(request)) != CUDA_SUCCESS) &&
      (*result = allocation_failed(allocator, request, *result)) != CUDA_SUCCESS)
    return true;
  cuda_lock(request->cuda);
  request->cost_bytes = 0;
  bool recorded = allocator->record(request), fits = recorded && claim_settle(&request->claim, request->cost_bytes);
  if (UNLIKELY(!recorded)) claim_cancel(&request->claim);
  cuda_unlock(request->cuda);
  if (UNLIKELY(!fits)) allocation_undo(allocator, request);
  return fits;
}

// Inlined, so that each allocator's fast path calls its own steps directly.
static INLINE CUresult allocate(const struct allocator *allocator, struct request *request) {
  CUresult result;
  cuda_lock(request->cuda);
  bool fits = claim_try(&request->claim, request->gpu->card, request->kind, request->worst_bytes);
  cuda_unlock(request->cuda);
  return LIKELY(fits && attempt(allocator, request, &result)) ? result : allocate_when_tight(allocator, request, fits);
}
