#include "holdings.h"

#include <unistd.h>

#define STREAM CU_STREAM_PER_THREAD
#define ROW_BYTES 8192
#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    CUresult tried = cuda.call;                                                                                        \
    if (tried) return tried;                                                                                           \
  } while (0)

const char *const allocator_names[ALLOCATORS] = {"linear", "pitched", "managed", "virtual", "array",  "exported",
                                                 "mipmap", "async",   "pool",    "graph",   "capture"};

static bool coin(struct holder *holder) { return pick(&holder->seed, 2); }

enum allocator pick_allocator(uint64_t *seed, unsigned mask) {
  for (;;) {
    enum allocator allocator = pick(seed, ALLOCATORS);
    if (mask >> allocator & 1) return allocator;
  }
}

uint64_t pick_size(uint64_t *seed, uint64_t most_bytes) {
  switch (pick(seed, 4)) {
  case 0: return 1 + pick(seed, MIB >> pick(seed, 12));
  case 1: return (1 + pick(seed, 4)) * MIB + pick(seed, 3) - 1;
  default: return 1 + pick(seed, most_bytes);
  }
}

static CUmemPoolProps pool_properties(const struct holder *holder) {
  return (CUmemPoolProps){.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                          .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = holder->device}};
}

static void release_handle(CUmemGenericAllocationHandle *handle) {
  if (*handle) MUST(cuMemRelease(*handle));
  *handle = 0;
}

static CUresult hold_virtual(struct holder *holder, struct holding *held) {
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = pool_properties(holder).location};
  if (held->allocator == EXPORTED) properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  held->bytes = (held->bytes + PAGE - 1) / PAGE * PAGE;
  TRY(cuMemCreate(&held->handles[0], held->bytes, &properties, 0));
  if (held->allocator == EXPORTED) {
    TRY(cuMemExportToShareableHandle(&held->fd, held->handles[0], properties.requestedHandleTypes, 0));
    held->exported = true;
    if (coin(holder))
      TRY(cuMemImportFromShareableHandle(&held->handles[1], (void *)(intptr_t)held->fd,
                                         properties.requestedHandleTypes));
  } else {
    if (coin(holder)) return CUDA_SUCCESS;
    TRY(cuMemAddressReserve(&held->reserved, held->bytes, 0, 0, 0));
    TRY(cuMemMap(held->reserved, held->bytes, 0, held->handles[0], 0));
    held->mapped = true;
    if (coin(holder)) TRY(cuMemRetainAllocationHandle(&held->handles[1], (void *)(uintptr_t)held->reserved));
  }
  if (coin(holder)) release_handle(&held->handles[0]);
  return CUDA_SUCCESS;
}

static CUresult hold_in_pool(struct holder *holder, struct holding *held) {
  CUmemPoolProps properties = pool_properties(holder);
  TRY(cuMemPoolCreate(&held->pool, &properties));
  TRY(cuMemAllocFromPoolAsync(&held->pointer, held->bytes, held->pool, STREAM));
  if (coin(holder)) return CUDA_SUCCESS;
  MUST(cuMemPoolDestroy(held->pool));
  held->pool = NULL;
  return CUDA_SUCCESS;
}

// Each of these makes a graph that allocates, and leaves `*pointer` zero if it frees as well.
static CUresult build(struct holder *holder, uint64_t bytes, CUgraph *graph, CUdeviceptr *pointer) {
  CUDA_MEM_ALLOC_NODE_PARAMS allocation = {.poolProps = pool_properties(holder), .bytesize = bytes};
  CUgraphNode first, second;
  TRY(cuGraphCreate(graph, 0));
  TRY(cuGraphAddMemAllocNode(&first, *graph, NULL, 0, &allocation));
  if (coin(holder)) return cuda.cuGraphAddMemFreeNode(&second, *graph, &first, 1, allocation.dptr);
  *pointer = allocation.dptr;
  return CUDA_SUCCESS;
}

