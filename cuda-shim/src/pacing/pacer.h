// Pacing one context's launches by the time that they take.
//
// A launch is paid for beforehand, at what its kernel has lately taken. Some are timed, by a pair of events on their
// own stream, and settled when those complete. The process's lock guards a pacer, and is never held in the driver.
#pragma once

#include "pacing/timer.h"

struct card;
struct compute_limits;

// What is known of one kernel at one order of grid size, or of one graph.
struct cost {
  uint64_t key;
  uint64_t mean_ns, spread_ns, longest_ns; // the spread is the mean distance from the mean
  uint32_t samples;
  uint32_t untimed; // how many more launches may go without being timed
};

enum timing_state { TIMING_FREE, TIMING_OPEN, TIMING_QUEUED };

struct timing {
  void *start, *end; // marks, which stay with the entry; NULL until a hook makes them
  enum timing_state state;
  bool over_budget; // it went ahead of the budget
  bool late;        // it has run for longer than it should
  uint64_t key, lane;
  uint64_t expected_ns, due_ns; // how long it should take, and how long would be too long
  uint64_t drawn_ns;            // from the budget
  uint64_t queued_ns;           // expected of it and of the untimed launches before it
  uint64_t worst_ns;
  uint64_t launched_ns, seen_running_ns;
  uint64_t released_ns; // when, after its launch, a launch elsewhere in the group was last let go
};

enum { PACER_COSTS = 8192, PACER_PROBES = 8, PACER_TIMINGS = 256, PACER_SPANS = 32 };

struct pacer {
  struct pacer *next;
  struct card *card;
  const struct timer *timer;
  void *owner;
  unsigned queued;       // timings; may be read without the lock
  int64_t credit_ns;     // drawn, and not yet spent
  uint64_t untimed_ns;   // expected of the launches since the last timed one
  uint64_t uncounted_ns; // of that, what the ledger has not been told of
  uint64_t lane;         // of the last launch
  bool dense;            // every launch is timed, since streams may overlap and the budget is low
  uint64_t switched_ns;  // when the launches last went from one stream to another
  bool switched;
  bool stalled;           // the queue has been waited on in vain, and has not moved since
  uint64_t new_kernel_ns; // what a kernel that has not been seen is expected to take
  uint64_t samples;       // of all its kernels
  uint64_t released_lane, released_ns;

  uint8_t queue[PACER_TIMINGS]; // the timings that are queued, oldest first

  // For the thread that collects timings. Events are placed on one axis, in nanoseconds from an arbitrary start, so
  // that work that overlaps is charged once.
  void *anchor;
  int64_t anchor_ns, host_offset_ns;
  struct span {
    int64_t start_ns, end_ns;
  } spans[PACER_SPANS];
  unsigned span_count;

  struct timing timings[PACER_TIMINGS];
  struct cost costs[PACER_COSTS + PACER_PROBES];
};

// One launch, on its way through.
struct launch {
  uint64_t key;  // not zero
  uint64_t lane; // tells streams apart; each thread has a per-thread stream of its own
  struct pacer *pacer;
  struct timing *timing; // if it is being timed
  uint64_t arrived_ns, blocked_ns;
  bool over_budget;
};

// The key's entry; or else a free one near its place, or the one there that it would replace.
static inline struct cost *pacer_cost(struct pacer *pacer, uint64_t key) {
  struct cost *first = &pacer->costs[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) * PACER_COSTS >> 32];
  for (struct cost *cost = first; cost < first + PACER_PROBES; cost++)
    if (LIKELY(cost->key == key) || !cost->key) return cost;
  return first;
}

static inline void pacer_note_lane(struct pacer *pacer, uint64_t lane) {
  pacer->switched |= pacer->lane != lane;
  pacer->lane = lane;
}

// The fast path: a short kernel that is known, and credit in hand. With the lock held.
static inline bool pacer_pass(struct pacer *pacer, uint64_t key, uint64_t lane) {
  struct cost *cost = pacer_cost(pacer, key);
  if (cost->key != key || !cost->untimed || pacer->dense || pacer->credit_ns < (int64_t)cost->mean_ns) return false;
  cost->untimed--;
  pacer->credit_ns -= cost->mean_ns;
  pacer->uncounted_ns += cost->mean_ns;
  pacer_note_lane(pacer, lane);
  return true;
}

// Zero if the launch may go now. Else how long to sleep before asking again. It never blocks.
uint64_t pacer_admit(struct launch *launch, uint64_t now);

// For a launch that was given a timing, once it has been made or has failed.
enum launch_end { LAUNCH_TIMED, LAUNCH_UNTIMED, LAUNCH_FAILED };
void pacer_end(struct launch *launch, enum launch_end end, uint64_t now);

// Settles the timings that are complete. For one thread of the process at a time.
void pacer_collect_timings(struct pacer *pacer, uint64_t now);

// Adds the untimed launches to the ledger's sums. With the lock held.
void pacer_count_untimed(struct pacer *pacer, const struct compute_limits *limits);

// The context has gone, and its events with it. With the lock held.
void pacer_forget(struct pacer *pacer);
