#include "workloads/common/allocations.h"

#include <unistd.h>

#define STREAM CU_STREAM_PER_THREAD
#define ROW_BYTES 8192
#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    CUresult tried = cu.call;                                                                                          \
    if (tried) return tried;                                                                                           \
  } while (0)

const char *const allocator_names[ALLOCATORS] = {"linear", "pitched", "managed", "virtual", "array",  "exported",
                                                 "mipmap", "async",   "pool",    "graph",   "capture"};

void allocations_start(void) {
  driver_load(AS_LINKED);
  // The oldest call, and one from each of CUDA 11.2 and 11.4.
  const char *missing =
      driver_first_missing((const char *[]){"cuInit", "cuMemAllocAsync", "cuGraphAddMemAllocNode", NULL});
  if (missing) quit(1, "found no libcuda.so.1 with %s: this needs a driver for CUDA 11.4 or later", missing);
  RETRY(cuInit(0));
}

static bool coin_toss(struct caller *caller) { return random_below(&caller->seed, 2); }

enum allocator random_allocator(uint64_t *seed, unsigned mask) {
  for (;;) {
    enum allocator allocator = random_below(seed, ALLOCATORS);
    if (mask >> allocator & 1) return allocator;
  }
}

uint64_t random_size(uint64_t *seed, uint64_t most_bytes) {
  switch (random_below(seed, 4)) {
  case 0: return 1 + random_below(seed, MiB >> random_below(seed, 12));
  case 1: return (1 + random_below(seed, 4)) * MiB + random_below(seed, 3) - 1;
  default: return 1 + random_below(seed, most_bytes);
  }
}

static CUmemPoolProps pool_properties(const struct caller *caller) {
  return (CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = caller->device}};
}

static void release_handle(CUmemGenericAllocationHandle *handle) {
  if (*handle) RETRY(cuMemRelease(*handle));
  *handle = 0;
}

static CUresult allocate_virtual(struct caller *caller, struct allocation *held) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = pool_properties(caller).location};
  if (held->allocator == EXPORTED) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  held->bytes = (held->bytes + PAGE - 1) / PAGE * PAGE;
  TRY(cuMemCreate(&held->handles[0], held->bytes, &properties, 0));
  if (held->allocator == EXPORTED) {
    TRY(cuMemExportToShareableHandle(&held->fd, held->handles[0], properties.requestedHandleTypes, 0));
    held->exported = true;
    if (coin_toss(caller))
      TRY(cuMemImportFromShareableHandle(&held->handles[1], (void *)(intptr_t)held->fd,
                                         properties.requestedHandleTypes));
  } else {
    if (coin_toss(caller)) return CUDA_SUCCESS;
    TRY(cuMemAddressReserve(&held->reserved, held->bytes, 0, 0, 0));
    TRY(cuMemMap(held->reserved, held->bytes, 0, held->handles[0], 0));
    held->mapped = true;
    if (coin_toss(caller)) TRY(cuMemRetainAllocationHandle(&held->handles[1], (void *)(uintptr_t)held->reserved));
  }
  if (coin_toss(caller)) release_handle(&held->handles[0]);
  return CUDA_SUCCESS;
}

static CUresult allocate_in_pool(struct caller *caller, struct allocation *held) {
  CUmemPoolProps properties = pool_properties(caller);
  TRY(cuMemPoolCreate(&held->pool, &properties));
  TRY(cuMemAllocFromPoolAsync(&held->pointer, held->bytes, held->pool, STREAM));
  if (coin_toss(caller)) return CUDA_SUCCESS;
  RETRY(cuMemPoolDestroy(held->pool));
  held->pool = NULL;
  return CUDA_SUCCESS;
}

// Each of these makes a graph that allocates, and leaves `*pointer` zero if it frees as well.
static CUresult build(struct caller *caller, uint64_t bytes, CUgraph *graph, CUdeviceptr *pointer) {
  CUDA_MEM_ALLOC_NODE_PARAMS allocation = {.poolProps = pool_properties(caller), .bytesize = bytes};
  CUgraphNode first, second;
  TRY(cuGraphCreate(graph, 0));
  TRY(cuGraphAddMemAllocNode(&first, *graph, NULL, 0, &allocation));
  if (coin_toss(caller)) return cu.cuGraphAddMemFreeNode(&second, *graph, &first, 1, allocation.dptr);
  *pointer = allocation.dptr;
  return CUDA_SUCCESS;
}

