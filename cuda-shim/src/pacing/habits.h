// How a process uses a card, and so whether it would lose more by waiting for its turn than it takes by passing. All of
// this needs the process's lock.
#pragma once

#include "base/clock.h"

#define PASSING_BURST_NS (50 * MILLISECOND)
#define LINGER_NS (3 * MILLISECOND)  // the longest pause through which a turn is kept
#define CLEAN_NEEDED_NS (3 * SECOND) // a job that could pass waits for a turn this often, to time its kernels

struct turns;

struct habits {
  uint64_t resumed_ns, burst_ns; // when its last pause ended, and its work since
  uint64_t usual_burst_ns;
  uint64_t long_pause_ns; // when a long pause last followed a long burst
  unsigned busy;          // rises while its bursts are longer than its pauses
  bool is_heavy;          // that work could not all have passed
  unsigned serial;        // rises while it waits for each launch before it makes the next

  // Whether a job that never pauses leaves the card idle in its turn, as one does that waits for its host, and whether
  // it then gets more done by passing.
  struct fill {
    uint64_t work_ns, dry_ns; // in its turns, since `percent` was worked out
    unsigned percent;
    uint64_t passing_ns, passed_ns; // when the present trial of passing began, and its work since
    uint64_t failed_ns;             // when one last gave less
  } fill;
};

void habits_note_pause(struct habits *habits, uint64_t pause_ns, uint64_t now);

bool habits_are_busy(const struct habits *habits);
bool habits_have_long_pauses(const struct habits *habits, uint64_t now);

// Work that has been launched, and how long the card had none of ours before it.
void habits_note_work(struct turns *turns, uint64_t work_ns, uint64_t dry_ns);

// What a timed launch came after.
enum precedent { AFTER_QUEUED, AFTER_PAUSE, AFTER_ENDED, AFTER_UNTIMED };
void habits_note_precedent(struct turns *turns, enum precedent precedent);

// Out of turn, such a job would wait a slice for each launch.
bool habits_are_serial(const struct habits *habits);

// Whether it leaves the card idle for some of its turn, or for much of it.
bool habits_leave_gaps(const struct habits *habits);
bool habits_waste_turns(const struct habits *habits);

// See struct circumstances.
bool habits_are_light(const struct habits *habits, uint64_t work_ns, uint64_t now);
bool habits_are_loose(struct turns *turns, uint64_t now);

// How long a pause it keeps its turn through, while others wait.
uint64_t habits_linger_ns(const struct habits *habits);
