// A run's use of one card over time, in its record. The first two minutes have a cell for each half second. After that
// the cells double in width whenever the run doubles in age, so a year takes under 100 KiB.
#pragma once

#include "ledger/layout.h"

enum { HISTORY_STEP_MS = 500, HISTORY_POINTS = 256, HISTORY_DOUBLINGS = 22 };
enum { HISTORY_CELLS = HISTORY_POINTS + HISTORY_DOUBLINGS * HISTORY_POINTS / 2 };

#define NO_LIMIT_UNITS UINT32_MAX

// The moment of highest use within a stretch of time.
struct history_cell {
  units kinds[KINDS];
  units limit; // the tightest then, of the run's and those above it
  uint16_t refusals;
  uint8_t is_written, was_past_limit; // at any moment of the stretch
};

struct history_head {
  struct uuid uuid;
  uint64_t start_ms, last_ms; // since 1970; zero while the history is unused
  uint64_t past_limit_ms;
};

struct history {
  struct history_head head;
  struct history_cell cells[HISTORY_CELLS];
};

static inline uint64_t history_cell_total(const struct history_cell *cell) {
  uint64_t total = 0;
  for (unsigned kind = 0; kind < KINDS; kind++) total += cell->kinds[kind];
  return total;
}

void history_cell_merge(struct history_cell *into, const struct history_cell *other);

// Adds what one process saw between `from_ms` and `to_ms`, at the end of which the run may have been past its limit.
void history_add(int record_fd, const struct uuid *uuid, const struct history_cell *seen, bool is_past_limit,
                 uint64_t from_ms, uint64_t to_ms);

// A history, in cells of one width.
struct history_series {
  struct history_head head;
  uint64_t step_ms;
  unsigned count;
  struct history_cell cells[HISTORY_POINTS];
};

// False if the record has no more than `number` histories.
bool history_read(int record_fd, unsigned number, struct history_series *series);
