// Two kernels, and every way to launch them.
#pragma once

#include "workloads/common/driver.h"

enum launch_call { LAUNCH_PLAIN, LAUNCH_EXTENDED, LAUNCH_COOPERATIVE, LAUNCH_GRAPH };

struct kernel {
  CUfunction function;
  unsigned blocks;
  uint64_t ns; // its parameter
};

// Loads `nothing(ns)`, or `spin(ns)`, which keeps the card busy for that long. Needs a context.
struct kernel kernel_named(const char *name, unsigned blocks, uint64_t ns);

// On a GPU, where the nanoseconds are counted for which any `spin` of this process has been running.
CUdeviceptr kernels_busy_counter(void);

// The `call` option: plain, extended, cooperative or graph.
enum launch_call launch_call_option(void);

// Instantiates what `record` puts on the stream. Returns the driver's first error.
CUresult graph_capture(CUgraphExec *executable, CUstream stream, CUresult (*record)(CUstream stream));

// Launches a kernel by any call but a graph's.
static inline CUresult kernel_launch(struct kernel *kernel, enum launch_call call, bool per_thread, CUstream stream) {
  enum { THREADS = 32 };
  void *parameters[] = {&kernel->ns};
  if (call == LAUNCH_PLAIN)
    return (per_thread ? cu.cuLaunchKernel_ptsz : cu.cuLaunchKernel)(kernel->function, kernel->blocks, 1, 1, THREADS, 1,
                                                                     1, 0, stream, parameters, NULL);
  if (call == LAUNCH_COOPERATIVE)
    return (per_thread ? cu.cuLaunchCooperativeKernel_ptsz : cu.cuLaunchCooperativeKernel)(
        kernel->function, kernel->blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters);
  CUlaunchConfig config = {kernel->blocks, 1, 1, THREADS, 1, 1, .hStream = stream};
  return (per_thread ? cu.cuLaunchKernelEx_ptsz : cu.cuLaunchKernelEx)(&config, kernel->function, parameters, NULL);
}
