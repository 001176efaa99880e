// Service: the work that a group has had, on a scale that the groups on a card keep in step, and likewise a process's
// among its group's. The order of the turns follows from it. All of this needs the process's lock.
#pragma once

#include "pacing/turns.h"

uint64_t service_of(const struct compute_limits *limits);

// Adds work to the group's service and the process's, or takes it off again.
void service_charge(struct turns *turns, const struct compute_limits *limits, int64_t work_ns);

// For a launch that takes more or less than it was charged.
struct timing;
void service_correct(struct turns *turns, const struct compute_limits *limits, const struct timing *timing,
                     int64_t more_ns);

// Service is not saved up while a group has no use for it, and a newcomer's past does not count.
void service_keep_in_step(struct turns *turns, const struct compute_limits *limits, uint64_t now);
