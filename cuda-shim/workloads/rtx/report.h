// What the workload counts, and reports when it ends.
#pragma once

#include "workloads/common/driver.h"

extern struct counts {
  uint64_t held_bytes, peak_bytes; // in the card's memory, by the sizes asked for
  unsigned refusals, targets, structures, shared, denoisers;
} counts;

// Prints the result and exits with the verdict.
_Noreturn void finish(enum verdict verdict, const char *format, ...) PRINTF(2, 3);

void print_note(const char *text);
