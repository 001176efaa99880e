// A lock between threads, for a few instructions at a time. Zero is unlocked, so a wiped page resets it.
#pragma once

#include "base/sanitizers.h"

struct lock {
  uint32_t held;
  uint32_t collided_ns, collisions; // when a thread last had to wait, and how many did so in quick succession
};

void lock_wait(struct lock *lock);

static inline void lock_take(struct lock *lock) {
  if (UNLIKELY(__atomic_exchange_n(&lock->held, 1, __ATOMIC_ACQUIRE))) lock_wait(lock);
  race_checker_order();
}

// By any thread.
static inline bool lock_is_held(const struct lock *lock) { return LOAD(&lock->held); }

static inline void lock_drop(struct lock *lock) {
  ASSERT(lock_is_held(lock));
  race_checker_order();
  STORE(&lock->held, 0);
}
