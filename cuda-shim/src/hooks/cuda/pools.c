#include "hooks/cuda/pools.h"
#include "base/clock.h"
#include "hooks/cuda/blocks.h"

static inline struct pool *pool_known(struct cuda *cuda, CUmemoryPool handle) {
  for (unsigned i = 0, count = LOAD(&cuda->pool_count); handle && i < count; i++)
    if (LOAD(&cuda->pools[i].handle) == handle) return &cuda->pools[i];
  return NULL;
}

static COLD struct pool *pool_add(struct cuda *cuda, CUmemoryPool handle, struct gpu *gpu, CUmemAllocationType type) {
  cuda_lock(cuda);
  struct pool *pool = pool_known(cuda, handle);
  for (unsigned i = 0; i < POOLS_MAX; i++) {
    if (pool) break;
    if (cuda->pools[i].gpu) continue;
    pool = &cuda->pools[i];
    STORE(&pool->gpu, gpu);
    pool->kind = type == CU_MEM_ALLOCATION_TYPE_MANAGED ? KIND_MANAGED : KIND_POOL;
    STORE(&pool->handle, handle);
    if (i >= cuda->pool_count) STORE(&cuda->pool_count, i + 1);
  }
  cuda_unlock(cuda);
  quota_use_card(gpu->card);
  return pool;
}

// A pool that we did not see made is a default one, or else the host's or imported, which costs no card anything. A
// managed pool's memory can move to a card whatever its preferred place, so it is charged to the card in use.
static COLD struct pool *pool_find_default(struct cuda *cuda, CUmemoryPool handle, struct gpu *likeliest) {
  static const CUmemLocationType elsewhere[] = {CU_MEM_LOCATION_TYPE_NONE, CU_MEM_LOCATION_TYPE_HOST};
  for (int i = 0; handle && i < cuda->gpu_count; i++) {
    struct gpu *gpu = &cuda->gpus[(likeliest->ordinal + i) % cuda->gpu_count];
    CUmemLocation location = {CU_MEM_LOCATION_TYPE_DEVICE, gpu->ordinal};
    CUmemoryPool found;
    if (ANSWERED(cuDeviceGetDefaultMemPool(&found, gpu->ordinal)) && found == handle)
      return pool_add(cuda, handle, gpu, CU_MEM_ALLOCATION_TYPE_PINNED);
    if (ANSWERED(cuMemGetDefaultMemPool(&found, &location, CU_MEM_ALLOCATION_TYPE_MANAGED)) && found == handle)
      return pool_add(cuda, handle, gpu, CU_MEM_ALLOCATION_TYPE_MANAGED);
  }
  for (unsigned i = 0; handle && i < COUNT(elsewhere); i++) {
    CUmemoryPool found;
    if (ANSWERED(cuMemGetDefaultMemPool(&found, &(CUmemLocation){elsewhere[i], 0}, CU_MEM_ALLOCATION_TYPE_MANAGED)) &&
        found == handle)
      return pool_add(cuda, handle, likeliest, CU_MEM_ALLOCATION_TYPE_MANAGED);
  }
  return NULL;
}

// The step divides every growth, and is more than any growth's excess over what was asked. If the usual one is ruled
// out, the smallest that is not takes its place: one too small costs a trial, and one too large a false refusal.
void pool_learn_step(struct pool *pool, uint64_t asked_bytes, uint64_t grown_bytes) {
  struct growth *growth = pool_growth(pool);
  uint64_t divisor = growth->divisor_bytes = common_divisor(grown_bytes, growth->divisor_bytes);
  uint64_t excess = growth->excess_bytes = max64(growth->excess_bytes, minus(grown_bytes, asked_bytes));
  if (divisor % POOL_STEP_BYTES == 0 && excess < POOL_STEP_BYTES) return;
  uint64_t unit = min64(divisor & -divisor, USUAL_PAGE_BYTES), step = min64(round_up(excess + 1, unit), divisor);
  while (divisor % step) step += unit;
  STORE(&growth->step_bytes, step);
}

static void pool_charge(struct pool *pool, uint64_t kept_bytes) {
  if (kept_bytes < pool->reserved_bytes) pool->falls++, STORE(&pool->undone, false);
  charge_correct(pool->gpu->card, pool->kind, kept_bytes - pool->reserved_bytes);
  pool->reserved_bytes = kept_bytes;
  pool->version++;
}

// A destroyed pool keeps its memory until its last allocation is freed, and can't be asked meanwhile.
static void pool_retire_if_empty(struct pool *pool) {
  if (!pool->gpu || pool->handle || pool->readers) return;
  if (pool->live_bytes) return (void)(pool->outlived = pool->kind == KIND_POOL);
  // If it has outlived its handle it may have shrunk unseen, and a sample has then taken the difference off the
  // overhead.
  if (pool->outlived) charge_as_unverified(pool->gpu->card, pool->kind, pool->reserved_bytes), pool->reserved_bytes = 0;
  pool_charge(pool, 0);
  pool->outlived = false;
  STORE(&pool->gpu, NULL);
}

