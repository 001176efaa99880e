// The driver's calls, as a program that was linked with it would reach them: through any preloaded shim.
#pragma once

#include "simulator/cuda/api.h"

#include <stdbool.h>

#define CALLS(X)                                                                                                       \
  X(cuInit, unsigned)                                                                                                  \
  X(cuDeviceGetCount, int *)                                                                                           \
  X(cuDeviceGetUuid, CUuuid *, CUdevice)                                                                               \
  X(cuDevicePrimaryCtxRetain, CUcontext *, CUdevice)                                                                   \
  X(cuDevicePrimaryCtxRelease_v2, CUdevice)                                                                            \
  X(cuDevicePrimaryCtxReset_v2, CUdevice)                                                                              \
  X(cuCtxCreate_v2, CUcontext *, unsigned, CUdevice)                                                                   \
  X(cuCtxDestroy_v2, CUcontext)                                                                                        \
  X(cuCtxSetCurrent, CUcontext)                                                                                        \
  X(cuCtxPushCurrent_v2, CUcontext)                                                                                    \
  X(cuCtxPopCurrent_v2, CUcontext *)                                                                                   \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                                               \
  X(cuMemAlloc_v2, CUdeviceptr *, size_t)                                                                              \
  X(cuMemAllocPitch_v2, CUdeviceptr *, size_t *, size_t, size_t, unsigned)                                             \
  X(cuMemAllocManaged, CUdeviceptr *, size_t, unsigned)                                                                \
  X(cuMemFree_v2, CUdeviceptr)                                                                                         \
  X(cuMemAllocAsync, CUdeviceptr *, size_t, CUstream)                                                                  \
  X(cuMemAllocAsync_ptsz, CUdeviceptr *, size_t, CUstream)                                                             \
  X(cuMemAllocFromPoolAsync, CUdeviceptr *, size_t, CUmemoryPool, CUstream)                                            \
  X(cuMemFreeAsync, CUdeviceptr, CUstream)                                                                             \
  X(cuMemFreeAsync_ptsz, CUdeviceptr, CUstream)                                                                        \
  X(cuMemPoolCreate, CUmemoryPool *, const CUmemPoolProps *)                                                           \
  X(cuMemPoolDestroy, CUmemoryPool)                                                                                    \
  X(cuMemPoolTrimTo, CUmemoryPool, size_t)                                                                             \
  X(cuMemPoolSetAttribute, CUmemoryPool, CUmemPool_attribute, void *)                                                  \
  X(cuDeviceGetDefaultMemPool, CUmemoryPool *, CUdevice)                                                               \
  X(cuMemCreate, CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)              \
  X(cuMemRelease, CUmemGenericAllocationHandle)                                                                        \
  X(cuMemRetainAllocationHandle, CUmemGenericAllocationHandle *, void *)                                               \
  X(cuMemAddressReserve, CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long)                               \
  X(cuMemAddressFree, CUdeviceptr, size_t)                                                                             \
  X(cuMemMap, CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long)                           \
  X(cuMemUnmap, CUdeviceptr, size_t)                                                                                   \
  X(cuMemExportToShareableHandle, void *, CUmemGenericAllocationHandle, CUmemAllocationHandleType, unsigned long long) \
  X(cuMemImportFromShareableHandle, CUmemGenericAllocationHandle *, void *, CUmemAllocationHandleType)                 \
  X(cuArray3DCreate_v2, CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *)                                                    \
  X(cuArrayDestroy, CUarray)                                                                                           \
  X(cuMipmappedArrayCreate, CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned)                             \
  X(cuMipmappedArrayDestroy, CUmipmappedArray)                                                                         \
  X(cuGraphCreate, CUgraph *, unsigned)                                                                                \
  X(cuGraphDestroy, CUgraph)                                                                                           \
  X(cuGraphAddMemAllocNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUDA_MEM_ALLOC_NODE_PARAMS *)         \
  X(cuGraphAddMemFreeNode, CUgraphNode *, CUgraph, const CUgraphNode *, size_t, CUdeviceptr)                           \
  X(cuGraphInstantiateWithFlags, CUgraphExec *, CUgraph, unsigned long long)                                           \
  X(cuGraphUpload, CUgraphExec, CUstream)                                                                              \
  X(cuGraphLaunch, CUgraphExec, CUstream)                                                                              \
  X(cuGraphExecDestroy, CUgraphExec)                                                                                   \
  X(cuDeviceGraphMemTrim, CUdevice)                                                                                    \
  X(cuStreamBeginCapture_v2, CUstream, CUstreamCaptureMode)                                                            \
  X(cuStreamEndCapture, CUstream, CUgraph *)                                                                           \
  X(cuModuleLoadData, CUmodule *, const void *)                                                                        \
  X(cuModuleGetFunction, CUfunction *, CUmodule, const char *)                                                         \
  X(cuModuleUnload, CUmodule)                                                                                          \
  X(cuLaunchKernel, CUfunction, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, CUstream,        \
    void **, void **)                                                                                                  \
  X(cuStreamSynchronize, CUstream)

#define DECLARE(name, ...) CUresult (*name)(__VA_ARGS__);
extern struct calls { CALLS(DECLARE) } cuda;
#undef DECLARE

// Prints a line on stderr, and exits with status 1.
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

void *find_call(const char *library, const char *name); // NULL if either is missing
void start_cuda(void);

// A second try gets past an injected failure.
#define MUST(call)                                                                                                     \
  do {                                                                                                                 \
    CUresult failure;                                                                                                  \
    if (cuda.call && (failure = cuda.call)) die("%s failed with error %u", #call, failure);                            \
  } while (0)

// A seeded number below `bound`.
uint64_t pick(uint64_t *seed, uint64_t bound);
void sleep_us(uint64_t us);
