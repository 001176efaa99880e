#include "ledger/history.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "ledger/record.h"

enum { HALF = HISTORY_POINTS / 2 };

// How many times the cells have doubled in width by this step.
static unsigned doublings_at(uint64_t step) {
  return step < HISTORY_POINTS ? 0 : 64 - __builtin_clzll(step / HISTORY_POINTS);
}

static uint64_t step_at(const struct history_head *head, uint64_t time_ms) {
  return min64(minus(time_ms, head->start_ms) / HISTORY_STEP_MS, ((uint64_t)HISTORY_POINTS << HISTORY_DOUBLINGS) - 1);
}

static unsigned cell_at(uint64_t step) { return doublings_at(step) * HALF + (step >> doublings_at(step)); }

static uint64_t first_step_of(unsigned cell) {
  return cell < HISTORY_POINTS ? cell : (uint64_t)(HALF + cell % HALF) << (cell / HALF - 1);
}

static size_t head_offset(unsigned number) {
  return offsetof(struct record, histories) + number * sizeof(struct history);
}

static size_t cell_offset(unsigned number, unsigned cell) {
  return head_offset(number) + offsetof(struct history, cells) + cell * sizeof(struct history_cell);
}

void history_cell_merge(struct history_cell *into, const struct history_cell *other) {
  if (!other->is_written) return;
  struct history_cell merged =
      !into->is_written || history_cell_total(other) >= history_cell_total(into) ? *other : *into;
  merged.refusals = min64(into->refusals + other->refusals, UINT16_MAX);
  merged.was_past_limit = into->was_past_limit || other->was_past_limit;
  *into = merged;
}

void history_add(int fd, const struct uuid *uuid, const struct history_cell *seen, bool is_past_limit, uint64_t from_ms,
                 uint64_t to_ms) {
  // The lock's holder may have been stopped. Going on without it risks one sample; giving up would lose them all.
  byte_lock_within(fd, 0, 20 * MILLISECOND);
  struct history_head head;
  unsigned number = 0;
  do record_read(fd, head_offset(number), &head, sizeof head);
  while (head.start_ms && !uuid_equal(&head.uuid, uuid) && ++number < LEDGER_DEVICES);
  if (!head.start_ms) head = (struct history_head){.uuid = *uuid, .start_ms = from_ms};

  // Ticks don't keep to the cells, so a sample goes to those that it covers most of, or else to the one at its middle.
  uint64_t margin_ms = min64(minus(to_ms, from_ms), HISTORY_STEP_MS) / 2;
  unsigned last = cell_at(step_at(&head, to_ms - margin_ms));
  unsigned first = min64(cell_at(step_at(&head, from_ms + margin_ms)), last);
  for (unsigned at = first; at <= last && number < LEDGER_DEVICES; at++) {
    struct history_cell cell, added = *seen;
    if (at < last) added.refusals = 0;
    record_read(fd, cell_offset(number, at), &cell, sizeof cell);
    history_cell_merge(&cell, &added);
    record_write(fd, cell_offset(number, at), &cell, sizeof cell);
  }
  // A process that has just begun saw nothing of the time since another's last sample, but the run went on.
  bool follows = minus(from_ms, head.last_ms) <= HISTORY_STEP_MS;
  if (is_past_limit) head.past_limit_ms += minus(to_ms, follows ? head.last_ms : from_ms);
  head.last_ms = max64(head.last_ms, to_ms);
  if (number < LEDGER_DEVICES) record_write(fd, head_offset(number), &head, sizeof head);
  byte_lock(fd, 0, F_UNLCK);
}

bool history_read(int fd, unsigned number, struct history_series *series) {
  *series = (struct history_series){0};
  if (number < LEDGER_DEVICES) record_read(fd, head_offset(number), &series->head, sizeof series->head);
  if (!series->head.start_ms) return false;
  uint64_t last_step = step_at(&series->head, series->head.last_ms);
  unsigned doublings = doublings_at(last_step);
  series->step_ms = (uint64_t)HISTORY_STEP_MS << doublings;
  series->count = (last_step >> doublings) + 1;
  struct history_cell cells[HALF];
  for (unsigned at = 0; at <= cell_at(last_step); at++) {
    if (at % HALF == 0) record_read(fd, cell_offset(number, at), cells, sizeof cells);
    history_cell_merge(&series->cells[first_step_of(at) >> doublings], &cells[at % HALF]);
  }
  return true;
}
