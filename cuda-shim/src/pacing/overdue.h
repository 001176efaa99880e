// Kernels that run for too long, and so may be waiting for a launch that we hold: on their own stream, on another, or
// in another process of the group. Such a kernel is *late*, and *calls* for launches. All need the process's lock.
#pragma once

#include "pacing/pacer.h"

// How long a launch may run before it is late.
uint64_t overdue_after_ns(const struct pacer *pacer, const struct compute_limits *limits,
                          const struct estimate *estimate, uint64_t now);

// How much of the card a steady one may have before that, if it could be waiting for another card; or else UINT64_MAX.
uint64_t overdue_steady_ns(const struct pacer *pacer, const struct compute_limits *limits,
                           const struct estimate *estimate, uint64_t now);

// For the first unfinished launch on a stream, each time that it is seen on the card.
void overdue_review(struct pacer *pacer, const struct compute_limits *limits, struct timing *timing, uint64_t now);

// Whether a late kernel may be waiting for this launch. `is_eager` allows for one that has not had time to be late.
enum awaited { NOT_AWAITED, AWAITED_ON_LANE, AWAITED_ELSEWHERE };
enum awaited overdue_awaits(const struct launch *launch, const struct compute_limits *limits, bool is_eager,
                            uint64_t now);