static CUresult capture(struct caller *caller, uint64_t bytes, CUgraph *graph, CUdeviceptr *pointer) {
  TRY(cuStreamBeginCapture_v2(STREAM,
                              caller->is_alone ? CU_STREAM_CAPTURE_MODE_GLOBAL : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CUresult result = cu.cuMemAllocAsync(pointer, bytes, STREAM);
  if (!result && coin_toss(caller)) {
    result = cu.cuMemFreeAsync(*pointer, STREAM);
    *pointer = 0;
  }
  RETRY(cuStreamEndCapture(STREAM, graph));
  return result;
}

static CUresult allocate_by_graph(struct caller *caller, struct allocation *held) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  CUdeviceptr pointer = 0;
  CUresult result = (held->allocator == GRAPH ? build : capture)(caller, held->bytes, &graph, &pointer);
  if (!result) result = cu.cuGraphInstantiateWithFlags(&executable, graph, 0);
  if (!result && coin_toss(caller)) result = cu.cuGraphUpload(executable, STREAM);
  if (!result) result = cu.cuGraphLaunch(executable, STREAM);
  if (!result) held->pointer = pointer;
  if (executable) RETRY(cuGraphExecDestroy(executable));
  if (graph) RETRY(cuGraphDestroy(graph));
  return result;
}

static CUresult allocate(struct caller *caller, struct allocation *held) {
  uint64_t bytes = held->bytes;
  size_t pitch, rows = (bytes + ROW_BYTES - 1) / ROW_BYTES;
  CUDA_ARRAY3D_DESCRIPTOR shape = {ROW_BYTES / 16, rows, 0, CU_AD_FORMAT_FLOAT, 4, 0};
  switch (held->allocator) {
  case LINEAR: return cu.cuMemAlloc_v2(&held->pointer, bytes);
  case PITCHED:
    return cu.cuMemAllocPitch_v2(&held->pointer, &pitch, ROW_BYTES - 16 * random_below(&caller->seed, 32), rows, 4);
  case MANAGED: return cu.cuMemAllocManaged(&held->pointer, bytes, CU_MEM_ATTACH_GLOBAL);
  case ARRAY: return cu.cuArray3DCreate_v2(&held->array, &shape);
  case MIPMAP: return cu.cuMipmappedArrayCreate(&held->mipmap, &shape, 1 + random_below(&caller->seed, 8));
  case VIRTUAL:
  case EXPORTED: return allocate_virtual(caller, held);
  case ASYNC:
    return coin_toss(caller) ? cu.cuMemAllocAsync(&held->pointer, bytes, STREAM)
                             : cu.cuMemAllocAsync_ptsz(&held->pointer, bytes, NULL);
  case POOL: return allocate_in_pool(caller, held);
  default: return allocate_by_graph(caller, held);
  }
}

// Another thread may be the one to free the memory, so the allocation must have happened in its stream by then.
static bool is_stream_ordered(enum allocator allocator) { return allocator >= ASYNC; }

CUresult allocation_make(struct caller *caller, struct allocation *held, enum allocator allocator, uint64_t bytes) {
  *held = (struct allocation){.bytes = bytes, .allocator = allocator, .context = caller->context};
  CUresult result = allocate(caller, held);
  if (result) allocation_free(caller, held);
  if (!result && is_stream_ordered(allocator)) RETRY(cuStreamSynchronize(STREAM));
  return result;
}

static void free_pointer(struct caller *caller, const struct allocation *held) {
  switch (held->allocator == MANAGED ? 0 : random_below(&caller->seed, 3)) {
  case 0: RETRY(cuMemFree_v2(held->pointer)); return;
  case 1: RETRY(cuMemFreeAsync(held->pointer, STREAM)); break;
  default: RETRY(cuMemFreeAsync_ptsz(held->pointer, NULL));
  }
  // Until then the memory is not free for others.
  if (!is_stream_ordered(held->allocator)) RETRY(cuStreamSynchronize(STREAM));
}

void allocation_free(struct caller *caller, struct allocation *held) {
  if (held->pointer) free_pointer(caller, held);
  if (held->pool) RETRY(cuMemPoolDestroy(held->pool));
  if (coin_toss(caller)) release_handle(&held->handles[0]);
  if (held->mapped) RETRY(cuMemUnmap(held->reserved, held->bytes));
  if (held->reserved) RETRY(cuMemAddressFree(held->reserved, held->bytes));
  if (held->exported) close(held->fd);
  release_handle(&held->handles[1]);
  release_handle(&held->handles[0]);
  if (held->array || held->mipmap) {
    RETRY(cuCtxPushCurrent_v2(held->context));
    if (held->array) RETRY(cuArrayDestroy(held->array));
    if (held->mipmap) RETRY(cuMipmappedArrayDestroy(held->mipmap));
    RETRY(cuCtxPopCurrent_v2(&held->context));
  }
  *held = (struct allocation){0};
}

void allocation_forget_with(struct allocation *held, CUcontext destroyed) {
  bool survives = is_stream_ordered(held->allocator) || held->allocator == VIRTUAL || held->allocator == EXPORTED;
  if (held->context == destroyed && !survives) *held = (struct allocation){0};
}

void trim_at_random(struct caller *caller) {
  CUmemoryPool pool;
  uint64_t bytes = random_below(&caller->seed, 3) * 40 * MiB;
  RETRY(cuDeviceGetDefaultMemPool(&pool, caller->device));
  switch (random_below(&caller->seed, 4)) {
  case 0: RETRY(cuStreamSynchronize(STREAM)); break;
  case 1: RETRY(cuMemPoolTrimTo(pool, bytes)); break;
  case 2: RETRY(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes)); break;
  default: RETRY(cuDeviceGraphMemTrim(caller->device));
  }
}

void trim_all(struct caller *caller) {
  CUmemoryPool pool;
  RETRY(cuStreamSynchronize(STREAM));
  RETRY(cuDeviceGetDefaultMemPool(&pool, caller->device));
  RETRY(cuMemPoolTrimTo(pool, 0));
  RETRY(cuDeviceGraphMemTrim(caller->device));
}
