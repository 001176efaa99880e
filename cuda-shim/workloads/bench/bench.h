// The benchmark's jobs. Each prints one line of JSON.
#pragma once

#include "base/clock.h"
#include "workloads/common/kernels.h"
#include "workloads/common/options.h"

struct block {
  CUdeviceptr pointer;
  union {
    CUmemoryPool pool;
    CUarray array;
    CUmipmappedArray mipmap;
    CUgraphExec graph;
  };
  size_t bytes;
};

// One way to get device memory.
struct allocator {
  const char *name;
  void (*prepare)(void); // or NULL
  CUresult (*allocate)(struct block *block, CUstream stream);
  CUresult (*free)(struct block *block, CUstream stream);
};

// The `allocator` option, prepared for use. Needs a context.
const struct allocator *allocator_option(void);

// One thread's part in a timed run.
struct worker {
  CUstream stream;
  struct block block;
  uint64_t turn;
};

// Something to time.
struct call {
  const char *name;
  void (*prepare)(void); // once in each process, with a context; or NULL
  void (*repeat)(struct worker *worker, uint64_t count);
  bool queues; // it leaves work on the stream, which is waited for outside the timing
};

const struct call *call_named(const char *name);

// Nanoseconds a call.
struct timing {
  double cpu_ns, wall_ns; // the median over batches
  double p99_ns;          // of single calls on the wall clock, with one reading of the clock
};

struct timing time_batch(const struct call *call, struct worker *worker, uint64_t count);
struct timing time_call(const struct call *call, struct worker *worker, uint64_t budget_ns);

// Sorts the values, and returns the one at this fraction of them.
double quantile(double *values, size_t count, double fraction);

// Allocates `count` blocks of the size `live-bytes`, and leaves them. Fills `pointers` unless it is NULL.
void allocate_live_blocks(uint64_t count, CUdeviceptr *pointers);

// Ends the line of JSON with whether the `limit` option is really in force: shown as the total, and enforced.
void end_with_limit_check(void);

// Forks processes that hold a context and do nothing. Call it before the driver is loaded.
void add_idle_processes(uint64_t count);

void wait_for_end_of_input(void);

void job_stand(void);
void job_time(const char *call_name);
void job_start(void);
void job_first(void);
void job_idle(void);
void job_memory(void);
void job_hold(void);
void job_task(void);
void job_unseen(void);
