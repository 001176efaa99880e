// What kernels have lately taken, and what a launch is therefore charged before it runs.
#pragma once

#include "pacing/lengths.h"

// What is known of one kernel at one order of grid size, or of one graph.
struct cost {
  uint64_t key;
  uint64_t mean_ns, spread_ns, longest_ns; // the spread is the mean distance from the mean
  uint16_t longest_at_s;                   // when it last took at least half of that; it wraps
  uint8_t excesses;                        // how many spans in a row, out of turn, were far over the mean
  uint8_t clean_samples : 7;               // of those, how many were taken in our turn
  bool has_waited : 1;                     // for the next launch on its stream
  uint8_t untimed;                         // how many more launches may go without being timed
  uint16_t samples;
  uint32_t median_ns; // of its spans
  uint32_t queued_ns; // its last short span that held no time of the host's
  struct known_length length;
};

// A kernel's first timings say little of its spread: in a group that has long ones, it may be one of them.
enum { FEW_SAMPLES = 8, FEW_BESIDE_LONG = 32 };

enum { COSTS_SIZE = 8192, COSTS_PROBES = 8, MOST_UNTIMED = 127 };

struct costs {
  uint64_t new_kernel_ns; // what a kernel that has not been seen is expected to take
  uint64_t samples;       // of all kernels
  struct cost table[COSTS_SIZE + COSTS_PROBES];
};

// The key's entry; or else a free one near its place, or the one there that it would replace.
static inline struct cost *cost_of(struct costs *costs, uint64_t key) {
  struct cost *first = &costs->table[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) * COSTS_SIZE >> 32];
  for (struct cost *cost = first; cost < first + COSTS_PROBES; cost++)
    if (LIKELY(cost->key == key) || !cost->key) return cost;
  return first;
}

struct estimate {
  bool is_known;
  bool is_suspect;     // it has been timed too seldom to rule out long runs
  bool is_predictable; // it can be charged without being timed
  bool is_steady;      // its runs have been all but equal
  uint64_t expected_ns, longest_ns;
  uint64_t margin_ns; // drawn beyond what is expected, and refunded
  uint64_t worst_ns;  // what it counts for in the queue
};

// `is_scarce`: the card's time is short, so that a long run would be taken from others or from the near future.
// `group_longest_ns` is the longest recent launch of the whole group's.
struct estimate costs_estimate(struct costs *costs, uint64_t key, bool is_scarce, uint64_t group_longest_ns);

// A timed launch of this kernel is being made: sets how many may follow untimed.
void costs_note_timed(struct costs *costs, uint64_t key);

// `work_ns` is what it was charged, and `length_ns` how long it took from start to end.
void costs_learn(struct costs *costs, uint64_t key, uint64_t work_ns, uint64_t length_ns, uint64_t now);

// For a new kernel that may have waited for a launch. If it did not, the next new ones would be taken to wait too.
static inline void costs_expect_long(struct costs *costs, uint64_t span_ns) {
  costs->new_kernel_ns = max64(costs->new_kernel_ns, span_ns);
}

// What was timed so far may have had company that did not say so.
void costs_doubt(struct costs *costs);

// For when such company has a higher priority, so that no turn may come to put the means right. Each kernel is then as
// one that has never had the card alone, and a short one starts again from its median.
void costs_distrust(struct costs *costs);

// What of its own group's work a launch ran beside.
enum beside { BESIDE_NOTHING, BESIDE_SIBLINGS, BESIDE_STREAMS };

// For a launch out of turn that was queued behind another. Gives up a mean that such spans keep contradicting.
void costs_check(struct costs *costs, uint64_t key, uint64_t length_ns);

// For a launch that ran out of turn, whose length is only a bound. Gives what to charge for it. Beside other streams,
// that is less than its length.
uint64_t costs_learn_bound(struct costs *costs, uint64_t key, uint64_t length_ns, enum beside beside, uint64_t now);

// Likewise for one whose span may begin with a wait for the card, and so shows a longer kernel only if it is long.
uint64_t costs_learn_ceiling(struct costs *costs, uint64_t key, uint64_t length_ns, enum beside beside, uint64_t now);

// Likewise for one whose kernel is not predictable.
uint64_t costs_guess(struct costs *costs, uint64_t key, uint64_t length_ns, uint64_t own_ns, uint64_t now);
