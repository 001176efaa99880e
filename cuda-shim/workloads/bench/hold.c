// Takes all the memory that it is given through one allocator, and holds it for a judge outside the shim to read.
#include <string.h>

#include "workloads/bench/bench.h"

void wait_for_end_of_input(void) {
  fflush(stdout);
  while (getchar() != EOF) continue;
}

void job_hold(void) {
  driver_start();
  CUstream stream = driver_stream();
  const struct allocator *allocator = allocator_option();
  size_t bytes = option("bytes", 32 * MiB);

  int status = 0; // a shim may give -1
  for (uint64_t left = option("blocks", 1); left && !status; left--) {
    struct block block = {.bytes = bytes};
    status = allocator->allocate(&block, stream);
    // Managed memory reaches the card when the card first touches it.
    if (!status && !strcmp(allocator->name, "managed")) MUST(cu.cuMemsetD8_v2(block.pointer, 1, bytes));
  }
  MUST(cu.cuCtxSynchronize());
  printf("{\"stoppedBy\":%d}\n", status);
  wait_for_end_of_input();
}
