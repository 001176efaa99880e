// Stream-ordered allocation. A pool reserves whole chunks and never fragments.
#include "driver.h"

struct CUmemPoolHandle_st {
  struct object object;
  struct heap heap;
  bool destroyed;  // it lives on until its last block is freed
  bool may_shrink; // at the next synchronisation
  uint64_t most_bytes;
  shared64 threshold_bytes, reserved_bytes, reserved_high, used_bytes, used_high, reuse[3];
};

static struct slab pools = SLAB(struct CUmemPoolHandle_st, 65536);
static CUmemoryPool _Atomic defaults[CARDS + 1], currents[CARDS + 1];

static bool is_pool(CUmemoryPool pool) { return slab_holds(&pools, pool) && !pool->destroyed; }

static CUresult pool_new(unsigned card, uint64_t most_bytes, CUmemoryPool *made) {
  CUmemoryPool pool = slab_new(&pools);
  if (!pool) return CUDA_ERROR_OUT_OF_MEMORY;
  pool->heap = (struct heap){.card = card, .kind = UNCHARGED};
  pool->most_bytes = most_bytes ? min64(most_bytes, MAX_CARD_BYTES) : MAX_CARD_BYTES;
  for (unsigned i = 0; i < LENGTH(pool->reuse); i++) pool->reuse[i] = 1;
  return ANSWER(made, pool);
}

static void shrink(CUmemoryPool pool, uint64_t keep_bytes) {
  uint64_t kept = min64(pool->reserved_bytes,
                        round_up(max64(min64(keep_bytes, MAX_CARD_BYTES), pool->used_bytes), layout.pool_step_bytes));
  card_free(pool->heap.card, POOL, pool->reserved_bytes - kept);
  POKE(pool->reserved_bytes, kept);
}

void pools_release(void) {
  EACH(struct CUmemPoolHandle_st, pool, pools) {
    if (pool->may_shrink) shrink(pool, pool->threshold_bytes / layout.pool_step_bytes * layout.pool_step_bytes);
    pool->may_shrink = false;
  }
}

void pools_trim(unsigned card) {
  EACH(struct CUmemPoolHandle_st, pool, pools) if (pool->heap.card == card) shrink(pool, 0);
}

static void delete_if_empty(CUmemoryPool pool) {
  if (pool->used_bytes) return;
  shrink(pool, 0);
  heap_close(&pool->heap);
  slab_delete(&pools, pool);
}

void pool_free(struct block *block) {
  CUmemoryPool pool = block->owner;
  POKE(pool->used_bytes, PEEK(pool->used_bytes) - align_up(block->bytes, layout.grain_bytes));
  block_delete(block);
  pool->may_shrink = true;
  if (pool->destroyed) delete_if_empty(pool);
}

static CUresult grow(CUmemoryPool pool, uint64_t needed_bytes) {
  uint64_t reserved_bytes = round_up(needed_bytes, layout.pool_step_bytes);
  TRY(card_allocate(pool->heap.card, POOL, reserved_bytes - pool->reserved_bytes));
  POKE(pool->reserved_bytes, reserved_bytes);
  POKE(pool->reserved_high, max64(pool->reserved_high, reserved_bytes));
  return CUDA_SUCCESS;
}

static CUresult pool_of(unsigned card, bool current, CUmemoryPool *pool) {
  REQUIRE(pool);
  if (!defaults[card]) {
    TRY(pool_new(card, 0, pool));
    defaults[card] = *pool;
  }
  return ANSWER(pool, current && currents[card] ? currents[card] : defaults[card]);
}

static CUresult capture_allocation(CUstream stream, unsigned card, uint64_t bytes, CUdeviceptr *address) {
  if (card == HOST) return capture_invalidate(stream, CUDA_ERROR_NOT_SUPPORTED);
  CUDA_MEM_ALLOC_NODE_PARAMS node = {.bytesize = bytes};
  node.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  node.poolProps.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  node.poolProps.location.id = device_of(card);
  TRY(graph_add_alloc(stream->capture->graph, &node, NULL));
  return ANSWER(address, node.dptr);
}

