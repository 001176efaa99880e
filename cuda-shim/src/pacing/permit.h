// What the turns and the priorities let a launch do. All need the process's lock.
#pragma once

#include "pacing/costs.h"
#include "pacing/turns.h"

struct permit {
  uint64_t wait_ns; // zero if it may go
  bool is_passing;
  bool is_guessed; // it passes, and what it will take is not known
  bool is_early;   // it waits only for the group's own work
};

// `rest_ns` is how long the limits hold the launch.
struct permit permit_for(struct turns *turns, const struct compute_limits *limits, const struct estimate *estimate,
                         uint64_t rest_ns, uint64_t now);

// The most work that may be queued; zero if there is no bound.
uint64_t permit_queue_ns(const struct turns *turns, const struct compute_limits *limits, uint64_t now);