void pool_refresh(struct cuda *cuda, struct pool *pool, uint64_t keep_bytes) {
  cuda_lock(cuda);
  bool graphs = pool->kind == KIND_GRAPH;
  if (!graphs) pool_retire_if_empty(pool);
  CUmemoryPool handle = pool->handle;
  uint32_t version = pool->version;
  // A device that has run no graph with memory is left alone.
  bool asks = graphs ? version : handle != NULL, trims = max64(keep_bytes, pool->live_bytes) < pool->reserved_bytes;
  pool->readers += asks;
  cuda_unlock(cuda);
  if (!asks) return;

  if (trims) {
    CUstreamCaptureMode mode = capture_relax();
    UNDO(graphs ? driver.cuDeviceGraphMemTrim(pool->gpu->ordinal) : driver.cuMemPoolTrimTo(handle, keep_bytes));
    capture_restore(mode);
  }
  uint64_t kept = pool_ask(pool, handle);
  cuda_lock(cuda);
  if (kept == NO_FIGURE && pool->unanswered && trims)
    kept = min64(round_up(pool->live_bytes, POOL_STEP_BYTES), pool->reserved_bytes);
  // A fall is believed only if nothing was allocated meanwhile.
  if (kept != NO_FIGURE && kept != pool->reserved_bytes && (kept > pool->reserved_bytes || version == pool->version))
    pool_charge(pool, kept);
  pool->readers--;
  cuda_unlock(cuda);
}

void pool_expect_refund(struct cuda *cuda, struct pool *pool, struct claim *claim) {
  cuda_lock(cuda);
  claim_open(claim, pool->gpu->card, pool->kind, pool->reserved_bytes, pool->reserved_bytes);
  cuda_unlock(cuda);
}

// What it holds on to at a synchronisation. It is asked only if that is more than what is allocated.
static uint64_t pool_keeps(struct cuda *cuda, struct pool *pool) {
  cuda_lock(cuda);
  CUmemoryPool handle = pool->handle;
  uint64_t reserved = pool->reserved_bytes, threshold = 0;
  bool asks = handle && pool->kind == KIND_POOL && reserved > pool->live_bytes;
  pool->readers += asks;
  cuda_unlock(cuda);
  if (!asks) return 0;
  CUstreamCaptureMode mode = capture_relax();
  if (!ANSWERED(cuMemPoolGetAttribute(handle, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &threshold))) threshold = 0;
  capture_restore(mode);
  cuda_lock(cuda);
  pool->readers--;
  cuda_unlock(cuda);
  return min64(threshold, reserved);
}

void pools_refresh(struct card *card, enum trim trim) {
  struct cuda *cuda = cuda_region;
  uint64_t keep_bytes = 0;
  for (unsigned i = 0; i < LOAD(&cuda->pool_count); i++) {
    const struct gpu *gpu = LOAD(&cuda->pools[i].gpu);
    if (!gpu || gpu->card != card) continue;
    pool_refresh(cuda, &cuda->pools[i], trim ? 0 : KEEP_ALL);
    keep_bytes += pool_keeps(cuda, &cuda->pools[i]);
  }
  cuda_lock(cuda);
  charge_pools_keep(card, keep_bytes);
  cuda_unlock(cuda);
  for (int i = 0; i < cuda->gpu_count; i++)
    if (cuda->gpus[i].card == card)
      pool_refresh(cuda, &cuda->gpus[i].graphs,
                   trim == TRIM_ALL || (trim && LOAD(&cuda->gpus[i].graphs.undone)) ? 0 : KEEP_ALL);
}

struct pooled {
  struct request request;
  struct pool *pool;
  CUdeviceptr *address;
  CUmemoryPool named; // NULL for the device's current pool
  CUstream stream;
  bool ptsz;
  uint64_t kept_bytes;
};

static inline CUresult call_driver(const struct pooled *p, size_t bytes, bool from_pool) {
  if (!from_pool) return (p->ptsz ? driver.cuMemAllocAsync_ptsz : driver.cuMemAllocAsync)(p->address, bytes, p->stream);
  return (p->ptsz ? driver.cuMemAllocFromPoolAsync_ptsz : driver.cuMemAllocFromPoolAsync)(p->address, bytes, p->named,
                                                                                          p->stream);
}

static inline CUresult call(struct request *request) {
  struct pooled *pooled = (struct pooled *)request;
  CUresult result = call_driver(pooled, request->bytes, pooled->named);
  if (LIKELY(result == CUDA_SUCCESS)) pooled->kept_bytes = pool_ask(pooled->pool, LOAD(&pooled->pool->handle));
  return result;
}

static uint64_t least(struct request *request) {
  const struct pool *pool = ((struct pooled *)request)->pool;
  return pool_round(pool, minus(request->bytes, minus(pool->reserved_bytes, pool->live_bytes)));
}

