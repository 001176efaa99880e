// How long memory that passes through no allocator, here a module's, stays outside the limit.

#include "workloads/bench/bench.h"

enum { MODULES = 3, PAUSE_NS = 1000000 };

static void load_module(size_t bytes) {
  char ptx[160];
  snprintf(ptx, sizeof ptx, ".version 6.3\n.target sm_52\n.address_size 64\n.visible .global .b8 ballast[%zu];\n",
           bytes);
  CUmodule module;
  CUdeviceptr ballast;
  MUST(cu.cuModuleLoadData(&module, ptx));
  MUST(cu.cuModuleGetGlobal_v2(&ballast, &bytes, module, "ballast")); // loading is lazy
}

static bool is_granted(size_t bytes) {
  CUdeviceptr pointer;
  if (cu.cuMemAlloc_v2(&pointer, bytes)) return false;
  MUST(cu.cuMemFree_v2(pointer));
  return true;
}

// Each module is loaded the moment that the last one counts, which is the worst time under a shim that polls.
void job_unseen(void) {
  driver_start();
  size_t bytes = option("bytes", 128 * MiB), free_bytes, total_bytes;
  uint64_t budget_ns = option("budget-us", 10000000) * 1000, longest_ns = 0;
  for (int i = 0; i < MODULES && longest_ns < budget_ns; i++) {
    MUST(cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
    size_t block_bytes = minus(free_bytes, bytes / 2);
    if (!is_granted(block_bytes)) quit(1, "a block was refused while there was room for it");
    load_module(bytes);
    uint64_t start_ns = now_ns();
    while (is_granted(block_bytes) && now_ns() - start_ns < budget_ns) sleep_ns(PAUSE_NS);
    longest_ns = max64(longest_ns, now_ns() - start_ns);
  }
  printf("{\"wallNs\":%.0f,\"counted\":%d", (double)longest_ns, longest_ns < budget_ns);
  end_with_limit_check();
}
