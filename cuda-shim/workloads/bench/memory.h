// Every way to get device memory, behind one pair of calls.
#pragma once

#include "workloads/bench/driver.h"

struct block {
  address pointer;
  void *handle;
  size_t bytes;
};

struct allocator {
  const char *name;
  void (*prepare)(void); // or NULL
  // Each returns the driver's result.
  int (*take)(struct block *block, void *stream);
  int (*give)(struct block *block, void *stream);
};

// The `allocator` option, prepared for use. Needs a context.
const struct allocator *allocator_option(void);
