// Arrays and mipmaps, by their real size.
//
// Small ones share pages, but have no addresses to tell which. They are charged as if packed, and where the card's free
// memory shows that the driver did otherwise, the difference is overhead until the next sample.
#include "hooks/cuda/blocks.h"
#include "hooks/cuda/virtual.h"

#define MAPPED_LATER (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING)

struct array {
  struct request request;
  struct context *context;
  void **handle;
  const CUDA_ARRAY_DESCRIPTOR *flat; // if made by cuArrayCreate
  const CUDA_ARRAY3D_DESCRIPTOR *shape;
  bool mipmap, likely_invalid; // the latter if the driver will probably reject it
  unsigned levels;
  bool card_moved;
  uint64_t unverified_bytes;
};

static CUresult make(const struct array *array, void **handle, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  if (array->mipmap) return driver.cuMipmappedArrayCreate((CUmipmappedArray *)handle, shape, array->levels);
  return driver.cuArray3DCreate_v2((CUarray *)handle, shape);
}

// The driver tells the size only of an array with deferred mapping, which takes no memory: so we make such a twin.
static uint64_t measure(const struct array *array, CUDA_ARRAY3D_DESCRIPTOR shape) {
  CUDA_ARRAY_MEMORY_REQUIREMENTS needs;
  CUdevice ordinal = array->context->gpu->ordinal;
  void *twin;
  shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
  if (make(array, &twin, &shape) != CUDA_SUCCESS) return 0;
  CUresult result = array->mipmap ? driver.cuMipmappedArrayGetMemoryRequirements(&needs, twin, ordinal)
                                  : driver.cuArrayGetMemoryRequirements(&needs, twin, ordinal);
  (void)(array->mipmap ? ANSWERED(cuMipmappedArrayDestroy(twin)) : ANSWERED(cuArrayDestroy(twin)));
  return result == CUDA_SUCCESS ? needs.size : 0;
}

// For a driver that can't say. It errs high for packed and compressed formats.
static uint64_t estimate(const struct array *array) {
  const CUDA_ARRAY3D_DESCRIPTOR *shape = array->shape;
  uint64_t channel = 4;
  if (shape->Format == CU_AD_FORMAT_UNSIGNED_INT8 || shape->Format == CU_AD_FORMAT_SIGNED_INT8) channel = 1;
  if (shape->Format == CU_AD_FORMAT_UNSIGNED_INT16 || shape->Format == CU_AD_FORMAT_SIGNED_INT16 ||
      shape->Format == CU_AD_FORMAT_HALF)
    channel = 2;
  uint64_t row = round_up(times(shape->Width, channel * shape->NumChannels), 512);
  uint64_t bytes = times(times(row, shape->Height ? round_up(shape->Height, 8) : 1), max64(shape->Depth, 1));
  return max64(array->mipmap && array->levels > 1 ? plus(bytes, shape->Height ? bytes / 2 : bytes) : bytes, 1);
}

static uint64_t size_of(struct array *array) {
  CUstreamCaptureMode mode = capture_relax();
  uint64_t bytes = measure(array, *array->shape);
  if (!bytes) bytes = measure(array, *array->shape); // the driver may have failed for a passing reason
  if (!bytes) array->likely_invalid = measure(array, (CUDA_ARRAY3D_DESCRIPTOR){64, 64, 0, CU_AD_FORMAT_FLOAT, 1, 0});
  capture_restore(mode);
  return bytes ? bytes : estimate(array);
}

// What the array adds to the charge, or takes from it, if small ones are packed.
static uint64_t count_in(struct gpu *gpu, uint64_t bytes, bool adding) {
  uint64_t page = page_of(gpu);
  if (!is_small(gpu, bytes)) return round_up(bytes, page);
  uint64_t *small = &gpu->asked_bytes[KIND_ARRAY], others = adding ? *small : *small - bytes;
  *small = adding ? others + bytes : others;
  gpu->small_arrays += adding ? 1 : -1;
  charge_keep_unverified(gpu->card, gpu->small_arrays * page - round_up(*small, page));
  return round_up(others + bytes, page) - round_up(others, page);
}

