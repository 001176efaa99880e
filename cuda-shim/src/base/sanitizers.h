// Keeps a program's own sanitizer from failing it on the shim's account. A runtime that is linked statically exports
// none of its interface, so both of these go through the calls that it intercepts.
#pragma once

#include "base/base.h"

// If so, a leak checker may be about. It follows pointers in the heap, but not those in a mapping.
bool malloc_is_replaced(void);

// A race checker sees our calls of malloc and memcpy, but not the atomics that order them. So our locks also pass
// through a semaphore, once `race_checker_find` has found that someone intercepts those.
void race_checker_find(void);
void race_checker_pass(void);
extern bool has_race_checker HIDDEN;

static inline void race_checker_order(void) {
  if (UNLIKELY(__atomic_load_n(&has_race_checker, __ATOMIC_RELAXED))) race_checker_pass();
}
