// Time, in nanoseconds unless named otherwise.
#pragma once

#include "base/base.h"

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MICROSECOND UINT64_C(1000)
#define MILLISECOND UINT64_C(1000000)
#define SECOND UINT64_C(1000000000)

static inline uint64_t clock_ns(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * SECOND + now.tv_nsec;
}

static inline uint64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

// The same, as processes outside this one's time namespace read it. Call clock_find_offset first.
extern int64_t clock_offset_ns HIDDEN;
void clock_find_offset(void);
static inline uint64_t machine_now_ns(void) { return now_ns() - __atomic_load_n(&clock_offset_ns, __ATOMIC_RELAXED); }

static inline uint64_t coarse_now_ns(void) { return clock_ns(CLOCK_MONOTONIC_COARSE); }
static inline uint64_t date_ms(void) { return clock_ns(CLOCK_REALTIME) / MILLISECOND; }

// Whether an instant has been noted, and less than `memory_ns` ago.
static inline bool is_within(uint64_t instant_ns, uint64_t memory_ns, uint64_t now) {
  return instant_ns && now < instant_ns + memory_ns;
}

// May end early. Unlike nanosleep it is no cancellation point, and it keeps errno.
static inline void sleep_ns(uint64_t ns) {
  int saved = errno;
  syscall(SYS_nanosleep, &(struct timespec){ns / SECOND, ns % SECOND}, (void *)0);
  errno = saved;
}