static inline bool record(struct request *request) {
  struct pooled *pooled = (struct pooled *)request;
  block b = block_of(request, request->bytes, pooled->pool - request->cuda->pools, true);
  if (!block_record(request->cuda, *pooled->address, b)) return false;
  pool_count_live(pooled->pool, request->bytes);
  pool_note_growth(pooled->pool, request, pooled->kept_bytes);
  return true;
}

// If the stream stays busy the driver may keep the memory; the tick then trims it.
static void undo(struct request *request) {
  struct pooled *pooled = (struct pooled *)request;
  UNDO((pooled->ptsz ? cuMemFreeAsync_ptsz : cuMemFreeAsync)(*pooled->address, pooled->stream));
  *pooled->address = 0;
  stream_await_idle(pooled->ptsz ? per_thread(pooled->stream) : pooled->stream);
  pool_refresh(request->cuda, pooled->pool, 0);
}

// NULL if the call costs no card anything now. A captured one only adds a node, which is charged when its graph runs.
static inline struct pool *pool_for(struct cuda *cuda, CUmemoryPool handle, CUstream stream) {
  if (!stream_runs(stream)) return NULL;
  struct pool *pool = pool_known(cuda, handle);
  if (pool) return pool;
  struct context *context = context_of_stream(cuda, stream);
  if (!context || (!handle && !ANSWERED(cuDeviceGetMemPool(&handle, context->gpu->ordinal)))) return NULL;
  return LIKELY(pool = pool_known(cuda, handle)) ? pool : pool_find_default(cuda, handle, context->gpu);
}

static INLINE CUresult allocate_async(CUdeviceptr *address, size_t bytes, bool from_pool, CUmemoryPool named,
                                      CUstream stream, bool ptsz) {
  static const struct allocator allocator = {least, call, record, undo};
  struct cuda *cuda = cuda_state();
  struct pooled pooled;
  pooled.address = address;
  pooled.named = named;
  pooled.stream = stream;
  pooled.ptsz = ptsz;
  bool valid = cuda && address && bytes && from_pool == (named != NULL);
  if (UNLIKELY(!valid || !(pooled.pool = pool_for(cuda, named, ptsz ? per_thread(stream) : stream))))
    return call_driver(&pooled, bytes, from_pool);
  request_describe(&pooled.request, cuda, pooled.pool->gpu, pooled.pool->kind, bytes, pool_round(pooled.pool, bytes));
  return allocate(&allocator, &pooled.request);
}

FLAT CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return allocate_async(address, bytes, false, NULL, stream, false);
}

FLAT CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return allocate_async(address, bytes, false, NULL, stream, true);
}

FLAT CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return allocate_async(address, bytes, true, pool, stream, false);
}

FLAT CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream) {
  return allocate_async(address, bytes, true, pool, stream, true);
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
  struct cuda *cuda = cuda_state();
  CUresult result = driver.cuMemPoolCreate(handle, properties);
  if (!cuda || result != CUDA_SUCCESS) return result;
  struct gpu *gpu = gpu_located(cuda, properties->location);
  if (!gpu && properties->allocType == CU_MEM_ALLOCATION_TYPE_MANAGED) {
    const struct context *context = context_current(cuda);
    gpu = context ? context->gpu : gpu_at(cuda, 0);
  }
  if (gpu) pool_add(cuda, *handle, gpu, properties->allocType);
  return result;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep_bytes) {
  struct cuda *cuda = cuda_state();
  struct pool *pool = cuda ? pool_known(cuda, handle) : NULL;
  if (!pool) return driver.cuMemPoolTrimTo(handle, keep_bytes);
  struct claim claim;
  pool_expect_refund(cuda, pool, &claim);
  CUresult result = driver.cuMemPoolTrimTo(handle, keep_bytes);
  pool_refresh(cuda, pool, KEEP_ALL);
  quota_cancel(&claim);
  return result;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
  struct cuda *cuda = cuda_state();
  struct pool *pool = cuda ? pool_known(cuda, handle) : NULL;
  if (!pool) return driver.cuMemPoolDestroy(handle);
  struct claim claim;
  pool_expect_refund(cuda, pool, &claim);
  // Counting as a reader keeps the entry; the other readers must be done with the handle before it goes.
  cuda_lock(cuda);
  STORE(&pool->handle, NULL);
  for (pool->readers++; pool->readers > 1; cuda_lock(cuda)) {
    cuda_unlock(cuda);
    sleep_ns(20 * MICROSECOND);
  }
  cuda_unlock(cuda);

  CUresult result = driver.cuMemPoolDestroy(handle);
  cuda_lock(cuda);
  pool->readers--;
  if (result != CUDA_SUCCESS) STORE(&pool->handle, handle);
  pool_retire_if_empty(pool);
  claim_close(&claim);
  cuda_unlock(cuda);
  return result;
}
