// What a workload tells its caller: one JSON object a line on stdout, and an error on stderr.
#pragma once

#include "base/base.h"

#include <inttypes.h>
#include <stdio.h>

// Prints one line to stderr and exits with the status.
__attribute__((noreturn)) void quit(int status, const char *format, ...) PRINTF(2, 3);
void quit_with_parent(void); // by SIGKILL, so even if it is stopped

// In quotes, and escaped.
void print_string(const char *text);

// A repro's events. Its verdict is also its exit status.
enum verdict { VERDICT_PASS = 0, VERDICT_FAIL = 1, VERDICT_UNAVAILABLE = 77 };
void print_progress(unsigned done, unsigned total);

// Leaves the object open, for the repro's own counts.
void begin_result(enum verdict verdict, const char *reason, uint64_t peak_bytes, unsigned refusals);

static inline unsigned long long in_mib(uint64_t bytes) { return bytes / MiB; }
