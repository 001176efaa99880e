// Taking device memory by each of the driver's allocators, and giving it back, with seeded variations.
#pragma once

#include "calls.h"

#define MIB (UINT64_C(1) << 20)
#define PAGE (2 * MIB)

// Asked for whole pages, the first five take exactly that much.
enum allocator { LINEAR, PITCHED, MANAGED, VIRTUAL, ARRAY, EXPORTED, MIPMAP, ASYNC, POOL, GRAPH, CAPTURE, ALLOCATORS };
enum { EXACT_ALLOCATORS = (1 << EXPORTED) - 1 };
extern const char *const allocator_names[ALLOCATORS];

// One thread, and the context that it has made current.
struct holder {
  uint64_t seed;
  CUdevice device;
  CUcontext context;
  bool alone; // no other thread is calling, so its captures may be of the strictest mode
};

// Whatever is not zero is held.
struct holding {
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

enum allocator pick_allocator(uint64_t *seed, unsigned mask);
uint64_t pick_size(uint64_t *seed, uint64_t most_bytes); // from a byte up, with the edges of pages well covered

CUresult hold(struct holder *holder, struct holding *empty, enum allocator allocator, uint64_t bytes);
void let_go(struct holder *holder, struct holding *holding);
void forget_with_context(struct holding *holding, CUcontext destroyed);

// One of: synchronise, trim the default pool, change its threshold, trim graph memory.
void tidy(struct holder *holder);
void trim_all(struct holder *holder);
