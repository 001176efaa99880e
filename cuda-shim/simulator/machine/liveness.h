// A slot's mark, for the files that change it.
#pragma once

#include "state.h"

#include <linux/futex.h>

static inline bool mark_is_dead(uint64_t mark) { return mark & FUTEX_OWNER_DIED; }
static inline process_id process_id_of(uint64_t mark, unsigned slot) {
  return ((mark >> 32) % 0x1fffff + 1) * 2048 + slot;
}
static inline bool mark_is_of(uint64_t mark, process_id who) {
  return (mark & FUTEX_TID_MASK) && !mark_is_dead(mark) && process_id_of(mark, slot_of(who)) == who;
}

static inline void raise_to(shared64 *word, uint64_t value) {
  uint64_t seen = *word;
  while (seen < value && !atomic_compare_exchange_weak(word, &seen, value)) continue;
}
