// The native half of `vgpu-ctl bench`: one measurement, under whichever shim is preloaded.
//
//   bench CALL [KEY=VALUE]...   times a call of calls.c, for `budget-us` of CPU time (or `repeats`) in each thread:
//                               `processes` of `threads` each, beside `idle` ones; blocks of `bytes` from an
//                               `allocator` of allocators.c, beside `live` ones of `live-bytes`; launches by `call`,
//                               on a stream or the `default-stream`, with a context on each of `cards`
//   bench start|first|idle|memory   see footprint.c
//   bench hold                  takes up to `blocks` blocks, and keeps them until its input ends; managed ones
//                               must all fit in `room`, which by default is the free memory that it is shown
//   bench unseen                times how long modules of `bytes` go uncounted, for up to `budget-us`
//   bench task                  holds `bytes` for `budget-us`, or until its input ends, and prints its start and end
//   bench stand                 keeps `processes` on each of `cards` until its input ends
//
// With `limit`, in bytes, a result also says whether that limit was in force.
#include <string.h>

#include "workloads/bench/bench.h"

static const struct {
  const char *name;
  void (*run)(void);
} JOBS[] = {{"start", job_start}, {"first", job_first}, {"idle", job_idle}, {"memory", job_memory},
            {"hold", job_hold},   {"stand", job_stand}, {"task", job_task}, {"unseen", job_unseen}};

void end_with_limit_check(void) {
  size_t limit_bytes = option("limit", 0), total_bytes = 0, free_bytes;
  MUST(cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
  CUdeviceptr pointer;
  bool limited = total_bytes <= limit_bytes && cu.cuMemAlloc_v2(&pointer, limit_bytes + 2 * MiB) != 0;
  printf(",\"limited\":%d}\n", limited);
}

int main(int count, char **arguments) {
  if (count < 2) quit(2, "usage: bench JOB [KEY=VALUE]...");
  if (!strcmp(arguments[1], "nothing")) return 0;
  quit_with_parent();
  options_read(arguments + 2, "allocator blocks budget-us bytes call cards default-stream idle limit live live-bytes "
                              "per-thread processes repeats room threads");
  for (size_t i = 0; i < COUNT(JOBS); i++) {
    if (strcmp(arguments[1], JOBS[i].name)) continue;
    JOBS[i].run();
    return 0;
  }
  job_time(arguments[1]);
}
