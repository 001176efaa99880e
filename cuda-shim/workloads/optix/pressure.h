// Makes, sets up and destroys denoisers from many threads, with little room left under a memory limit.
#pragma once

#include "workloads/common/driver.h"

struct optix_options {
  bool replay;          // make OptiX's driver calls ourselves, in place of loading it
  uint64_t limit_bytes; // the limit that should hold; zero: whatever total the driver reports
  uint64_t seed;
  unsigned threads, rounds;
  bool prints_events; // the device, and progress
};

struct optix_result {
  enum verdict verdict;
  char reason[320];    // empty on a pass
  uint64_t peak_bytes; // the most that the workload's own allocations came to
  unsigned refusals;   // out-of-memory answers that it got
  unsigned denoisers;  // those that were set up and destroyed
};

enum { OPTIX_THREADS_MAX = 256 };

// Runs on CUDA's first device, and releases all that it took. One run at a time.
struct optix_result optix_pressure(const struct optix_options *options);
