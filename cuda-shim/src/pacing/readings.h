// A process's latest reading of a card's board, and what it has learnt by comparing readings.
#pragma once

#include "pacing/board.h"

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
  uint64_t excused_ns; // and what short kernels' spans were let off, as being that work
  struct board boards[2];
};

void readings_begin(struct readings *readings);

// Reads the board, unless the last reading is newer than `age_ns` or than `costs` readings take. The process's lock
// must not be held.
void readings_refresh(struct readings *readings, struct card *card, uint64_t age_ns, unsigned costs, uint64_t now);

// These need the lock.
void readings_note_running(struct readings *readings, bool is_running, uint64_t now);

// How much of a span in our turn was really ours.
uint64_t readings_own_part(struct readings *readings, uint64_t span_ns, uint64_t expected_ns, bool has_company);