static CUresult allocate(CUdeviceptr *address, uint64_t bytes, const CUmemoryPool *given, CUstream handle) {
  ON_STREAM();
  REQUIRE(address && (!given || is_pool(*given)));
  TRY(capture_check_work(stream));
  if (!bytes) return ANSWER(address, 0);
  CUmemoryPool pool = given ? *given : NULL;
  if (!pool) TRY(pool_of(stream->context->card, true, &pool));
  if (stream->capture) return capture_allocation(stream, pool->heap.card, bytes, address);

  uint64_t used_bytes = PEEK(pool->used_bytes) + align_up(min64(bytes, MAX_CARD_BYTES + 1), layout.grain_bytes);
  if (used_bytes > pool->most_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  if (used_bytes > PEEK(pool->reserved_bytes)) TRY_TRIMMING(pool->heap.card, grow(pool, used_bytes));
  struct block *block;
  TRY(block_new(&pool->heap, USE_POOL, bytes, &block));
  block->owner = pool;
  POKE(pool->used_bytes, used_bytes);
  POKE(pool->used_high, max64(PEEK(pool->used_high), used_bytes));
  return ANSWER(address, block->address);
}

static CUresult free_async(CUdeviceptr address, CUstream handle) {
  ON_STREAM();
  TRY(capture_check_work(stream));
  if (!address) return CUDA_SUCCESS;
  return stream->capture ? graph_add_free(stream->capture->graph, address, NULL) : free_block(block_at(address));
}

WITH_PTSZ(11020, cuMemAllocAsync, allocate(address, bytes, NULL, handle), CUdeviceptr *address, size_t bytes,
          CUstream handle)
WITH_PTSZ(11020, cuMemAllocFromPoolAsync, allocate(address, bytes, &pool, handle), CUdeviceptr *address, size_t bytes,
          CUmemoryPool pool, CUstream handle)
WITH_PTSZ(11020, cuMemFreeAsync, free_async(address, handle), CUdeviceptr address, CUstream handle)

CUDA(11020, cuMemPoolCreate, CUmemoryPool *pool, const CUmemPoolProps *properties) {
  ENTER();
  unsigned card;
  REQUIRE(pool && properties && properties->allocType == CU_MEM_ALLOCATION_TYPE_PINNED);
  TRY(card_at(&properties->location, &card));
  LOCK();
  return pool_new(card, properties->maxSize, pool);
}

CUDA(11020, cuMemPoolDestroy, CUmemoryPool pool) {
  ENTER();
  LOCK();
  REQUIRE(is_pool(pool) && pool != defaults[pool->heap.card]);
  if (currents[pool->heap.card] == pool) currents[pool->heap.card] = NULL;
  pool->destroyed = true;
  delete_if_empty(pool);
  return CUDA_SUCCESS;
}

CUDA(11020, cuMemPoolTrimTo, CUmemoryPool pool, size_t keep_bytes) {
  ENTER();
  LOCK();
  REQUIRE(is_pool(pool));
  TRY(capture_check_unsafe());
  shrink(pool, keep_bytes);
  return CUDA_SUCCESS;
}

static CUresult get_pool(const CUmemLocation *location, unsigned type, bool current, CUmemoryPool *pool) {
  unsigned card;
  REQUIRE(type == CU_MEM_ALLOCATION_TYPE_PINNED);
  TRY(card_at(location, &card));
  CUmemoryPool known = current ? currents[card] : NULL;
  if (known || (known = defaults[card])) return ANSWER(pool, known);
  LOCK();
  return pool_of(card, current, pool);
}

static CUresult set_pool(const CUmemLocation *location, unsigned type, CUmemoryPool pool) {
  unsigned card;
  TRY(card_at(location, &card));
  LOCK();
  REQUIRE(type == CU_MEM_ALLOCATION_TYPE_PINNED && is_pool(pool) && pool->heap.card == card);
  currents[card] = pool;
  return CUDA_SUCCESS;
}

#define OF_DEVICE &(CUmemLocation){.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device}, CU_MEM_ALLOCATION_TYPE_PINNED
FORWARD(11020, cuDeviceGetDefaultMemPool, get_pool(OF_DEVICE, false, pool), CUmemoryPool *pool, CUdevice device)
FORWARD(11020, cuDeviceGetMemPool, get_pool(OF_DEVICE, true, pool), CUmemoryPool *pool, CUdevice device)
FORWARD(11020, cuDeviceSetMemPool, set_pool(OF_DEVICE, pool), CUdevice device, CUmemoryPool pool)
FORWARD(13000, cuMemGetDefaultMemPool, get_pool(location, type, false, pool), CUmemoryPool *pool,
        CUmemLocation *location, CUmemAllocationType type)
FORWARD(13000, cuMemGetMemPool, get_pool(location, type, true, pool), CUmemoryPool *pool, CUmemLocation *location,
        CUmemAllocationType type)
FORWARD(13000, cuMemSetMemPool, set_pool(location, type, pool), CUmemLocation *location, CUmemAllocationType type,
        CUmemoryPool pool)

static shared64 *reuse_flag(CUmemoryPool pool, CUmemPool_attribute attribute) {
  unsigned index = attribute - CU_MEMPOOL_ATTR_REUSE_FOLLOW_EVENT_DEPENDENCIES;
  return index < LENGTH(pool->reuse) ? &pool->reuse[index] : NULL;
}

CUDA(11020, cuMemPoolGetAttribute, CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  ENTER();
  REQUIRE(is_pool(pool));
  TRY(capture_check_unless(PEEK(machine->knobs.pool_query_in_capture)));
  bool on_host = pool->heap.card == HOST;
  switch (attribute) {
  case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return ANSWER((uint64_t *)value, pool->threshold_bytes);
  case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return ANSWER((uint64_t *)value, pool->reserved_bytes);
  case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return ANSWER((uint64_t *)value, pool->reserved_high);
  case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return ANSWER((uint64_t *)value, pool->used_bytes);
  case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return ANSWER((uint64_t *)value, pool->used_high);
  case CU_MEMPOOL_ATTR_LOCATION_ID: return ANSWER((int *)value, on_host ? 0 : device_of(pool->heap.card));
  case CU_MEMPOOL_ATTR_LOCATION_TYPE:
    return ANSWER((int *)value, on_host ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE);
  default: REQUIRE(reuse_flag(pool, attribute)); return ANSWER((int *)value, *reuse_flag(pool, attribute));
  }
}

CUDA(11020, cuMemPoolSetAttribute, CUmemoryPool pool, CUmemPool_attribute attribute, void *value) {
  ENTER();
  LOCK();
  REQUIRE(is_pool(pool) && value);
  TRY(capture_check_unsafe());
  if (reuse_flag(pool, attribute)) {
    *reuse_flag(pool, attribute) = *(int *)value;
  } else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) {
    pool->threshold_bytes = *(uint64_t *)value;
    pool->may_shrink = true;
  } else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && !*(uint64_t *)value) {
    pool->reserved_high = pool->reserved_bytes;
  } else {
    REQUIRE(attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && !*(uint64_t *)value);
    pool->used_high = pool->used_bytes;
  }
  return CUDA_SUCCESS;
}

FORWARD(11020, cuMemPoolSetAccess, is_pool(pool) && access ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE, CUmemoryPool pool,
        const CUmemAccessDesc *access, size_t count)
