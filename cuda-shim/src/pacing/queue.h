// What a pacer has queued, and when a launch must wait for it or go for its sake. All need the process's lock.
#pragma once

#include "pacing/pacer.h"

struct backlog {
  unsigned timings, launches;
  uint64_t expected_ns, margin_ns, worst_ns;
  bool is_running; // some of it has been seen on the card
  bool is_late;
};

struct backlog backlog_of(const struct pacer *pacer);

// Zero if there is room for the launch in a queue of `depth_ns` of work. Else how long to sleep.
uint64_t queue_wait(struct launch *launch, const struct backlog *backlog, uint64_t depth_ns, uint64_t work_ns,
                    uint64_t now);

// Whether a kernel that runs too long may be waiting for this launch. `overdue_ns` is when the group last had one.
// `is_eager` allows for one that has not had time to be late.
enum awaited { NOT_AWAITED, AWAITED_ON_LANE, AWAITED_ELSEWHERE };
enum awaited queue_awaits(const struct launch *launch, uint64_t overdue_ns, bool is_eager, uint64_t now);
