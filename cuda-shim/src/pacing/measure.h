// From the span between a launch's marks to the work that it is charged for.
#pragma once

#include "pacing/pacer.h"

#define LONG_RUN_NS (5 * MILLISECOND) // beyond what was drawn

// Gives what the launch is charged, with any surprise before it, and learns from it. The process's lock must be held.
uint64_t measure_launch(struct pacer *pacer, const struct compute_limits *limits, const struct timing *timing,
                        struct span span, uint64_t now);
