// A process's latest reading of a card's board, and what it has learnt by comparing readings.
#pragma once

#include "pacing/board.h"

#define PASSED_MEMORY_NS (60 * MILLISECOND)

struct readings {
  struct board *board; // as standing_of wants it; guarded by the process's lock
  struct board *spare; // for the one thread that is reading
  bool is_reading;
  uint64_t read_ns;
  uint64_t cost_ns, last_cost_ns; // of a reading: the lesser of the last two, and the last

  // The group's latest turns, in a ring. The last has no end while it lasts.
  struct run {
    uint64_t from_ns, to_ns;
  } runs[8];
  unsigned last_run;

  // Fading sums: the time in the group's turns, and the work that other groups did in them.
  uint64_t turns_ns, passed_ns;
  uint64_t waited_ns;  // how long launches waited for their starts, with none of their context's work ahead
  uint64_t excused_ns; // and what short kernels' spans were let off, as being that work

  uint64_t all_passed_ns; // their work in our turns or not, which does not fade
  uint64_t shared_ns;     // for how long, in all, one was at work
  uint64_t company_ns;    // when one was last known to be at work
  uint64_t sibling_ns;    // and when another process of our group was

  uint64_t began_ns;   // of the present run of readings
  unsigned latecomers; // processes that came so soon after that, that they may have been at work all along
  uint64_t hidden_ns;  // when the last of those came that `was_unpaced`
  struct board boards[2];
};

void readings_begin(struct readings *readings);

// Reads the board, unless the last reading is newer than `age_ns` or than `costs` readings take. The process's lock
// must not be held.
void readings_refresh(struct readings *readings, struct card *card, uint64_t age_ns, unsigned costs, uint64_t now);

// With the lock held.
void readings_note_running(struct readings *readings, bool is_running, uint64_t now);
