#include "quota/charges.h"

static uint64_t held(const struct card *card) {
  uint64_t bytes = 0;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += card->held_bytes[kind];
  return bytes;
}

uint64_t resident_bytes_of(const struct card *card) {
  return minus(held(card), card->held_bytes[KIND_MANAGED] + card->held_bytes[KIND_OVERHEAD] + card->unlisted_bytes);
}

NOT_INLINE void widen_sample_bounds(struct card *card) {
  uint64_t resident = resident_bytes_of(card);
  card->low_bytes = min64(card->low_bytes, minus(resident, card->exposed_bytes));
  card->high_bytes = max64(card->high_bytes, resident + card->exposed_bytes + card->making_bytes);
}

NOT_INLINE void update_tallies(struct card *card) {
  uint64_t bytes = held(card);
  // More than the charge less reservations is held only by a call that is about to be undone.
  bool lasting = bytes + card->reserved_bytes <= card->charged_bytes;
  for (struct ledger_entry *tally = card->tallies; tally < card->tallies + card->tally_count; tally++) {
    int64_t change = bytes - tally->charge * UNIT_BYTES;
    entry_change(tally, change, UNITS_MAX);
    if (lasting && change > 0) ledger_raise_peak(tally->device, ledger_total(tally->device));
    for (unsigned kind = 0; kind < KINDS; kind++) tally->account->kinds[kind] = card->held_bytes[kind] / UNIT_BYTES;
  }
}

bool charges_add_up(const struct card *card) {
  return lock_is_held(&card->process->lock) && card->charged_bytes == held(card) + card->reserved_bytes &&
         card->charged_bytes == card->entry.charge * UNIT_BYTES && card->making_bytes <= card->reserved_bytes;
}

uint64_t charge_of_kind(const struct card *card, enum kind kind) { return card->held_bytes[kind]; }

bool charge_is_past_limit(const struct card *card) { return shortfall_of(card, 0); }

void charge_correct(struct card *card, enum kind kind, int64_t bytes) {
  charge_force(card, bytes);
  charge_assign(card, kind, bytes);
}

void charge_as_unverified(struct card *card, enum kind kind, uint64_t bytes) {
  if (!bytes) return;
  charge_assign(card, kind, -bytes);
  charge_assign(card, KIND_OVERHEAD, bytes);
  card->unverified_bytes += bytes;
  card->stale_before = card->samples;
}

void quota_count(struct card *card, enum counter counter) {
  card_lock(card);
  ADD(&card->entry.device->counters[counter], 1);
  for (unsigned i = 0; i < card->tally_count; i++) ADD(&card->tallies[i].device->counters[counter], 1);
  card_unlock(card);
}
