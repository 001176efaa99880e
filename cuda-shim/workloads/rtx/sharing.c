// CUDA on the same card, and buffers that both APIs map.
#include "workloads/rtx/resources.h"

#include <dlfcn.h>

enum { CUDA_OUT_OF_MEMORY = 2, CUDA_HANDLE_OPAQUE_FD = 1 };

// CUDA_EXTERNAL_MEMORY_HANDLE_DESC and CUDA_EXTERNAL_MEMORY_BUFFER_DESC.
struct external_memory {
  int type;
  union {
    int fd;
    void *largest[2];
  } handle;
  unsigned long long size;
  unsigned flags, reserved[16];
};

struct external_buffer {
  unsigned long long offset, size;
  unsigned flags, reserved[16];
};

static void *driver;
static int ordinal;

static void *entry(const char *name) {
  void *function = dlsym(driver, name);
  if (!function) finish(VERDICT_UNAVAILABLE, "the CUDA driver has no %s", name);
  return function;
}

static void check(const char *call, int status) {
  if (status) finish(VERDICT_FAIL, "%s gave error %d", call, status);
}

#define CALL(name, parameters, ...) ((int(*) parameters)entry(#name))(__VA_ARGS__)
#define CHECK(name, ...) check(#name, CALL(name, __VA_ARGS__))

static bool find_device(void) {
  int count = 0;
  CHECK(cuDeviceGetCount, (int *), &count);
  for (ordinal = 0; ordinal < count; ordinal++) {
    struct uuid uuid;
    CHECK(cuDeviceGetUuid, (struct uuid *, int), &uuid, ordinal);
    if (uuid_equal(&uuid, &gpu.chosen.uuid)) return true;
  }
  return false;
}

bool cuda_open(void) {
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (!driver || CALL(cuInit, (unsigned), 0) || !find_device()) return false;
  void *context;
  int status = CALL(cuDevicePrimaryCtxRetain, (void **, int), &context, ordinal);
  if (status == CUDA_OUT_OF_MEMORY)
    finish(VERDICT_UNAVAILABLE, "there is no room for a CUDA context. Raise the limit, or free memory on the card");
  check("cuDevicePrimaryCtxRetain", status);
  CHECK(cuCtxSetCurrent, (void *), context);
  return true;
}

void cuda_close(void) { CHECK(cuDevicePrimaryCtxRelease_v2, (int), ordinal); }

uint64_t cuda_free_bytes(void) {
  size_t free_bytes, total_bytes;
  CHECK(cuMemGetInfo_v2, (size_t *, size_t *), &free_bytes, &total_bytes);
  return free_bytes;
}

bool cuda_can_allocate(uint64_t bytes) {
  unsigned long long address;
  int status = CALL(cuMemAlloc_v2, (unsigned long long *, size_t), &address, bytes);
  if (status == CUDA_OUT_OF_MEMORY) {
    tally.refusals++;
    return false;
  }
  check("cuMemAlloc_v2", status);
  CHECK(cuMemFree_v2, (unsigned long long), address);
  return true;
}

bool shared_make(struct resource *shared, uint64_t bytes) {
  if (!buffer_make(shared, bytes, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, ON_CARD_EXPORTED)) return false;
  struct external_memory memory = {.type = CUDA_HANDLE_OPAQUE_FD, .size = shared->bytes};
  VkMemoryGetFdInfoKHR info = {VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR, NULL, shared->memory,
                               VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
  MUST(GetMemoryFdKHR, gpu.device, &info, &memory.handle.fd); // CUDA takes the descriptor over
  CHECK(cuImportExternalMemory, (void **, const struct external_memory *), &shared->cuda_memory, &memory);
  CHECK(cuExternalMemoryGetMappedBuffer, (unsigned long long *, void *, const struct external_buffer *),
        &shared->cuda_address, shared->cuda_memory, &(struct external_buffer){.size = bytes});
  tally.shared++;
  return true;
}

void shared_unmap(struct resource *shared) {
  CHECK(cuMemFree_v2, (unsigned long long), shared->cuda_address);
  CHECK(cuDestroyExternalMemory, (void *), shared->cuda_memory);
}
