// Charging a stretch of time once, however many of the group's processes report it.
//
// Processes take turns on a card, so each one's events also time the others' work. The last half second is kept
// as cells of about 2 ms. No cell can be charged more than the parts of it in which some work was reported.
#pragma once

#include "ledger/layout.h"

enum { CELL_SHIFT = 21, PART_SHIFT = 16, GRAIN_SHIFT = 5 };

union cell {
  uint64_t word;
  struct {
    uint64_t lap : 13;     // of the ring
    uint64_t claimed : 17; // in grains of 32 ns
    uint64_t parts : 32;   // a bit for each 66 µs
  };
};

// For a stretch within one cell.
static inline uint64_t timeline_claim_cell(struct ledger_timeline *timeline, uint64_t from_ns, uint64_t to_ns) {
  uint64_t number = from_ns >> CELL_SHIFT, base = number << CELL_SHIFT,
           *word = &timeline->cells[number % COUNT(timeline->cells)];
  uint64_t first = (from_ns - base) >> PART_SHIFT, last = (to_ns - 1 - base) >> PART_SHIFT;
  for (union cell seen = {LOAD(word)};;) {
    union cell next = {.lap = number / COUNT(timeline->cells)};
    if (seen.lap == next.lap) next = seen;
    next.parts |= (UINT64_C(2) << last) - (UINT64_C(1) << first);
    uint64_t most = (uint64_t)__builtin_popcount(next.parts) << (PART_SHIFT - GRAIN_SHIFT);
    uint64_t granted = min64((to_ns - from_ns) >> GRAIN_SHIFT, minus(most, next.claimed));
    next.claimed += granted;
    if (CAS(word, &seen.word, next.word)) return granted << GRAIN_SHIFT;
  }
}

// Gives how much of the stretch was unclaimed. What is too old to tell is divided between so many `sharers`.
static inline uint64_t timeline_claim(struct ledger_timeline *timeline, uint64_t end_ns, uint64_t ns, double sharers,
                                      uint64_t now) {
  uint64_t start = minus(end_ns, ns), oldest = minus(now, (COUNT(timeline->cells) - 16) << CELL_SHIFT);
  uint64_t from = min64(max64(start, oldest), end_ns), claimed = (from - start) / sharers;
  for (uint64_t to; from < end_ns; from = to) {
    to = min64(((from >> CELL_SHIFT) + 1) << CELL_SHIFT, end_ns);
    claimed += timeline_claim_cell(timeline, from, to);
  }
  return claimed;
}
