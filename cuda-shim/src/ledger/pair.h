// Swapping sixteen bytes at once. C11's own would call libatomic, whose locks don't reach other processes.
#pragma once

#include "ledger/layout.h"

// Fetches the line once, for writing, where a load and then a swap would fetch it twice.
static inline void pair_will_swap(const struct pair *pair) {
#ifdef __x86_64__
  __asm__("prefetchw %0" : : "m"(*pair));
#else
  __builtin_prefetch(pair, 1);
#endif
}

// May be torn: a pair_swap from it then fails.
static inline struct pair pair_load(const struct pair *pair) {
  uint64_t high = LOAD(&pair->high);
  return (struct pair){LOAD(&pair->low), high};
}

// A full barrier. On failure `seen` gets the pair's value.
static inline bool pair_swap(struct pair *pair, struct pair *seen, struct pair next) {
#ifdef __x86_64__
  bool swapped;
  __asm__ volatile("lock cmpxchg16b %1"
                   : "=@ccz"(swapped), "+m"(*pair), "+a"(seen->low), "+d"(seen->high)
                   : "b"(next.low), "c"(next.high)
                   : "memory");
  return swapped;
#else
  // Only a store that succeeds proves that the load was whole, so a mismatch stores back what it found.
  struct pair found, stored;
  unsigned lost;
  __asm__ volatile("1: ldaxp %0, %1, %5\n"
                   "   cmp %0, %6\n"
                   "   ccmp %1, %7, #0, eq\n"
                   "   csel %2, %8, %0, eq\n"
                   "   csel %3, %9, %1, eq\n"
                   "   stlxp %w4, %2, %3, %5\n"
                   "   cbnz %w4, 1b\n"
                   "   dmb ish"
                   : "=&r"(found.low), "=&r"(found.high), "=&r"(stored.low), "=&r"(stored.high), "=&r"(lost),
                     "+Q"(*pair)
                   : "r"(seen->low), "r"(seen->high), "r"(next.low), "r"(next.high)
                   : "cc", "memory");
  bool swapped = found.low == seen->low && found.high == seen->high;
  *seen = found;
  return swapped;
#endif
}
