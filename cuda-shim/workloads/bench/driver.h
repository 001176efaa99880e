// The driver as an application reaches it: through dlsym, which every shim hooks.
#pragma once

#include <time.h>

#include "abi/cuda.h"
#include "workloads/bench/options.h"

// CUlaunchConfig.
struct launch_config {
  unsigned grid[3], block[3], shared_bytes;
  void *stream, *attributes;
  unsigned attribute_count;
};

typedef CUdeviceptr address;
#define GRID unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned

// Handles are `void *`, and enumerations `int`.
#define DRIVER_CALLS(X)                                                                                                \
  X(cuInit, unsigned)                                                                                                  \
  X(cuDriverGetVersion, int *)                                                                                         \
  X(cuGetProcAddress_v2, const char *, void **, int, uint64_t, int *)                                                  \
  X(cuDeviceGetCount, int *)                                                                                           \
  X(cuDeviceGetName, char *, int, int)                                                                                 \
  X(cuDeviceGetUuid_v2, unsigned char *, int)                                                                          \
  X(cuDeviceTotalMem_v2, size_t *, int)                                                                                \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                                            \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                                                 \
  X(cuCtxCreate_v2, void **, unsigned, int)                                                                            \
  X(cuCtxDestroy_v2, void *)                                                                                           \
  X(cuCtxSetCurrent, void *)                                                                                           \
  X(cuCtxSynchronize, void)                                                                                            \
  X(cuStreamCreate, void **, unsigned)                                                                                 \
  X(cuStreamSynchronize, void *)                                                                                       \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                                               \
  X(cuMemAlloc_v2, address *, size_t)                                                                                  \
  X(cuMemAllocManaged, address *, size_t, unsigned)                                                                    \
  X(cuMemAllocPitch_v2, address *, size_t *, size_t, size_t, unsigned)                                                 \
  X(cuMemFree_v2, address)                                                                                             \
  X(cuMemsetD8_v2, address, unsigned char, size_t)                                                                     \
  X(cuMemcpyDtoHAsync_v2, void *, address, size_t, void *)                                                             \
  X(cuMemAllocAsync, address *, size_t, void *)                                                                        \
  X(cuMemAllocFromPoolAsync, address *, size_t, void *, void *)                                                        \
  X(cuMemFreeAsync, address, void *)                                                                                   \
  X(cuDeviceGetDefaultMemPool, void **, int)                                                                           \
  X(cuMemPoolCreate, void **, const CUmemPoolProps *)                                                                  \
  X(cuMemPoolDestroy, void *)                                                                                          \
  X(cuMemPoolSetAttribute, void *, int, void *)                                                                        \
  X(cuMemPoolTrimTo, void *, size_t)                                                                                   \
  X(cuMemCreate, address *, size_t, const CUmemAllocationProp *, unsigned long long)                                   \
  X(cuMemRelease, address)                                                                                             \
  X(cuMemAddressReserve, address *, size_t, size_t, address, unsigned long long)                                       \
  X(cuMemMap, address, size_t, size_t, address, unsigned long long)                                                    \
  X(cuMemUnmap, address, size_t)                                                                                       \
  X(cuArray3DCreate_v2, void **, const CUDA_ARRAY3D_DESCRIPTOR *)                                                      \
  X(cuArrayDestroy, void *)                                                                                            \
  X(cuMipmappedArrayCreate, void **, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned)                                        \
  X(cuMipmappedArrayDestroy, void *)                                                                                   \
  X(cuModuleLoadData, void **, const void *)                                                                           \
  X(cuModuleGetFunction, void **, void *, const char *)                                                                \
  X(cuModuleGetGlobal_v2, address *, size_t *, void *, const char *)                                                   \
  X(cuLaunchKernel, void *, GRID, void *, void **, void **)                                                            \
  X(cuLaunchKernel_ptsz, void *, GRID, void *, void **, void **)                                                       \
  X(cuLaunchKernelEx, const struct launch_config *, void *, void **, void **)                                          \
  X(cuLaunchKernelEx_ptsz, const struct launch_config *, void *, void **, void **)                                     \
  X(cuLaunchCooperativeKernel, void *, GRID, void *, void **)                                                          \
  X(cuLaunchCooperativeKernel_ptsz, void *, GRID, void *, void **)                                                     \
  X(cuStreamBeginCapture_v2, void *, int)                                                                              \
  X(cuStreamEndCapture, void *, void **)                                                                               \
  X(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                                                  \
  X(cuGraphLaunch, void *, void *)                                                                                     \
  X(cuGraphLaunch_ptsz, void *, void *)                                                                                \
  X(cuGraphExecDestroy, void *)                                                                                        \
  X(cuGraphDestroy, void *)                                                                                            \
  X(cuDeviceGraphMemTrim, int)

// A call that the driver lacks ends the process when it is made.
extern struct driver_calls {
#define FIELD(name, ...) int (*name)(__VA_ARGS__);
  DRIVER_CALLS(FIELD)
#undef FIELD
} cu;

extern void *driver_library;

// Loads and initialises the driver.
void driver_open(void);

// Makes a device's primary context current in this thread, and returns it.
void *driver_enter(int device);

// A stream that does not wait for the default one.
void *driver_stream(void);

// NVML's function of this name, with NVML loaded and initialised.
void *nvml_function(const char *name);

// NVML's handle of CUDA's first device, and its name for it.
void *nvml_first_device(char uuid[41]);

// Ends the process unless the call succeeds.
#define MUST(call) must(call, #call)
static inline void must(int status, const char *call) {
  if (UNLIKELY(status)) quit(1, "error %d from %s", status, call);
}

static inline uint64_t read_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void sleep_ns(uint64_t ns) {
  nanosleep(&(struct timespec){.tv_sec = (time_t)(ns / 1000000000), .tv_nsec = (long)(ns % 1000000000)}, NULL);
}
