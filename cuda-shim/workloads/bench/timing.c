// Times one call in one thread.
#include <stdlib.h>

#include "workloads/bench/bench.h"

enum { BATCHES = 21, SINGLES = 2000, FEWEST = 3 };

static int ascending(const void *a, const void *b) {
  double left = *(const double *)a, right = *(const double *)b;
  return (left > right) - (left < right);
}

double quantile(double *values, size_t count, double fraction) {
  qsort(values, count, sizeof *values, ascending);
  return values[(size_t)(fraction * (double)(count - 1) + 0.5)];
}

static void drain(const struct call *call, const struct worker *worker) {
  if (call->queues) MUST(cu.cuStreamSynchronize(worker->stream));
}

struct timing time_batch(const struct call *call, struct worker *worker, uint64_t count) {
  drain(call, worker);
  uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), wall_ns = now_ns();
  call->repeat(worker, count);
  wall_ns = now_ns() - wall_ns;
  cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
  return (struct timing){.cpu_ns = (double)cpu_ns / (double)count, .wall_ns = (double)wall_ns / (double)count};
}

// Warms the call up, and finds how many fill a batch. A call that sleeps is bounded by the wall clock.
static uint64_t batch_size(const struct call *call, struct worker *worker, uint64_t budget_ns) {
  call->repeat(worker, 1);
  for (uint64_t count = 1;; count *= 2) {
    struct timing took = time_batch(call, worker, count);
    if (took.cpu_ns * (double)count * BATCHES * 2 >= (double)budget_ns) return count;
    if (took.wall_ns * (double)count >= (double)budget_ns &&
        time_batch(call, worker, count).wall_ns * (double)count >= (double)budget_ns)
      return count;
  }
}

struct timing time_call(const struct call *call, struct worker *worker, uint64_t budget_ns) {
  uint64_t count = batch_size(call, worker, budget_ns);

  double cpu[BATCHES], wall[BATCHES];
  size_t batches = 0;
  uint64_t deadline_ns = now_ns() + 20 * budget_ns;
  while (batches < FEWEST || (batches < BATCHES && now_ns() < deadline_ns)) {
    struct timing took = time_batch(call, worker, count);
    cpu[batches] = took.cpu_ns;
    wall[batches++] = took.wall_ns;
  }

  double single[SINGLES] = {0};
  size_t singles = min64(SINGLES, count * batches);
  drain(call, worker);
  uint64_t before_ns = now_ns();
  for (size_t i = 0; i < singles; i++) {
    call->repeat(worker, 1);
    uint64_t after_ns = now_ns();
    single[i] = (double)(after_ns - before_ns);
    before_ns = after_ns;
  }
  return (struct timing){quantile(cpu, batches, 0.5), quantile(wall, batches, 0.5), quantile(single, singles, 0.99)};
}
