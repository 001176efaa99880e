#include "workloads/bench/memory.h"

#include <string.h>

#include "workloads/bench/kernels.h"

// cuda.h's values.
enum { ATTACH_GLOBAL = 1, RELEASE_THRESHOLD = 4 };
enum { NARROW_BYTES = 16, ARRAY_WIDTH = 1024, ARRAY_CHANNELS = 4, MIPMAP_LEVELS = 4 };

#define CALL(name) static int name(struct block *block, __attribute__((unused)) void *stream)

CALL(take_linear) { return cu.cuMemAlloc_v2(&block->pointer, block->bytes); }
CALL(take_managed) { return cu.cuMemAllocManaged(&block->pointer, block->bytes, ATTACH_GLOBAL); }
CALL(give_linear) { return cu.cuMemFree_v2(block->pointer); }

CALL(take_pitched) {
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
static void *pool;

static void keep_pool_warm(void) {
  uint64_t everything = UINT64_MAX;
  MUST(cu.cuMemPoolSetAttribute(pool, RELEASE_THRESHOLD, &everything));
}

static void use_default_pool(void) {
  MUST(cu.cuDeviceGetDefaultMemPool(&pool, 0));
  keep_pool_warm();
}

static void use_own_pool(void) {
  MUST(cu.cuMemPoolCreate(&pool, &POOL_PROPERTIES));
  keep_pool_warm();
}

CALL(take_async) { return cu.cuMemAllocAsync(&block->pointer, block->bytes, stream); }
CALL(take_from_pool) { return cu.cuMemAllocFromPoolAsync(&block->pointer, block->bytes, pool, stream); }
CALL(give_async) { return cu.cuMemFreeAsync(block->pointer, stream); }

CALL(give_and_trim) {
  MUST(give_async(block, stream));
  MUST(cu.cuStreamSynchronize(stream));
  return cu.cuMemPoolTrimTo(pool, 0);
}

// The block is freed at once, but its pool keeps the memory.
CALL(take_kept) {
  use_own_pool();
  block->handle = pool;
  int status = take_from_pool(block, stream);
  return status ? status : give_async(block, stream);
}

CALL(give_kept) { return cu.cuMemPoolDestroy(block->handle); }

CALL(take_virtual) {
  static const CUmemAllocationProp PROPERTIES = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE}};
  return cu.cuMemCreate(&block->pointer, block->bytes, &PROPERTIES, 0);
}

CALL(give_virtual) { return cu.cuMemRelease(block->pointer); }

// Only the mapping keeps the memory. A block that is used again keeps its addresses.
CALL(take_mapped) {
  struct block memory = {.bytes = block->bytes};
  int status = take_virtual(&memory, stream);
  if (status) return status;
  if (!block->pointer) MUST(cu.cuMemAddressReserve(&block->pointer, block->bytes, 0, 0, 0));
  MUST(cu.cuMemMap(block->pointer, block->bytes, 0, memory.pointer, 0));
  return give_virtual(&memory, stream);
}

CALL(give_mapped) { return cu.cuMemUnmap(block->pointer, block->bytes); }

static CUDA_ARRAY3D_DESCRIPTOR shape_of(const struct block *block) {
  size_t rows = block->bytes / (ARRAY_WIDTH * ARRAY_CHANNELS);
  return (CUDA_ARRAY3D_DESCRIPTOR){
      .Width = ARRAY_WIDTH, .Height = rows, .Format = CU_AD_FORMAT_UNSIGNED_INT8, .NumChannels = ARRAY_CHANNELS};
}

CALL(take_array) {
  CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(block);
  return cu.cuArray3DCreate_v2(&block->handle, &shape);
}

CALL(take_mipmap) {
  CUDA_ARRAY3D_DESCRIPTOR shape = shape_of(block);
  return cu.cuMipmappedArrayCreate(&block->handle, &shape, MIPMAP_LEVELS);
}

CALL(give_array) { return cu.cuArrayDestroy(block->handle); }
CALL(give_mipmap) { return cu.cuMipmappedArrayDestroy(block->handle); }

static _Thread_local struct block *captured;
static int record_allocation(void *stream) { return take_async(captured, stream); }

// A graph that allocates and does not free.
CALL(take_graph) {
  captured = block;
  int status = graph_capture(&block->handle, stream, record_allocation);
  return status ? status : cu.cuGraphLaunch(block->handle, stream);
}

CALL(give_graph) {
  MUST(give_async(block, stream));
  MUST(cu.cuStreamSynchronize(stream));
  MUST(cu.cuGraphExecDestroy(block->handle));
  return cu.cuDeviceGraphMemTrim(0);
}

static const struct allocator ALLOCATORS[] = {
    {"linear", NULL, take_linear, give_linear},
    {"managed", check_managed_room, take_managed, give_linear},
    {"pitched", NULL, take_pitched, give_linear},
    {"pool", use_default_pool, take_async, give_async},
    {"own-pool", use_own_pool, take_from_pool, give_async},
    {"trimmed-pool", use_default_pool, take_async, give_and_trim},
    {"kept", NULL, take_kept, give_kept},
    {"virtual", NULL, take_virtual, give_virtual},
    {"mapped", NULL, take_mapped, give_mapped},
    {"array", NULL, take_array, give_array},
    {"mipmap", NULL, take_mipmap, give_mipmap},
    {"graph", NULL, take_graph, give_graph},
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
