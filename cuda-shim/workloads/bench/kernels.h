// Two kernels, and every way to launch them.
#pragma once

#include "workloads/bench/driver.h"

enum launch_call { LAUNCH_PLAIN, LAUNCH_EXTENDED, LAUNCH_COOPERATIVE, LAUNCH_GRAPH };

struct kernel {
  void *function;
  unsigned blocks;
  uint64_t ns; // its parameter
};

// Loads `nothing(ns)`, and `spin(ns)`, which keeps the card busy for that long. Needs a context.
void kernels_load(void);
struct kernel kernel_named(const char *name, unsigned blocks, uint64_t ns);

// On a GPU, where the nanoseconds are counted for which any `spin` of this process has been running.
address kernels_busy_counter(void);

// The `call` option: plain, extended, cooperative or graph.
enum launch_call launch_call_option(void);

// Instantiates what `record` puts on the stream. Returns the driver's first error.
int graph_capture(void **executable, void *stream, int (*record)(void *stream));

// Launches a kernel by any call but a graph's.
static inline int kernel_launch(struct kernel *kernel, enum launch_call call, bool per_thread, void *stream) {
  enum { THREADS = 32 };
  void *parameters[] = {&kernel->ns};
  if (call == LAUNCH_PLAIN)
    return (per_thread ? cu.cuLaunchKernel_ptsz : cu.cuLaunchKernel)(kernel->function, kernel->blocks, 1, 1, THREADS, 1,
                                                                     1, 0, stream, parameters, NULL);
  if (call == LAUNCH_COOPERATIVE)
    return (per_thread ? cu.cuLaunchCooperativeKernel_ptsz : cu.cuLaunchCooperativeKernel)(
        kernel->function, kernel->blocks, 1, 1, THREADS, 1, 1, 0, stream, parameters);
  struct launch_config config = {.grid = {kernel->blocks, 1, 1}, .block = {THREADS, 1, 1}, .stream = stream};
  return (per_thread ? cu.cuLaunchKernelEx_ptsz : cu.cuLaunchKernelEx)(&config, kernel->function, parameters, NULL);
}
