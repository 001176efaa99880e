// Makes, sets up and destroys denoisers from many threads, with little room left under a memory limit.
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct optix_options {
  bool replay;          // make OptiX's driver calls ourselves, in place of loading it
  uint64_t limit_bytes; // the limit that should hold; zero: whatever total the driver reports
  uint64_t seed;
  unsigned threads, rounds;
  void (*on_device)(const unsigned char uuid[16]); // either may be NULL
  void (*on_progress)(unsigned done, unsigned total);
};

enum optix_verdict { OPTIX_PASS = 0, OPTIX_FAIL = 1, OPTIX_UNAVAILABLE = 77 };

struct optix_result {
  enum optix_verdict verdict;
  char reason[320];    // empty on a pass
  uint64_t peak_bytes; // the most that the workload's own allocations came to
  unsigned refusals;   // out-of-memory answers that it got
  unsigned denoisers;  // those that were set up and destroyed
};

enum { OPTIX_THREADS_MAX = 256 };

// Runs on CUDA's first device, and releases all that it took.
void optix_pressure(const struct optix_options *options, struct optix_result *result);
