// What the files of the simulated driver share. Unless it says otherwise, a function here needs the lock.
#pragma once

#include "objects.h"

#define GRANULE (2 * MIB) // of cuMemCreate and its mappings
#define HOST CARDS        // in place of a card
#define UNCHARGED KINDS   // in place of a kind
#define QUEUE_DEPTH 1024

// process.c
// The knobs as they stood at cuInit, for laying memory out: a block must be freed by the rules that made it.
extern struct machine_knobs layout;
extern process_id self;
int driver_version(void);                          // needs no lock
CUresult card_of(CUdevice device, unsigned *card); // needs no lock
CUresult card_at(const CUmemLocation *location, unsigned *card);
CUdevice device_of(unsigned card);
uint64_t thread_id(void);
struct usage *usage_on(unsigned card);
CUresult card_allocate(unsigned card, enum kind kind, uint64_t bytes);
void card_free(unsigned card, enum kind kind, uint64_t bytes);
void count_exported(unsigned card, int64_t change_bytes); // the part of VIRTUAL that counts in an export's account
void move_to_host(void);                                  // all that the process holds
CUresult move_from_host(void);                            // all of it, or none

// blocks.c: ranges of device addresses.
enum use { USE_SPARE, USE_PAGE, USE_LINEAR, USE_ARRAY, USE_POOL, USE_GRAPH, USE_RESERVED, USE_IPC, USE_EXTERNAL };

struct block {
  struct object object;
  uint64_t address, bytes;
  uint64_t resident_bytes; // what a page or a large block has taken from the card
  enum use use;
  unsigned count; // a page's blocks in use; a graph block's references
  struct heap *heap;
  struct block *page, *next_on_page; // a page heads its own list
  struct block *next, **link;        // in the table of addresses or, if spare, among those of its size
  void *owner;                       // what its use needs: a pool, external memory, a reservation's mappings
};

// Blocks that share pages, and the card and kind that they count under.
struct heap {
  CUcontext context;
  unsigned card;
  enum kind kind;
  bool on_touch; // a block takes nothing until it is touched
  struct block *open_page;
  uint64_t open_bytes;
  struct block **spares; // by size
  struct block *retired; // freed, where addresses are not reused
};

CUresult block_new(struct heap *heap, enum use use, uint64_t bytes, struct block **block);
void block_delete(struct block *block);
void block_touch(struct block *block, uint64_t end_address);
struct block *block_at(uint64_t address);
struct block *block_around(uint64_t address);
struct block *block_next(const struct heap *heap, struct block *previous);
void heap_close(struct heap *heap); // once it is empty

// contexts.c
struct CUstream_st {
  struct object object;
  CUcontext _Atomic context;
  unsigned flags;
  uint64_t id, thread; // of a per-thread default stream
  struct capture *_Atomic capture;
  uint64_t tail_ns; // when its work ends, on the process's clock
  struct task *backlog, *last_task;
};

struct CUctx_st {
  struct object object;
  atomic_bool active;
  bool primary, starting;
  CUcontext parent; // a green context is only another name for the primary one
  unsigned card, flags, retains, backlog_count;
  uint64_t id, bytes;
  struct heap linear, managed, arrays, mapped;
  CUstream legacy;
  uint64_t tail_ns, blocking_tail_ns, launches, *ends_ns; // of the last QUEUE_DEPTH launches
};

CUresult current_context(CUcontext *context); // needs no lock
#define IN_CONTEXT()                                                                                                   \
  CUcontext context;                                                                                                   \
  TRY(current_context(&context))

// What a context's end frees.
void linear_close(CUcontext context);
void arrays_close(CUcontext context);
void modules_close(CUcontext context);
void streams_close(CUcontext context);
void events_close(CUcontext context);

// linear.c, pools.c, sharing.c
CUresult free_block(struct block *block);
void pool_free(struct block *block);
void pools_release(void); // down to their thresholds
void pools_trim(unsigned card);
void external_release(CUexternalMemory external);
CUresult external_retain(CUexternalMemory external, uint64_t offset, uint64_t bytes);

// virtual.c
struct physical;
CUresult physical_retain(CUmemGenericAllocationHandle handle, struct physical **physical);
void physical_release(struct physical *physical);

// streams.c
CUresult stream_new(CUcontext context, unsigned flags, CUstream *stream);
CUresult stream_of(CUstream handle, CUstream *stream);
CUstream stream_if_plain(CUstream handle); // needs no lock; NULL unless it exists and no capture is under way
extern struct slab streams;
#define ON_STREAM()                                                                                                    \
  LOCK();                                                                                                              \
  CUstream stream;                                                                                                     \
  TRY(stream_of(handle, &stream))

// capture.c
struct capture {
  struct object object;
  CUstream origin;
  CUgraph graph;
  CUstreamCaptureMode mode;
  uint64_t id, thread;
  bool invalid;
};

extern atomic_uint capture_count;
CUresult capture_check_unsafe(void);                        // before a call that is unsafe during a capture
CUresult capture_check_unless(bool legal);                  // the same, but it takes the lock itself
CUresult capture_check_work(CUstream stream);               // before work is added to a stream
CUresult capture_invalidate(CUstream stream, CUresult why); // success if the stream is not being captured
struct capture *capture_by_id(uint64_t id);
void capture_abandon(CUstream stream);

// launch.c
struct kernel {
  uint64_t duration_ns, counter, add, target;
};
CUresult kernel_of(CUfunction function, void **parameters, struct kernel *kernel); // needs no lock

// queue.c
struct mark { // a point in a stream
  struct object object;
  unsigned references, card;
  bool placed;
  uint64_t served_ns, turn, time_ns; // the time is zero until it is known
};

void queue_kernel(CUstream stream, const struct kernel *kernel);
void queue_admit(CUcontext context); // waits while the launch queue is full
void queue_launched(CUstream stream);
struct mark *queue_mark(CUstream stream);
void queue_wait_for(CUstream stream, struct mark *mark);
void queue_drop(CUstream stream);
bool stream_is_done(CUstream stream, bool wait);
void context_wait(CUcontext context);
bool mark_has_passed(struct mark *mark, bool wait);
void mark_release(struct mark *mark);

// graphs.c, graph_memory.c
CUresult graph_new(CUgraph *graph);
void graph_delete(CUgraph graph);
CUresult graph_add_kernel(CUgraph graph, const CUDA_KERNEL_NODE_PARAMS *parameters, CUgraphNode *node);
CUresult graph_add_alloc(CUgraph graph, CUDA_MEM_ALLOC_NODE_PARAMS *parameters, CUgraphNode *node);
CUresult graph_add_free(CUgraph graph, CUdeviceptr address, CUgraphNode *node);
CUresult graph_block_free(struct block *block);
void graph_memory_trim(unsigned card);

// When a card is full, the driver gives back what the process's pools and graphs don't use, and tries again.
#define TRY_TRIMMING(card, call)                                                                                       \
  if (call) {                                                                                                          \
    pools_trim(card);                                                                                                  \
    graph_memory_trim(card);                                                                                           \
    TRY(call);                                                                                                         \
  }
