// A job for a queue: it holds memory for a while, and needs little of the card's time.
#include "workloads/bench/bench.h"

enum { KERNEL_US = 1000, PAUSE_US = 49000 };

static void print_time(const char *name) {
  printf("{\"%s\":%.3f}\n", name, (double)now_ns() / MILLISECOND);
  fflush(stdout);
}

void job_task(void) {
  print_time("startMs");
  uint64_t end_ns = now_ns() + option("budget-us", 0) * 1000;
  driver_start();
  CUdeviceptr block;
  MUST(cu.cuMemAlloc_v2(&block, option("bytes", 32 * MiB)));
  struct kernel spin = kernel_named("spin", 1, KERNEL_US * 1000);
  for (uint64_t now; (now = now_ns()) < end_ns;) {
    MUST(kernel_launch(&spin, LAUNCH_PLAIN, false, NULL));
    sleep_ns(min64(end_ns - now, PAUSE_US * 1000));
  }
  MUST(cu.cuCtxSynchronize());
  if (!option("budget-us", 0)) wait_for_end_of_input();
  print_time("endMs");
}
