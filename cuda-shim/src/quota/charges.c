#include "quota/charges.h"

static uint64_t held(const struct card *card) {
  uint64_t bytes = 0;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += card->held_bytes[kind];
  return bytes;
}

uint64_t resident_bytes_of(const struct card *card) {
  return minus(held(card), card->held_bytes[KIND_MANAGED] + card->held_bytes[KIND_OVERHEAD] + card->unlisted_bytes);
}

void widen_sample_bounds(struct card *card) {
  uint64_t resident = resident_bytes_of(card);
  card->low_bytes = min64(card->low_bytes, minus(resident, card->exposed_bytes));
  card->high_bytes = max64(card->high_bytes, resident + card->exposed_bytes + card->making_bytes);
}

void update_tallies(struct card *card) {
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

void charge_as_unverified(struct card *card, enum kind kind, uint64_t bytes) {
  if (!bytes) return;
  charge_assign(card, kind, -bytes);
  charge_assign(card, KIND_OVERHEAD, bytes);
  card->unverified_bytes += bytes;
  card->stale_before = card->samples;
}

bool quota_try_reserve(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes) {
  card_lock(card);
  bool fits = claim_take(claim, card, kind, whole_units(bytes), whole_units(bytes));
  card_unlock(card);
  return fits;
}

void quota_commit(struct claim *claim) {
  card_lock(claim->card);
  if (!claim_settle(claim, claim->reserved_bytes)) claim_close(claim);
  card_unlock(claim->card);
}

void quota_cancel(struct claim *claim) {
  card_lock(claim->card);
  claim_cancel(claim);
  card_unlock(claim->card);
}

void quota_begin_free(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes) {
  card_lock(card);
  claim_open(claim, card, kind, whole_units(bytes), whole_units(bytes));
  card_unlock(card);
}

void quota_end_free(struct claim *claim, bool may_stay) {
  card_lock(claim->card);
  if (may_stay)
    charge_as_unverified(claim->card, claim->kind, claim->pending_bytes);
  else
    charge_correct(claim->card, claim->kind, -claim->pending_bytes);
  claim_close(claim);
  card_unlock(claim->card);
}

void quota_count(struct card *card, enum counter counter) {
  card_lock(card);
  ADD(&card->entry.device->counters[counter], 1);
  for (unsigned i = 0; i < card->tally_count; i++) ADD(&card->tallies[i].device->counters[counter], 1);
  card_unlock(card);
}
