// What the CUDA hooks know of this process. A forked child sees zeros. The process's lock guards it, but handles may
// be looked up without.
#pragma once

#include "base/map.h"
#include "hooks/hooks.h"
#include "quota/quota.h"

// What is made past these counts is not tracked, and is charged as overhead.
enum { CONTEXTS_MAX = 4096, POOLS_MAX = 4096 };

// Memory that the driver takes in large pieces, and keeps: a stream-ordered pool, or a device's memory for graphs.
struct pool {
  CUmemoryPool handle; // NULL for graphs, and once destroyed
  struct gpu *gpu;     // NULL while the entry is free
  enum kind kind;
  bool unanswered;         // the driver would not say what it keeps
  uint64_t reserved_bytes; // what the driver keeps, as charged
  uint64_t live_bytes;     // asked for, and not yet freed
  uint32_t version;        // changes with every allocation
  uint32_t falls;          // how often it has shrunk
  bool outlived;           // destroyed with live allocations
  bool undone;             // it keeps what a refused call took
  uint32_t readers;        // our own calls that are using the handle
};

// What has been seen of how pools grow: see pool_learn_step.
struct growth {
  uint64_t divisor_bytes, excess_bytes;
  uint64_t step_bytes; // zero while the usual one fits
};

// A device that CUDA shows.
struct gpu {
  struct card *card;
  CUdevice ordinal;
  const bool *is_unpaced;      // see pacing_unpaced_flag
  uint64_t page_bytes;         // the card's, one load nearer
  uint64_t asked_bytes[KINDS]; // live in pages that may be shared, before rounding
  uint64_t small_arrays;
  uint64_t output_bytes;    // that graphs have allocated and left
  uint64_t pitch_bytes;     // what rows are padded to
  struct growth growths[2]; // of pools, and of graphs' memory
  bool measured;            // see geometry.h
  struct lock measuring;
  struct lock retaining; // while the primary context is being made
  struct pool graphs;
};

struct context {
  CUcontext handle; // NULL while the entry is free
  struct gpu *gpu;
  uint64_t estimate_bytes;
  struct pacer *pacer; // made at the first paced launch; stays with the entry
  unsigned attached;   // by cuCtxAttach
  unsigned owner;      // the entry that its memory goes with
  bool green;          // not seen made, and taken to be a green context, whose memory is the primary one's
  bool primary;        // or not seen made
};

struct cuda {
  bool ready, refused, uncounted;
  bool has_green;                     // a green context has been made: its streams may be the first that we see of it
  struct lock *lock;                  // the quota's
  unsigned context_count, pool_count; // entries ever used
  unsigned graph_count;               // of `graphs`, for a look without the lock
  int gpu_count;
  _Alignas(64) struct map blocks; // by address, with the pages that they may share: see blocks.h
  struct map arrays;              // by handle, as blocks
  struct map handles;             // of cuMemCreate
  struct map mappings;            // by address
  struct map tiles;               // by array: what is mapped into it
  struct map graphs;              // executable graphs that allocate
  struct map outputs;             // their blocks that are still allocated: see graphs.c
  struct tile *loose_tiles;       // of arrays that have gone
  struct gpu gpus[LEDGER_DEVICES];
  struct context contexts[CONTEXTS_MAX];
  struct pool pools[POOLS_MAX];
};

extern struct cuda *cuda_region HIDDEN;
struct cuda *cuda_prepare(void);

// The first step of every hook: binds the driver. NULL if calls are to pass straight through.
static inline struct cuda *cuda_state(void) {
  struct cuda *cuda = LOAD(&cuda_region);
  return LIKELY(cuda && LOAD(&cuda->ready)) ? cuda : cuda_prepare();
}

// After cuda_state gave NULL: whether that is because a limit would be lost, so that no memory may be had.
bool cuda_is_refused(void);

static inline void cuda_lock(const struct cuda *cuda) { lock_take(cuda->lock); }
static inline void cuda_unlock(const struct cuda *cuda) { lock_drop(cuda->lock); }

static inline struct gpu *gpu_at(struct cuda *cuda, CUdevice ordinal) {
  return ordinal >= 0 && ordinal < cuda->gpu_count ? &cuda->gpus[ordinal] : NULL;
}

static inline struct gpu *gpu_located(struct cuda *cuda, CUmemLocation location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? gpu_at(cuda, location.id) : NULL;
}

static inline struct context *context_known(struct cuda *cuda, CUcontext handle) {
  for (unsigned i = 0, count = LOAD(&cuda->context_count); i < count; i++)
    if (LOAD(&cuda->contexts[i].handle) == handle) return &cuda->contexts[i];
  return NULL;
}

// For a context that we did not see made. NULL if the driver does not know it either.
struct context *context_adopt(struct cuda *cuda, CUcontext handle);

static inline struct context *context_of(struct cuda *cuda, CUcontext handle) {
  if (UNLIKELY(!handle)) return NULL;
  if (LIKELY(LOAD(&cuda->contexts->handle) == handle)) return cuda->contexts;
  return context_known(cuda, handle) ?: context_adopt(cuda, handle);
}

static INLINE struct context *context_current(struct cuda *cuda) {
  CUcontext handle;
  return ANSWERED(cuCtxGetCurrent(&handle)) ? context_of(cuda, handle) : NULL;
}

// The stream that a call means, in the form that every call understands. In a _ptsz call NULL is the thread's own.
static inline CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }

// Asks the driver, in a way that can't break a capture. NULL for a stream that is being captured.
struct context *context_behind_stream(struct cuda *cuda, CUstream stream);

static inline bool stream_is_default(CUstream stream) {
  return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

static inline struct context *context_of_stream(struct cuda *cuda, CUstream stream) {
  if (stream_is_default(stream)) return context_current(cuda);
  struct context *current = LOAD(&cuda->context_count) == 1 && !LOAD(&cuda->has_green) ? context_current(cuda) : NULL;
  return LIKELY(current == cuda->contexts) ? current : context_behind_stream(cuda, stream);
}

// Whether work put on this stream will run: it is valid, and is not being captured.
static inline bool stream_runs(CUstream stream) {
  CUstreamCaptureStatus status;
  return ANSWERED(cuStreamIsCapturing(stream, &status)) && status == CU_STREAM_CAPTURE_STATUS_NONE;
}

// Whether all its work is done. Asking also lets the driver see that its frees are complete.
bool stream_is_idle(CUstream stream);

// Waits a little for that, since a trim frees nothing before. A synchronise could wait for ever on a collective.
void stream_await_idle(CUstream stream);

// Passes on the result of a free of something that we have no record of, counting it if it was repeated or wild.
CUresult note_unknown_free(struct cuda *cuda, CUresult result);
