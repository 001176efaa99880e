// CUDA on the same card, and buffers that both APIs map.
#include "workloads/rtx/rtx.h"

static CUdevice device;

static void check(const char *call, int status) {
  if (status) finish(VERDICT_FAIL, "%s gave error %d", call, status);
}

#define CHECK(name, ...) check(#name, cu.name(__VA_ARGS__))

static bool find_device(void) {
  int count = 0;
  CHECK(cuDeviceGetCount, &count);
  for (device = 0; device < count; device++) {
    CUuuid uuid;
    CHECK(cuDeviceGetUuid, &uuid, device);
    if (uuid_equal(as_uuid(&uuid), &gpu.chosen.uuid)) return true;
  }
  return false;
}

bool cuda_open(void) {
  if (!driver_load(BY_DLSYM)) return false;
  const char *missing = driver_first_missing(REPRO_CALLS);
  if (missing) finish(VERDICT_UNAVAILABLE, "the CUDA driver has no %s", missing);
  if (cu.cuInit(0) || !find_device()) return false;
  CUcontext context;
  CUresult status = cu.cuDevicePrimaryCtxRetain(&context, device);
  if (status == CUDA_ERROR_OUT_OF_MEMORY)
    finish(VERDICT_UNAVAILABLE, "there is no room for a CUDA context. Raise the limit, or free memory on the card");
  check("cuDevicePrimaryCtxRetain", status);
  CHECK(cuCtxSetCurrent, context);
  return true;
}

void cuda_close(void) { CHECK(cuDevicePrimaryCtxRelease_v2, device); }

uint64_t cuda_free_bytes(void) {
  size_t free_bytes, total_bytes;
  CHECK(cuMemGetInfo_v2, &free_bytes, &total_bytes);
  return free_bytes;
}

bool cuda_can_allocate(uint64_t bytes) {
  CUdeviceptr address;
  CUresult status = cu.cuMemAlloc_v2(&address, bytes);
  if (status == CUDA_ERROR_OUT_OF_MEMORY) {
    counts.refusals++;
    return false;
  }
  check("cuMemAlloc_v2", status);
  CHECK(cuMemFree_v2, address);
  return true;
}

bool shared_make(struct resource *shared, uint64_t bytes) {
  if (!buffer_make(shared, bytes, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, ON_CARD_EXPORTED)) return false;
  CUDA_EXTERNAL_MEMORY_HANDLE_DESC memory = {.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, .size = shared->bytes};
  VkMemoryGetFdInfoKHR info = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, NULL, shared->memory,
                               VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
  VK_CHECK(GetMemoryFdKHR, gpu.device, &info, &memory.handle.fd); // CUDA takes the descriptor over
  CHECK(cuImportExternalMemory, &shared->cuda_memory, &memory);
  CHECK(cuExternalMemoryGetMappedBuffer, &shared->cuda_address, shared->cuda_memory,
        &(CUDA_EXTERNAL_MEMORY_BUFFER_DESC){.size = bytes});
  counts.shared++;
  return true;
}

void shared_unmap(struct resource *shared) {
  CHECK(cuMemFree_v2, shared->cuda_address);
  CHECK(cuDestroyExternalMemory, shared->cuda_memory);
}
