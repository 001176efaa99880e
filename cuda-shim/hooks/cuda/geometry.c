#include "hooks/cuda/geometry.h"
#include "hooks/cuda/allocate.h"

#define LARGEST_PAGE_BYTES (8 * MiB)
enum { TRIES = 8 };

static bool is_power_of_two(uint64_t n, uint64_t least, uint64_t most) {
  return n >= least && n <= most && !(n & (n - 1));
}

static uint64_t card_free(void) {
  size_t free_bytes = 0, total_bytes;
  return driver.cuMemGetInfo_v2(&free_bytes, &total_bytes) == CUDA_SUCCESS ? free_bytes : 0;
}

// One tiny pitched block shows both. An unusual page is believed only if the card gains just that when the block goes;
// a neighbour can spoil such a reading, so false asks for another try.
static bool try_block(struct gpu *gpu) {
  CUdeviceptr address;
  size_t pitch, page = 0;
  if (driver.cuMemAllocPitch_v2(&address, &pitch, 4, 1, 4) != CUDA_SUCCESS) return false;
  if (is_power_of_two(pitch, 4, 64 * KiB)) gpu->pitch_bytes = pitch;
  bool unusual = ANSWERED(cuPointerGetAttribute(&page, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, address)) &&
                 page != USUAL_PAGE_BYTES && is_power_of_two(page, 64 * KiB, LARGEST_PAGE_BYTES);
  uint64_t before = unusual ? card_free() : 0;
  UNDO(driver.cuMemFree_v2(address));
  if (!unusual) return true;
  if (card_free() != before + page) return false;
  card_lock(gpu->card);
  gpu->card->page_bytes = page;
  card_unlock(gpu->card);
  return true;
}

static void measure(struct gpu *gpu, CUcontext context) {
  struct claim claim;
  if (!quota_try_reserve(&claim, gpu->card, KIND_LINEAR, LARGEST_PAGE_BYTES)) return;
  if (ANSWERED(cuCtxPushCurrent_v2(context))) {
    CUstreamCaptureMode mode = capture_relax(); // another device may be capturing
    for (int tries = 0; tries < TRIES && !try_block(gpu); tries++) continue;
    capture_restore(mode);
    (void)ANSWERED(cuCtxPopCurrent_v2(&context));
  }
  quota_cancel(&claim);
}

void geometry_measure(struct gpu *gpu, CUcontext context) {
  lock_take(&gpu->measuring);
  if (!gpu->measured && context) measure(gpu, context);
  gpu->measured = true;
  lock_drop(&gpu->measuring);
}
