#include "quota/report.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "ledger/record.h"
#include "quota/charges.h"
#include "quota/holders.h"

// A larger group is gone through once for each step of the coarse clock, so that an allocation's cost stays flat.
enum { FEW_SLOTS = 32 };

// A process has no robust futex until its tick has begun, and may end before that.
static bool has_ended(const struct ledger_entry *entry, unsigned index) {
  const struct ledger_slot *slot = &entry->file->slots[index];
  if (index == entry->slot || slot_seems_alive(slot)) return false;
  if (slot_has_died(slot)) return true;
  struct section section = section_begin();
  int fd = ledger_reopen(&entry->member->ledger);
  bool ended = fd >= 0 && !slot_is_live(fd, slot);
  if (fd >= 0) ledger_close(&entry->member->ledger, fd);
  section_end(section);
  return ended;
}

// What the group's live processes hold. Its total is more: it has reservations, and the dead until they are dropped.
static struct history_cell held_in(const struct card *card, const struct ledger_entry *entry) {
  uint64_t limit = card_limit(card);
  struct history_cell cell = {.limit = min64(limit / UNIT_BYTES, NO_LIMIT_UNITS), .is_written = true};
#ifndef __SANITIZE_THREAD__                // which has no fences
  __atomic_thread_fence(__ATOMIC_SEQ_CST); // of two processes that grow together, one sees both
#endif
  for (unsigned i = 0, used = ledger_slots_used(&entry->file->header); i < used; i++) {
    const struct ledger_slot *slot = &entry->file->slots[i];
    if (!LOAD(&slot->ticket) || LOAD(&slot->ready) != LOAD(&slot->ticket) || has_ended(entry, i)) continue;
    for (unsigned kind = 0; kind < KINDS; kind++) cell.kinds[kind] += LOAD(&slot->accounts[entry->index].kinds[kind]);
  }
  return cell;
}

// Memory that one process frees and another takes while they are gone through is seen twice. False if that goes on.
static bool read_held(const struct card *card, const struct ledger_entry *entry, struct history_cell *cell) {
  for (int tries = 0; tries < 3; tries++) {
    *cell = held_in(card, entry);
    if (history_cell_total(cell) <= ledger_total(entry->device)) return true;
  }
  return false;
}

static void note_moment(struct ledger_entry *entry, struct history_cell *cell) {
  // A call in flight may yet be undone, so it is no proof of use past the limit.
  cell->was_past_limit = history_cell_total(cell) > cell->limit && !holders_in_flight(entry);
  history_cell_merge(&entry->report.highest, cell);
  entry->report.highest_total = history_cell_total(&entry->report.highest);
}

COLD void report_growth(struct card *card, struct ledger_entry *entry) {
  units most = minus(ledger_total(entry->device), card->reserved_bytes / UNIT_BYTES);
  uint64_t now = ledger_slots_used(&entry->file->header) > FEW_SLOTS ? coarse_now_ns() : 0;
  if (now && now == entry->report.counted_ns) {
    entry->report.highest_total = max64(entry->report.highest_total, most);
    return ledger_raise_peak(entry->device, minus(most, entry->report.unheld));
  }
  struct history_cell cell = held_in(card, entry);
  uint64_t held = history_cell_total(&cell);
  entry->report.counted_ns = now;
  entry->report.unheld = minus(most, held);
  ledger_raise_peak(entry->device, min64(held, most));
  // More than that is held only by a call that is about to be undone.
  if (entry->is_reported && held <= most) note_moment(entry, &cell);
}

static void report_level(struct card *card, unsigned level) {
  uint64_t now_ms = date_ms();
  card_lock(card);
  struct ledger_entry *entry = card_entry_at(card, level);
  struct history_cell now;
  if (!entry || !read_held(card, entry, &now)) return card_unlock(card);
  note_moment(entry, &now);
  struct entry_report seen = entry->report;
  entry->report = (struct entry_report){.reported_ms = now_ms};
  const struct ledger *ledger = &entry->member->ledger;
  card_unlock(card);

  seen.highest.refusals = min64(seen.refusals, UINT16_MAX);
  int fd = ledger_open_record(ledger);
  if (fd < 0) return;
  uint64_t from_ms = seen.reported_ms ? seen.reported_ms : now_ms;
  history_add(fd, &card->uuid, &seen.highest, now.was_past_limit, from_ms, now_ms);
  close(fd);
}

void report_use(struct card *card) {
  struct process *process = card->process;
  if (!process->is_reported) return;
  struct section section = process_enter(process);
  for (unsigned i = 0; i < process->path->count; i++)
    if (process->path->levels[i].is_reported) report_level(card, i);
  process_leave(process, section);
}
