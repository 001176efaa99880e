#include "base/lock.h"
#include "base/clock.h"

#include <sched.h>

// Threads that collide again and again only move the guarded data between their caches, so one of them sleeps.
static bool is_thrashing(struct lock *lock) {
  uint32_t now = now_ns(), last = __atomic_exchange_n(&lock->collided_ns, now, __ATOMIC_RELAXED);
  uint32_t run = now - last < 2 * MICROSECOND ? LOAD(&lock->collisions) + 1 : 0;
  STORE(&lock->collisions, run);
  return run >= 4;
}

COLD void lock_wait(struct lock *lock) {
  if (is_thrashing(lock)) sleep_ns(250 * MICROSECOND);
  for (unsigned tries = 0; LOAD(&lock->held) || __atomic_exchange_n(&lock->held, 1, __ATOMIC_ACQUIRE); tries++) {
    // Past the first spins the holder has lost its core. Yielding would not give it back to a lower priority.
    if (tries > 256)
      sleep_ns(50 * MICROSECOND);
    else if (tries > 192)
      sched_yield();
  }
}
