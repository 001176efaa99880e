// Plain, pitched and managed memory, charged by the page; and the frees, which take any kind of pointer.
#include "hooks/cuda/blocks.h"
#include "hooks/cuda/graphs.h"

struct linear {
  struct request request;
  struct context *context;
  CUdeviceptr *address;
  unsigned flags; // or the size of an element
  size_t *pitch, width, height;
};

static uint64_t least(struct request *request) {
  uint64_t spare = minus(charge_of_kind(request->gpu->card, request->kind), request->gpu->asked_bytes[request->kind]);
  return is_small(request->gpu, request->bytes) && request->bytes <= spare ? 0 : request->worst_bytes;
}

static inline bool record(struct request *request) {
  struct linear *linear = (struct linear *)request;
  block b = block_of(request, request->bytes, linear->context->owner, false);
  if (!block_record(request->cuda, *linear->address, b)) return false;
  request->cost_bytes = pages_refer(request->cuda, *linear->address, b, true);
  return true;
}

static void undo(struct request *request) {
  CUdeviceptr *address = ((struct linear *)request)->address;
  UNDO(cuMemFree_v2(*address));
  *address = 0;
}

static inline CUresult call_plain(struct request *request) {
  return driver.cuMemAlloc_v2(((struct linear *)request)->address, request->bytes);
}

static CUresult call_managed(struct request *request) {
  struct linear *linear = (struct linear *)request;
  return driver.cuMemAllocManaged(linear->address, request->bytes, linear->flags);
}

static CUresult call_pitched(struct request *request) {
  struct linear *linear = (struct linear *)request;
  CUresult result =
      driver.cuMemAllocPitch_v2(linear->address, linear->pitch, linear->width, linear->height, linear->flags);
  if (result == CUDA_SUCCESS) request->bytes = *linear->pitch * linear->height;
  return result;
}

// False if the call is the driver's alone to answer.
static inline bool describe(struct linear *linear, CUdeviceptr *address, enum kind kind, uint64_t bytes) {
  struct cuda *cuda = cuda_state();
  if (UNLIKELY(!cuda) || UNLIKELY(!address) || UNLIKELY(!bytes) || UNLIKELY(!(linear->context = context_current(cuda))))
    return false;
  linear->address = address;
  struct gpu *gpu = linear->context->gpu;
  request_describe(&linear->request, cuda, gpu, kind, bytes, round_up(bytes, page_of(gpu)));
  return true;
}

FLAT CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
  static const struct allocator plain = {least, call_plain, record, undo};
  struct linear linear;
  if (!describe(&linear, address, KIND_LINEAR, bytes)) return driver.cuMemAlloc_v2(address, bytes);
  return allocate(&plain, &linear.request);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned int flags) {
  static const struct allocator managed = {least, call_managed, record, undo};
  struct linear linear;
  if (!describe(&linear, address, KIND_MANAGED, bytes)) return driver.cuMemAllocManaged(address, bytes, flags);
  linear.flags = flags;
  return allocate(&managed, &linear.request);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned int element) {
  static const struct allocator pitched = {least, call_pitched, record, undo};
  struct linear linear = {.flags = element, .pitch = pitch, .width = width, .height = height};
  if (!describe(&linear, address, KIND_LINEAR, times(width, height)) || !pitch)
    return driver.cuMemAllocPitch_v2(address, pitch, width, height, element);
  // Rows are padded, by how much the device says.
  describe(&linear, address, KIND_LINEAR, times(round_up(width, linear.context->gpu->pitch_bytes), height));
  return allocate(&pitched, &linear.request);
}

// The record comes out before the driver frees the block: another thread may be given its address at once.
static inline block begin_free(struct cuda *cuda, CUdeviceptr address, struct claim *claim) {
  if (UNLIKELY(!address || is_page_key(address))) return 0;
  cuda_lock(cuda);
  block b = map_take(&cuda->blocks, address);
  if (block_is_pooled(b)) {
    block_release(cuda, address, b); // the pool keeps the memory, so there is nothing to do afterwards
  } else if (b) {
    uint64_t most = round_up(block_bytes(b), page_of(block_gpu(cuda, b)));
    claim_open(claim, block_gpu(cuda, b)->card, block_kind(b), most, most);
  }
  cuda_unlock(cuda);
  return b;
}

static COLD void put_back(struct cuda *cuda, CUdeviceptr address, block b) {
  if (block_is_pooled(b)) pool_count_live(&cuda->pools[block_owner(b)], block_bytes(b));
  if (!block_record(cuda, address, b)) block_release(cuda, address, b);
}

// `later` if the driver will release the memory only when a stream gets there.
static inline CUresult end_free(struct cuda *cuda, CUdeviceptr address, block b, struct claim *claim, CUresult result,
                                bool later) {
  if (UNLIKELY(!b) && address && result == CUDA_SUCCESS) graph_output_freed(cuda, address);
  if (UNLIKELY(!b)) return address ? note_unknown_free(cuda, result) : result;
  if (block_is_pooled(b) && LIKELY(result == CUDA_SUCCESS)) return result;
  cuda_lock(cuda);
  if (UNLIKELY(result != CUDA_SUCCESS)) {
    put_back(cuda, address, b);
    if (!block_is_pooled(b)) claim_close(claim);
  } else if (UNLIKELY(later)) {
    charge_as_unverified(claim->card, block_kind(b), pages_refer(cuda, address, b, false));
    claim_close(claim);
  } else {
    claim_refund(claim, pages_refer(cuda, address, b, false));
  }
  cuda_unlock(cuda);
  return result;
}

FLAT CUresult cuMemFree_v2(CUdeviceptr address) {
  struct cuda *cuda = cuda_state();
  if (UNLIKELY(!cuda)) return driver.cuMemFree_v2(address);
  struct claim claim = {0};
  block b = begin_free(cuda, address, &claim);
  return end_free(cuda, address, b, &claim, driver.cuMemFree_v2(address), false);
}

static inline CUresult free_async(CUdeviceptr address, CUstream stream, bool ptsz) {
  struct cuda *cuda = cuda_state();
  CUresult (*call)(CUdeviceptr, CUstream) = ptsz ? driver.cuMemFreeAsync_ptsz : driver.cuMemFreeAsync;
  if (UNLIKELY(!cuda)) return call(address, stream);
  struct claim claim = {0};
  block b = begin_free(cuda, address, &claim);
  CUresult result = call(address, stream);
  bool later = b && !block_is_pooled(b) && block_kind(b) == KIND_LINEAR && result == CUDA_SUCCESS &&
               !stream_is_idle(ptsz ? per_thread(stream) : stream);
  return end_free(cuda, address, b, &claim, result, later);
}

FLAT CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return free_async(address, stream, false); }
FLAT CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream) { return free_async(address, stream, true); }

// Removing entries moves others, perhaps to places already passed, so it walks until a pass finds nothing.
void blocks_forget(struct cuda *cuda, unsigned context) {
  for (bool found = true; found;) {
    found = false;
    for (uint32_t i = 0; i < cuda->blocks.capacity; i++) {
      struct map_entry entry = cuda->blocks.entries[i];
      if (!entry.key || is_page_key(entry.key) || block_is_pooled(entry.value) || block_owner(entry.value) != context)
        continue;
      map_remove(&cuda->blocks, &cuda->blocks.entries[i--]);
      block_release(cuda, entry.key, entry.value);
      found = true;
    }
  }
  if (!cuda->blocks.count) map_clear(&cuda->blocks);
}