// The card's free memory, around a call whose claim is open.
struct reading {
  uint64_t mark; // zero if the driver can't say, or another call may be moving it
  uint64_t free_bytes;
};

static uint64_t quiet_mark(const struct claim *claim) {
  cuda_lock(cuda_region);
  uint64_t mark = claim_quiet_mark(claim);
  cuda_unlock(cuda_region);
  return mark;
}

static struct reading read_card(const struct claim *claim) {
  size_t free_bytes = 0, total_bytes;
  uint64_t mark = quiet_mark(claim);
  if (mark && !ANSWERED(cuMemGetInfo_v2(&free_bytes, &total_bytes))) mark = 0;
  return (struct reading){mark, free_bytes};
}

// Whether, since `before`, the card's free memory has surely risen by exactly this.
static bool card_gained(const struct claim *claim, struct reading before, uint64_t bytes) {
  return before.mark && read_card(claim).free_bytes == before.free_bytes + bytes && quiet_mark(claim) == before.mark;
}

// Pages that the driver keeps for small arrays may be anywhere in the overhead.
static uint64_t least(struct request *request) {
  bool might_share = is_small(request->gpu, request->bytes) && request->gpu->asked_bytes[KIND_ARRAY];
  return might_share || ((struct array *)request)->likely_invalid ? 0 : request->worst_bytes;
}

static CUresult call(struct request *request) {
  struct array *array = (struct array *)request;
  bool small = request->gpu && is_small(request->gpu, request->bytes);
  struct reading before = small ? read_card(&request->claim) : (struct reading){0};
  CUresult result = array->flat ? driver.cuArrayCreate_v2((CUarray *)array->handle, array->flat)
                                : make(array, array->handle, array->shape);
  array->card_moved = small && !card_gained(&request->claim, before, 0);
  return result;
}

enum departure { WENT, PAGE_WENT, PAGE_MAY_STAY };

static void release(struct cuda *cuda, uintptr_t handle, block b, enum departure departure) {
  struct gpu *gpu = block_gpu(cuda, b);
  uint64_t bytes = count_in(gpu, block_bytes(b), false);
  departure == PAGE_MAY_STAY ? charge_as_unverified(gpu->card, KIND_ARRAY, bytes)
                             : charge_correct(gpu->card, KIND_ARRAY, -bytes);
  if (departure == PAGE_WENT && !bytes && charge_overhead_is_estimated(gpu->card))
    charge_withdraw_overhead(gpu->card, page_of(gpu));
  tiles_detach(cuda, handle);
}

static bool keep(struct cuda *cuda, uintptr_t handle, block b) {
  block stale = map_take(&cuda->arrays, handle); // its context was destroyed a moment ago
  if (stale) release(cuda, handle, stale, WENT);
  return map_put(&cuda->arrays, handle, b);
}

