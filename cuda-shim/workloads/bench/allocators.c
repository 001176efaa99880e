// Every way to get device memory, behind one pair of calls.
#include <string.h>

#include "workloads/bench/bench.h"

enum { NARROW_BYTES = 16, ARRAY_WIDTH = 1024, ARRAY_CHANNELS = 4, MIPMAP_LEVELS = 4 };

#define CALL(name) static CUresult name(struct block *block, __attribute__((unused)) CUstream stream)

CALL(allocate_linear) { return cu.cuMemAlloc_v2(&block->pointer, block->bytes); }
CALL(allocate_managed) { return cu.cuMemAllocManaged(&block->pointer, block->bytes, CU_MEM_ATTACH_GLOBAL); }
CALL(free_linear) { return cu.cuMemFree_v2(block->pointer); }

CALL(allocate_pitched) {
  size_t pitch;
  return cu.cuMemAllocPitch_v2(&block->pointer, &pitch, NARROW_BYTES, block->bytes / NARROW_BYTES, 4);
}

// Managed memory past what is free can hang a card. A shim shows its quota as free, so a caller that means to pass the
// quota gives the card's own figure as `room`.
static void check_managed_room(void) {
  size_t free_bytes, total_bytes;
  MUST(cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
  double wanted_bytes = (double)option("bytes", 32 * MiB) * (double)option("blocks", 1) * (double)option("threads", 1) +
                        (double)option("live", 0) * (double)option("live-bytes", 4 * KiB);
  if (wanted_bytes * (double)option("processes", 1) > (double)option("room", free_bytes))
    quit(2, "that is more managed memory than is free, which can hang the card: ask for less");
}

static const CUmemPoolProps POOL_PROPERTIES = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
static CUmemoryPool pool;

static void keep_pool_warm(void) {
  uint64_t everything = UINT64_MAX;
  MUST(cu.cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &everything));
}

static void use_default_pool(void) {
  MUST(cu.cuDeviceGetDefaultMemPool(&pool, 0));
  keep_pool_warm();
}

static void use_own_pool(void) {
  MUST(cu.cuMemPoolCreate(&pool, &POOL_PROPERTIES));
  keep_pool_warm();
}

CALL(allocate_async) { return cu.cuMemAllocAsync(&block->pointer, block->bytes, stream); }
CALL(allocate_from_pool) { return cu.cuMemAllocFromPoolAsync(&block->pointer, block->bytes, pool, stream); }
CALL(free_async) { return cu.cuMemFreeAsync(block->pointer, stream); }

CALL(free_and_trim) {
  MUST(free_async(block, stream));
  MUST(cu.cuStreamSynchronize(stream));
  return cu.cuMemPoolTrimTo(pool, 0);
}

// The block is freed at once, but its pool keeps the memory.
CALL(allocate_kept) {
  use_own_pool();
  block->pool = pool;
  CUresult status = allocate_from_pool(block, stream);
  return status ? status : free_async(block, stream);
}

CALL(free_kept) { return cu.cuMemPoolDestroy(block->pool); }

CALL(allocate_virtual) {
  static const CUmemAllocationProp PROPERTIES = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  return cu.cuMemCreate(&block->pointer, block->bytes, &PROPERTIES, 0);
}

CALL(free_virtual) { return cu.cuMemRelease(block->pointer); }

// Only the mapping keeps the memory. A block that is used again keeps its addresses.
CALL(allocate_mapped) {
  struct block memory = {.bytes = block->bytes};
  CUresult status = allocate_virtual(&memory, stream);
  if (status) return status;
  if (!block->pointer) MUST(cu.cuMemAddressReserve(&block->pointer, block->bytes, 0, 0, 0));
  MUST(cu.cuMemMap(block->pointer, block->bytes, 0, memory.pointer, 0));
  return free_virtual(&memory, stream);
}

CALL(free_mapped) { return cu.cuMemUnmap(block->pointer, block->bytes); }

static CUDA_ARRAY3D_DESCRIPTOR shape_of(const struct block *block) {
  size_t rows = block->bytes / (ARRAY_WIDTH * ARRAY_CHANNELS);
  return (CUDA_ARRAY3D_DESCRIPTOR){
      .Width = ARRAY_WIDTH, .Height = rows, .Format = CU_AD_FORMAT_UNSIGNED_INT8, .NumChannels = ARRAY_CHANNELS};
}

CALL(allocate_array) {
  CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(block);
  return cu.cuArray3DCreate_v2(&block->array, &shape);
}

CALL(allocate_mipmap) {
  CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(block);
  return cu.cuMipmappedArrayCreate(&block->mipmap, &shape, MIPMAP_LEVELS);
}

CALL(free_array) { return cu.cuArrayDestroy(block->array); }
CALL(free_mipmap) { return cu.cuMipmappedArrayDestroy(block->mipmap); }

static _Thread_local struct block *captured;
static CUresult record_allocation(CUstream stream) { return allocate_async(captured, stream); }

// A graph that allocates and does not free.
CALL(allocate_graph) {
  captured = block;
  CUresult status = graph_capture(&block->graph, stream, record_allocation);
  return status ? status : cu.cuGraphLaunch(block->graph, stream);
}

CALL(free_graph) {
  MUST(free_async(block, stream));
  MUST(cu.cuStreamSynchronize(stream));
  MUST(cu.cuGraphExecDestroy(block->graph));
  return cu.cuDeviceGraphMemTrim(0);
}

static const struct allocator ALLOCATORS[] = {
    {"linear", NULL, allocate_linear, free_linear},
    {"managed", check_managed_room, allocate_managed, free_linear},
    {"pitched", NULL, allocate_pitched, free_linear},
    {"pool", use_default_pool, allocate_async, free_async},
    {"own-pool", use_own_pool, allocate_from_pool, free_async},
    {"trimmed-pool", use_default_pool, allocate_async, free_and_trim},
    {"kept", NULL, allocate_kept, free_kept},
    {"virtual", NULL, allocate_virtual, free_virtual},
    {"mapped", NULL, allocate_mapped, free_mapped},
    {"array", NULL, allocate_array, free_array},
    {"mipmap", NULL, allocate_mipmap, free_mipmap},
    {"graph", NULL, allocate_graph, free_graph},
};

const struct allocator *allocator_option(void) {
  const char *name = option_text("allocator", "linear");
  for (const struct allocator *allocator = ALLOCATORS; allocator < ALLOCATORS + COUNT(ALLOCATORS); allocator++) {
    if (strcmp(allocator->name, name)) continue;
    if (allocator->prepare) allocator->prepare();
    return allocator;
  }
  quit(2, "there is no allocator '%s'", name);
}