static CUresult capture(struct holder *holder, uint64_t bytes, CUgraph *graph, CUdeviceptr *pointer) {
  TRY(cuStreamBeginCapture_v2(STREAM,
                              holder->alone ? CU_STREAM_CAPTURE_MODE_GLOBAL : CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CUresult result = cuda.cuMemAllocAsync(pointer, bytes, STREAM);
  if (!result && coin(holder)) {
    result = cuda.cuMemFreeAsync(*pointer, STREAM);
    *pointer = 0;
  }
  MUST(cuStreamEndCapture(STREAM, graph));
  return result;
}

static CUresult hold_by_graph(struct holder *holder, struct holding *held) {
  CUgraph graph = NULL;
  CUgraphExec executable = NULL;
  CUdeviceptr pointer = 0;
  CUresult result = (held->allocator == GRAPH ? build : capture)(holder, held->bytes, &graph, &pointer);
  if (!result) result = cuda.cuGraphInstantiateWithFlags(&executable, graph, 0);
  if (!result && coin(holder)) result = cuda.cuGraphUpload(executable, STREAM);
  if (!result) result = cuda.cuGraphLaunch(executable, STREAM);
  if (!result) held->pointer = pointer;
  if (executable) MUST(cuGraphExecDestroy(executable));
  if (graph) MUST(cuGraphDestroy(graph));
  return result;
}

static CUresult allocate(struct holder *holder, struct holding *held) {
  uint64_t bytes = held->bytes;
  size_t pitch, rows = (bytes + ROW_BYTES - 1) / ROW_BYTES;
  CUDA_ARRAY3D_DESCRIPTOR shape = {ROW_BYTES / 16, rows, 0, CU_AD_FORMAT_FLOAT, 4, 0};
  switch (held->allocator) {
  case LINEAR: return cuda.cuMemAlloc_v2(&held->pointer, bytes);
  case PITCHED:
    return cuda.cuMemAllocPitch_v2(&held->pointer, &pitch, ROW_BYTES - 16 * pick(&holder->seed, 32), rows, 4);
  case MANAGED: return cuda.cuMemAllocManaged(&held->pointer, bytes, CU_MEM_ATTACH_GLOBAL);
  case ARRAY: return cuda.cuArray3DCreate_v2(&held->array, &shape);
  case MIPMAP: return cuda.cuMipmappedArrayCreate(&held->mipmap, &shape, 1 + pick(&holder->seed, 8));
  case VIRTUAL:
  case EXPORTED: return hold_virtual(holder, held);
  case ASYNC:
    return coin(holder) ? cuda.cuMemAllocAsync(&held->pointer, bytes, STREAM)
                        : cuda.cuMemAllocAsync_ptsz(&held->pointer, bytes, NULL);
  case POOL: return hold_in_pool(holder, held);
  default: return hold_by_graph(holder, held);
  }
}

// Another thread may be the one to free the memory, so the allocation must have happened in its stream by then.
static bool is_stream_ordered(enum allocator allocator) { return allocator >= ASYNC; }

CUresult hold(struct holder *holder, struct holding *held, enum allocator allocator, uint64_t bytes) {
  *held = (struct holding){.bytes = bytes, .allocator = allocator, .context = holder->context};
  CUresult result = allocate(holder, held);
  if (result) let_go(holder, held);
  if (!result && is_stream_ordered(allocator)) MUST(cuStreamSynchronize(STREAM));
  return result;
}

static void free_pointer(struct holder *holder, const struct holding *held) {
  switch (held->allocator == MANAGED ? 0 : pick(&holder->seed, 3)) {
  case 0: MUST(cuMemFree_v2(held->pointer)); return;
  case 1: MUST(cuMemFreeAsync(held->pointer, STREAM)); break;
  default: MUST(cuMemFreeAsync_ptsz(held->pointer, NULL));
  }
  // Until then the memory is not free for others.
  if (!is_stream_ordered(held->allocator)) MUST(cuStreamSynchronize(STREAM));
}

void let_go(struct holder *holder, struct holding *held) {
  if (held->pointer) free_pointer(holder, held);
  if (held->pool) MUST(cuMemPoolDestroy(held->pool));
  if (coin(holder)) release_handle(&held->handles[0]);
  if (held->mapped) MUST(cuMemUnmap(held->reserved, held->bytes));
  if (held->reserved) MUST(cuMemAddressFree(held->reserved, held->bytes));
  if (held->exported) close(held->fd);
  release_handle(&held->handles[1]);
  release_handle(&held->handles[0]);
  if (held->array || held->mipmap) {
    MUST(cuCtxPushCurrent_v2(held->context));
    if (held->array) MUST(cuArrayDestroy(held->array));
    if (held->mipmap) MUST(cuMipmappedArrayDestroy(held->mipmap));
    MUST(cuCtxPopCurrent_v2(&held->context));
  }
  *held = (struct holding){0};
}

void forget_with_context(struct holding *held, CUcontext destroyed) {
  bool survives = is_stream_ordered(held->allocator) || held->allocator == VIRTUAL || held->allocator == EXPORTED;
  if (held->context == destroyed && !survives) *held = (struct holding){0};
}

void tidy(struct holder *holder) {
  CUmemoryPool pool;
  uint64_t bytes = pick(&holder->seed, 3) * 40 * MIB;
  MUST(cuDeviceGetDefaultMemPool(&pool, holder->device));
  switch (pick(&holder->seed, 4)) {
  case 0: MUST(cuStreamSynchronize(STREAM)); break;
  case 1: MUST(cuMemPoolTrimTo(pool, bytes)); break;
  case 2: MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes)); break;
  default: MUST(cuDeviceGraphMemTrim(holder->device));
  }
}

void trim_all(struct holder *holder) {
  CUmemoryPool pool;
  MUST(cuStreamSynchronize(STREAM));
  MUST(cuDeviceGetDefaultMemPool(&pool, holder->device));
  MUST(cuMemPoolTrimTo(pool, 0));
  MUST(cuDeviceGraphMemTrim(holder->device));
}