static bool record(struct request *request) {
  struct array *array = (struct array *)request;
  block b =
      block_of(request, request->bytes, array->context->owner, array->shape->Flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
  if (!keep(request->cuda, (uintptr_t)*array->handle, b)) return false;
  request->cost_bytes = count_in(request->gpu, request->bytes, true);
  struct card *card = request->gpu->card;
  if (array->card_moved && !request->cost_bytes) {
    request->cost_bytes = array->unverified_bytes = page_of(request->gpu);
  } else if (!array->card_moved && is_small(request->gpu, request->bytes) && request->cost_bytes) {
    charge_withdraw_overhead(card, request->cost_bytes); // the page was there already, and so was charged as overhead
  }
  return true;
}

static void settle_unverified(struct array *array) {
  struct card *card = array->request.gpu->card;
  if (!array->unverified_bytes) return;
  cuda_lock(array->request.cuda);
  charge_as_unverified(card, KIND_ARRAY, array->unverified_bytes);
  cuda_unlock(array->request.cuda);
  array->unverified_bytes = 0;
  quota_verify(card, 16 * page_of(array->request.gpu));
}

static void undo(struct request *request) {
  struct array *array = (struct array *)request;
  bool unverified = array->unverified_bytes;
  settle_unverified(array);
  UNDO(array->mipmap ? cuMipmappedArrayDestroy(*array->handle) : cuArrayDestroy(*array->handle));
  *array->handle = NULL;
  if (unverified) quota_verify(request->gpu->card, 0);
}

static CUresult create(struct array array) {
  static const struct allocator allocator = {least, call, record, undo};
  struct cuda *cuda = cuda_state();
  if (!cuda || !array.handle || !array.shape || !(array.context = context_current(cuda))) return call(&array.request);
  uint64_t bytes = array.shape->Flags & MAPPED_LATER ? 0 : size_of(&array);
  request_describe(&array.request, cuda, array.context->gpu, KIND_ARRAY, bytes,
                   round_up(bytes, page_of(array.context->gpu)));
  CUresult result = allocate(&allocator, &array.request);
  settle_unverified(&array);
  return result;
}

CUresult cuArrayCreate_v2(CUarray *handle, const CUDA_ARRAY_DESCRIPTOR *flat) {
  if (!flat) return cuda_state(), driver.cuArrayCreate_v2(handle, flat);
  CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
  return create((struct array){.handle = (void **)handle, .flat = flat, .shape = &shape});
}

CUresult cuArray3DCreate_v2(CUarray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
  return create((struct array){.handle = (void **)handle, .shape = shape});
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned int levels) {
  return create((struct array){.handle = (void **)handle, .shape = shape, .mipmap = true, .levels = levels});
}

static CUresult destroy(void *handle, bool mipmap) {
  struct cuda *cuda = cuda_state();
  struct claim claim = {0};
  block b = 0;
  if (cuda) {
    cuda_lock(cuda);
    b = map_take(&cuda->arrays, (uintptr_t)handle);
    uint64_t most = b ? round_up(block_bytes(b), page_of(block_gpu(cuda, b))) : 0;
    if (b) claim_open(&claim, block_gpu(cuda, b)->card, KIND_ARRAY, most, most);
    cuda_unlock(cuda);
  }
  bool small = b && is_small(block_gpu(cuda, b), block_bytes(b));
  const struct context *current = small ? context_current(cuda) : NULL;
  struct reading before = current && current->gpu == block_gpu(cuda, b) ? read_card(&claim) : (struct reading){0};
  CUresult result = mipmap ? driver.cuMipmappedArrayDestroy(handle) : driver.cuArrayDestroy(handle);
  if (!b) return cuda && handle ? note_unknown_free(cuda, result) : result;

  bool page_went = card_gained(&claim, before, page_of(block_gpu(cuda, b)));
  cuda_lock(cuda);
  if (result == CUDA_SUCCESS || !keep(cuda, (uintptr_t)handle, b))
    release(cuda, (uintptr_t)handle, b, !small ? WENT : page_went ? PAGE_WENT : PAGE_MAY_STAY);
  claim_close(&claim);
  cuda_unlock(cuda);
  tiles_collect(cuda);
  return result;
}

CUresult cuArrayDestroy(CUarray handle) { return destroy(handle, false); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray handle) { return destroy(handle, true); }

void arrays_forget(struct cuda *cuda, unsigned context) {
  for (uint32_t i = 0; i < cuda->arrays.capacity; i++) {
    struct map_entry entry = cuda->arrays.entries[i];
    if (!entry.key || block_owner(entry.value) != context) continue;
    map_remove(&cuda->arrays, &cuda->arrays.entries[i--]);
    release(cuda, entry.key, entry.value, WENT);
  }
}
