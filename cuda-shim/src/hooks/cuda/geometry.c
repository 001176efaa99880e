#include "hooks/cuda/geometry.h"
#include "hooks/cuda/allocate.h"

#define LARGEST_PAGE_BYTES (8 * MiB)
enum { TRIES = 32 };

static bool is_power_of_two(uint64_t n, uint64_t least, uint64_t most) {
  return n >= least && n <= most && !(n & (n - 1));
}

static uint64_t card_free(void) {
  size_t free_bytes = 0, total_bytes;
  return driver.cuMemGetInfo_v2(&free_bytes, &total_bytes) == CUDA_SUCCESS ? free_bytes : 0;
}

static bool could_be_page(uint64_t bytes) { return is_power_of_two(bytes, 64 * KiB, LARGEST_PAGE_BYTES); }

// One tiny pitched block shows both. An unusual page must also be what the card gains when the block goes. Where the
// driver does not tell its page, two tries in a row must gain the same. A neighbour can spoil a reading, so false asks
// for another try.
static bool try_block(struct gpu *gpu, size_t *page) {
  CUdeviceptr address;
  size_t pitch, told;
  if (driver.cuMemAllocPitch_v2(&address, &pitch, 4, 1, 4) != CUDA_SUCCESS) return false;
  if (is_power_of_two(pitch, 4, 64 * KiB)) gpu->pitch_bytes = pitch;
  if (ANSWERED(cuPointerGetAttribute(&told, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, address)) && could_be_page(told))
    *page = told;
  size_t expected = *page;
  uint64_t before = expected == USUAL_PAGE_BYTES ? 0 : card_free();
  UNDO(driver.cuMemFree_v2(address));
  if (expected == USUAL_PAGE_BYTES) return true;
  *page = card_free() - before;
  return *page == expected && could_be_page(expected);
}

static void measure(struct gpu *gpu, CUcontext context) {
  size_t page = 0;
  bool confirmed = false;
  if (!ANSWERED(cuCtxPushCurrent_v2(context))) return;
  CUstreamCaptureMode mode = capture_relax(); // another device may be capturing
  for (int tries = 0; tries < TRIES && !confirmed; tries++) confirmed = try_block(gpu, &page);
  capture_restore(mode);
  (void)ANSWERED(cuCtxPopCurrent_v2(&context));
  if (confirmed) quota_set_page(gpu->card, gpu->page_bytes = page);
}

void geometry_measure(struct gpu *gpu, CUcontext context) {
  lock_take(&gpu->measuring);
  struct claim claim;
  if (!gpu->measured && context && quota_try_reserve(&claim, gpu->card, KIND_LINEAR, LARGEST_PAGE_BYTES)) {
    measure(gpu, context);
    quota_cancel(&claim);
  }
  gpu->measured = true;
  lock_drop(&gpu->measuring);
}
