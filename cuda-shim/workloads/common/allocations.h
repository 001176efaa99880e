// Allocating by each of the driver's allocators, and freeing, with seeded variations.
#pragma once

#include "workloads/common/driver.h"
#include "workloads/common/random.h"

#define PAGE (2 * MiB)

// Ends the process if the call fails twice. The second try gets past an injected failure.
#define RETRY(call)                                                                                                    \
  do {                                                                                                                 \
    CUresult failure;                                                                                                  \
    if (cu.call && (failure = cu.call)) quit(1, "%s failed with error %u", #call, failure);                            \
  } while (0)

// Asked for whole pages, the first five take exactly that much.
enum allocator { LINEAR, PITCHED, MANAGED, VIRTUAL, ARRAY, EXPORTED, MIPMAP, ASYNC, POOL, GRAPH, CAPTURE, ALLOCATORS };
enum { EXACT_ALLOCATORS = (1 << EXPORTED) - 1 };
extern const char *const allocator_names[ALLOCATORS];

// One thread, and the context that it has made current.
struct caller {
  uint64_t seed;
  CUdevice device;
  CUcontext context;
  bool is_alone; // no other thread is calling, so its captures may be of the strictest mode
};

// Whatever is not zero is held.
struct allocation {
  uint64_t bytes;
  enum allocator allocator;
  CUcontext context;
  CUdeviceptr pointer, reserved;
  bool mapped, exported;
  int fd;
  CUmemGenericAllocationHandle handles[2];
  CUarray array;
  CUmipmappedArray mipmap;
  CUmemoryPool pool;
};

// Loads CUDA as a program that was linked with it would, and initialises it.
void allocations_start(void);

enum allocator random_allocator(uint64_t *seed, unsigned mask);
uint64_t random_size(uint64_t *seed, uint64_t most_bytes); // from a byte up, with the edges of pages well covered

CUresult allocation_make(struct caller *caller, struct allocation *empty, enum allocator allocator, uint64_t bytes);
void allocation_free(struct caller *caller, struct allocation *allocation);
void allocation_forget_with(struct allocation *allocation, CUcontext destroyed); // if it went with that context

// One of: synchronise, trim the default pool, change its threshold, trim graph memory.
void trim_at_random(struct caller *caller);
void trim_all(struct caller *caller);
