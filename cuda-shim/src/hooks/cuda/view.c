// CUDA's memory queries. The driver gets the caller's own pointers, any of which may be NULL: OptiX passes such.
#include "hooks/cuda/state.h"

CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
  struct cuda *cuda = cuda_state();
  struct context *context = cuda ? context_current(cuda) : NULL;
  CUresult result = driver.cuMemGetInfo_v2(free_bytes, total_bytes);
  if (result != CUDA_SUCCESS || !context) return result;
  struct view view = quota_view(context->gpu->card, API_CUDA, total_bytes ? *total_bytes : UINT64_MAX,
                                free_bytes ? *free_bytes : NO_FIGURE);
  if (view.limited && free_bytes) *free_bytes = view.free_bytes;
  if (view.limited && total_bytes) *total_bytes = view.total_bytes;
  return result;
}

CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice ordinal) {
  struct cuda *cuda = cuda_state();
  CUresult result = driver.cuDeviceTotalMem_v2(bytes, ordinal);
  struct gpu *gpu = cuda && bytes && result == CUDA_SUCCESS ? gpu_at(cuda, ordinal) : NULL;
  if (gpu) *bytes = quota_view(gpu->card, API_CUDA, *bytes, NO_FIGURE).total_bytes;
  return result;
}
