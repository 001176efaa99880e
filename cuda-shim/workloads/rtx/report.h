// What the workload tells its caller: one JSON object a line, the result last.
#pragma once

#include "base/base.h"

enum verdict { VERDICT_PASS = 0, VERDICT_FAIL = 1, VERDICT_UNAVAILABLE = 77 };

extern struct tally {
  uint64_t held_bytes, peak_bytes; // in the card's memory, by the sizes asked for
  unsigned refusals, targets, structures, shared, denoisers;
} tally;

// Prints the result and exits with the verdict.
_Noreturn void finish(enum verdict verdict, const char *format, ...) PRINTF(2, 3);

void note(const char *text);
void progress(unsigned done, unsigned total);
void print_string(const char *text);

static inline unsigned long long in_mib(uint64_t bytes) { return bytes / MiB; }
