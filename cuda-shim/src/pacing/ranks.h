// What a group's ranks share through its ledger. For gang.c and following.c.
#pragma once

#include "pacing/compute_limits.h"

#include <stdlib.h>

#define EACH_DEVICE(number, devices)                                                                                   \
  for (uint32_t left = (devices), number; left && (number = __builtin_ctz(left), true); left &= left - 1)

enum rank_flag {
  RANK_HAS_SIBLINGS = 1, // more than one process on the card has lately been busy
  RANK_TRAILS = 2,       // see following.h
};

static inline struct ledger_rank *rank_at(const struct compute_limits *limits, unsigned device) {
  return &limits->ranks[device].rank;
}

static inline short_instant shortened(uint64_t instant_ns) { return instant_ns / MICROSECOND; }

// How much later it is than `other_ns`. That is true if they are within half an hour.
static inline int64_t later_by(const short_instant *instant, uint64_t other_ns) {
  return (int32_t)(LOAD(instant) - shortened(other_ns)) * (int64_t)MICROSECOND;
}

static inline bool is_near(const short_instant *instant, uint64_t other_ns, uint64_t within_ns) {
  return (uint64_t)llabs(later_by(instant, other_ns)) < within_ns;
}
