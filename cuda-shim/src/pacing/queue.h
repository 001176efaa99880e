// What a pacer has queued, and when a launch must wait for it. All need the process's lock.
#pragma once

#include "pacing/pacer.h"

static inline const struct timing *queued_timing(const struct pacer *pacer, unsigned i) {
  return &pacer->timings[pacer->queue[i]];
}

struct backlog {
  unsigned timings, launches;
  uint64_t expected_ns, margin_ns, worst_ns;
  bool is_running; // some of it has been seen on the card
  bool is_late;
};

struct backlog backlog_of(const struct pacer *pacer);

// How many launches the process made on the card before the first of this queue that has not ended.
uint32_t queue_oldest(const struct pacer *pacer);

// Zero if there is room for the launch in a queue of `depth_ns` of work. Else how long to sleep.
uint64_t queue_wait(struct launch *launch, const struct backlog *backlog, uint64_t depth_ns, uint64_t work_ns,
                    uint64_t now);

// Whether a launch that is on the card has it to itself.
bool queue_runs_alone(const struct pacer *pacer, const struct timing *timing);
