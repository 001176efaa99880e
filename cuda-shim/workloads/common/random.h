// Seeded random numbers. A seed in a report must give the same run again, so neither generator may change.
#pragma once

#include <stdint.h>
#include <stdlib.h>

// For churn and walk: a number below `bound`.
static inline uint64_t random_below(uint64_t *seed, uint64_t bound) {
  uint64_t mixed = *seed += 0x9e3779b97f4a7c15;
  for (int round = 0; round < 2; round++) mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
  return (mixed ^ mixed >> 32) % bound;
}

// For optix and rtx: the state of nrand48 and erand48, as srand48 would set it.
static inline void seed_rand48(unsigned short state[3], uint32_t seed) {
  state[0] = 0x330e;
  state[1] = seed;
  state[2] = seed >> 16;
}
