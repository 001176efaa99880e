// What happens when a claim does not fit at once.
#include "base/clock.h"
#include "ledger/liveness.h"
#include "quota/charges.h"
#include "quota/holders.h"
#include "quota/overhead.h"

#include <stdlib.h>

#define LONGEST_WAIT (100 * MILLISECOND)
#define RECENT (100 * MILLISECOND) // a group at its limit may be refused in a loop

struct pending_claim {
  struct claim *claim;
  struct card *card;
  enum kind kind;
  uint64_t bytes, worst_bytes;
  uint64_t lease_deadline_ns;
  // As of the last try:
  struct ledger_entry entry; // of the group with the least room
  uint64_t shortfall_bytes, overhead_bytes;
  bool lacks_lease;
  bool never_fits; // it would not fit in an empty group
};

static bool try_claim(struct pending_claim *pending) {
  struct card *card = pending->card;
  card_lock(card);
  if (UNLIKELY(!card_is_current(card))) card_unlock(card), process_sweep(card->process, SWEEP_ALL), card_lock(card);
  // A try that fails would still show as a call in flight, and keep others waiting.
  bool is_admissible = pending->bytes <= MEMORY_MAX_BYTES && !shortfall_of(card, pending->bytes);
  pending->lacks_lease = card->lease.was_refused =
      card->is_barred ||
      (is_admissible && !lease_extend(card, pending->bytes, pending->worst_bytes, &pending->lease_deadline_ns));
  bool fits = is_admissible && !pending->lacks_lease &&
              claim_take(pending->claim, card, pending->kind, pending->bytes, pending->worst_bytes);
  // With no limit, a size beyond what the ledger can count is the driver's to refuse.
  if (!is_admissible && !card->is_barred && !card_is_limited(card))
    fits = claim_take(pending->claim, card, pending->kind, 0, pending->worst_bytes);
  pending->entry = *card_fullest_entry(card);
  pending->shortfall_bytes = shortfall_of(card, pending->bytes);
  pending->overhead_bytes = card->held_bytes[KIND_OVERHEAD] + pending->entry.unreported_bytes;
  pending->never_fits = card->is_barred || pending->bytes > min64(card_limit(card), MEMORY_MAX_BYTES);
  card_unlock(card);
  return fits;
}

uint64_t claim_quiet_mark(const struct claim *claim) {
  const struct card *card = claim->card;
  if (!claim_is_alone(claim)) return 0;
  // Exported memory goes when its descriptor is closed, which no hook sees. That is allowed for only where a sample
  // will put the resulting guess right.
  if (claim->kind != KIND_OVERHEAD && !charge_overhead_is_estimated(card) && LOAD(&card->process->exports)) return 0;
  return holders_in_flight(card_widest_entry(card)) > claim->pending_bytes ? 0
                                                                           : card->calls + holders_changes(card) + 1;
}

static bool worth_waiting(const struct pending_claim *pending) {
  return !pending->lacks_lease && holders_in_flight(&pending->entry) >= pending->shortfall_bytes;
}

static bool await_calls(struct pending_claim *pending) {
  uint32_t *calls = NULL;
  struct ledger_entry watched = pending->entry;
  uint64_t start = now_ns(), waited = 0;
  bool fits = false;
  // A call can end between a try and the check of what is in flight, so give up only after two checks find nothing.
  for (int idle = 0; idle < 2 && waited < LONGEST_WAIT && !fits; fits = try_claim(pending)) {
    idle = worth_waiting(pending) ? 0 : idle + 1;
    if (idle) continue;
    if (!calls)
      watched = pending->entry, holders_watch_calls(&watched, calls = calloc(LEDGER_SLOTS, sizeof *calls), false);
    sleep_ns(min64(waited / 4 + 10 * MICROSECOND, 2 * MILLISECOND));
    waited = now_ns() - start;
  }
  if (!fits && waited >= LONGEST_WAIT) {
    holders_watch_calls(&watched, calls, true);
    process_sweep(pending->card->process, SWEEP_ALL); // one of them may have been killed meanwhile
    fits = try_claim(pending);
  }
  free(calls);
  return fits;
}

static bool all_seem_alive(const struct ledger_file *file) {
  for (const struct ledger_slot *slot = file->slots; slot < file->slots + ledger_slots_used(&file->header); slot++)
    if (LOAD(&slot->ticket) && !slot_seems_alive(slot)) return false;
  return true;
}

// A thread can be off its core for any time after a sweep. So a failed try stands only if no process was dead then,
// whoever has dropped it since.
static bool try_without_dead(struct pending_claim *pending) {
  for (int tries = 0; tries < 3; tries++) {
    const struct ledger_file *file = pending->entry.file;
    uint32_t drops = LOAD(&file->header.export_changes); // which each drop changes
    if (try_claim(pending)) return true;
    if (!all_seem_alive(file)) process_sweep(pending->card->process, SWEEP_ALL);
    if (drops == LOAD(&file->header.export_changes)) break;
  }
  return false;
}

// Tries the cheapest steps first. Trimming comes late, since it slows the application's next allocations.
static bool make_room(struct pending_claim *pending) {
  struct card *card = pending->card;
  while (LOAD(&card->paused_until_ns) && now_ns() < LOAD(&card->paused_until_ns)) sleep_ns(50 * MICROSECOND);
  if (try_claim(pending)) return true;
  if (pending->never_fits) return false;
  process_sweep(card->process, SWEEP_ALL);
  overhead_refresh(card, TRIM_NOTHING);
  if (try_claim(pending)) return true;
  overhead_refresh(card, TRIM_ALL);
  if (try_claim(pending)) return true;
  if (pending->overhead_bytes + holders_in_flight(&pending->entry) >= pending->shortfall_bytes)
    overhead_reconcile_if_moved(card, RECENT);
  return try_claim(pending) || (!pending->lacks_lease && (await_calls(pending) || try_without_dead(pending)));
}

COLD bool quota_make_room(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes,
                          uint64_t worst_bytes) {
  int saved = errno;
  bool made = make_room(
      &(struct pending_claim){.claim = claim, .card = card, .kind = kind, .bytes = bytes, .worst_bytes = worst_bytes});
  errno = saved;
  return made;
}
