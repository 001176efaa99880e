// OptiX's driver calls, for where there is no OptiX. The memory queries with a NULL output are the ones in public
// crash reports. The sizes are a model: no trace was taken.
#include "workloads/optix/session.h"

enum { WEIGHT_LAYERS = 12, STATE_BYTES_PER_PIXEL = 16, SCRATCH_BYTES_PER_PIXEL = 96 };

static bool query_memory(void) {
  size_t free_bytes = SIZE_MAX, total_bytes = 0;
  if (!session_check("cuMemGetInfo(NULL, &total)", cu.cuMemGetInfo_v2(NULL, &total_bytes)) ||
      !session_check("cuMemGetInfo(NULL, NULL)", cu.cuMemGetInfo_v2(NULL, NULL)) ||
      !session_check("cuMemGetInfo(&free, NULL)", cu.cuMemGetInfo_v2(&free_bytes, NULL)))
    return false;
  return (total_bytes > 0 && free_bytes <= total_bytes) ||
         session_end(VERDICT_FAIL, "cuMemGetInfo with one output NULL gave %zu bytes free of %zu", free_bytes,
                     total_bytes);
}

bool denoiser_replay(const struct frame *frame) {
  uint64_t pixels = (uint64_t)frame->width * frame->height;
  uint64_t sizes[WEIGHT_LAYERS + 2] = {[WEIGHT_LAYERS] = pixels * STATE_BYTES_PER_PIXEL,
                                       pixels * SCRATCH_BYTES_PER_PIXEL};
  // From blocks that share a page to blocks that take several.
  for (unsigned layer = 0; layer < WEIGHT_LAYERS; layer++) sizes[layer] = UINT64_C(2304) << layer;

  struct block blocks[WEIGHT_LAYERS + 2] = {0};
  bool done = query_memory();
  for (unsigned i = 0; done && i < WEIGHT_LAYERS + 2; i++) done = session_allocate(&blocks[i], sizes[i]);
  done = done && query_memory() && session_check("cuStreamSynchronize", cu.cuStreamSynchronize(frame->stream));
  for (unsigned i = 0; i < WEIGHT_LAYERS + 2; i++) session_free(&blocks[i]);
  return done;
}
