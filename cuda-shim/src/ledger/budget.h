// A token bucket of compute time, in one word: the instant by which all that has been drawn will have been earned. At a
// share of 50%, drawing 1 ms moves it on by 2 ms. Nobody holds anything, so a killed or stopped process blocks no one.
#pragma once

#include "base/clock.h"
#include "ledger/layout.h"

#include <string.h>

// How much unused time can be saved up: 2 points of a 3 s window.
#define BUCKET_CAPACITY_NS (60 * MILLISECOND)

// An empty bucket refills by this much before it is drawn on again, so that work goes in bursts and not in a trickle.
// The word's lowest bit says that it is refilling.
#define BUCKET_REST_NS (10 * MILLISECOND)

static inline int64_t time_to_earn(int64_t work_ns, unsigned percent) { return work_ns * 100 / percent; }

static inline token_bucket bucket_after(token_bucket was, unsigned percent, int64_t work_ns, uint64_t now) {
  int64_t to = max64(was, minus(now, time_to_earn(BUCKET_CAPACITY_NS, percent))) + time_to_earn(work_ns, percent);
  return to < 0 ? 0 : to & ~1;
}

// How long after `start` the bucket could be drawn on.
static inline uint64_t bucket_wait(token_bucket seen, unsigned percent, uint64_t start) {
  return minus(seen + (seen & 1 ? time_to_earn(BUCKET_REST_NS, percent) : 0), start);
}

// Draws, if what was drawn before will have been earned by `start`. Else gives how long to wait.
static inline uint64_t bucket_draw(token_bucket *word, unsigned percent, int64_t work_ns, uint64_t now,
                                   uint64_t start) {
  for (token_bucket seen = LOAD(word);;) {
    bool empty = bucket_wait(seen, percent, start);
    if (empty && seen & 1) return bucket_wait(seen, percent, start);
    if (CAS(word, &seen, empty ? seen | 1 : bucket_after(seen, percent, work_ns, now))) {
      if (!empty) return 0;
      seen |= 1;
    }
  }
}

// For work that took more, or less, than was drawn for it.
static inline void bucket_correct(token_bucket *word, unsigned percent, int64_t work_ns, uint64_t now) {
  for (token_bucket seen = LOAD(word); !CAS(word, &seen, bucket_after(seen, percent, work_ns, now) | (seen & 1));)
    continue;
}

// Debts and savings are work, so a new percentage changes how long they take to earn.
static inline void budget_set_percent(struct ledger_budget *budget, unsigned percent, uint64_t now) {
  uint32_t was = LOAD(&budget->percent);
  if (was == percent || !CAS(&budget->percent, &was, percent) || !was || was > 100) return;
  for (token_bucket seen = LOAD(&budget->bucket);;) {
    int64_t owed_ns = (int64_t)(bucket_after(seen, was, 0, now) - now) / 100 * was;
    int64_t to = now + time_to_earn(owed_ns, percent);
    if (CAS(&budget->bucket, &seen, to < 0 ? 0 : to & ~1)) return;
  }
}

static inline uint64_t budget_longest(const struct ledger_budget *budget, uint64_t now) {
  return minus(now, LOAD(&budget->longest_at_ns)) < 5 * SECOND ? LOAD(&budget->longest_ns) : 0;
}

static inline void budget_note_length(struct ledger_budget *budget, uint64_t length_ns, uint64_t now) {
  uint64_t longest_ns = budget_longest(budget, now);
  if (length_ns < longest_ns / 2) return;
  STORE(&budget->longest_ns, max64(length_ns, longest_ns - longest_ns / 16));
  STORE(&budget->longest_at_ns, now);
}

// When a group wakes. A debt stands, so that a row of short processes can't escape it; but a ledger on disk outlives
// a reboot, and with it the clock that its instants were read from.
static inline void budget_restart(struct ledger_header *header, struct ledger_device *device, uint64_t now) {
  struct ledger_budget *budget = &device->budget;
  uint32_t booted_s = date_ms() / 1000 - now / SECOND;
  bool has_rebooted = booted_s - LOAD(&budget->booted_s) + 10 > 20;
  if (has_rebooted && LOAD(&budget->bucket) > now + 60 * SECOND) STORE(&budget->bucket, 0);
  STORE(&budget->booted_s, booted_s);
  STORE(&budget->alone_until_ns, 0);
  STORE(&budget->released_scale, 0);
  STORE(&budget->longest_ns, 0);
  STORE(&header->overdue_ns, 0);
  STORE(&header->released_ns, 0);
  STORE(&header->outranked_ns, 0);
  memset(&device->rank, 0, sizeof device->rank);
  memset(&budget->check, 0, sizeof budget->check);
}
