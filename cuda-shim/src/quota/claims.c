// Claims: the course of every call that may take or free memory. See quota.h.
#include "quota/charges.h"

// Publishes how much the call may yet give back.
static void claim_expect(struct claim *claim, uint64_t pending_bytes) {
  struct card *card = claim->card;
  card->pending_bytes += pending_bytes - claim->pending_bytes;
  claim->pending_bytes = pending_bytes;
  uint64_t word = pending_word(card);
  EACH_ENTRY (entry, card) STORE(&entry->account->pending, word);
}

static void begin(struct claim *claim, struct card *card, enum kind kind, uint64_t pending_bytes,
                  uint64_t exposed_bytes) {
  *claim = (struct claim){.card = card, .kind = kind, .exposed_bytes = min64(exposed_bytes, MEMORY_MAX_BYTES)};
  ASSERT(charges_add_up(card));
  card->calls++;
  card->exposed_bytes += claim->exposed_bytes;
  claim_expect(claim, min64(pending_bytes, MEMORY_MAX_BYTES));
  if (UNLIKELY(card->samplers)) widen_sample_bounds(card);
}

void claim_open(struct claim *claim, struct card *card, enum kind kind, uint64_t pending_bytes,
                uint64_t exposed_bytes) {
  begin(claim, card, kind, pending_bytes, exposed_bytes);
  use_before_free(card, kind);
}

void claim_close(struct claim *claim) {
  ASSERT(claim->card->exposed_bytes >= claim->exposed_bytes && claim->card->pending_bytes >= claim->pending_bytes);
  claim->card->exposed_bytes -= claim->exposed_bytes;
  claim_expect(claim, 0);
  ASSERT(charges_add_up(claim->card));
}

// The claim is published before the charge and withdrawn after any refund, so whoever finds no room also finds what is
// in flight.
bool claim_take(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes) {
  begin(claim, card, kind, bytes, worst_bytes);
  if (UNLIKELY(!charge_if_room(card, bytes))) return claim_close(claim), false;
  card->reserved_bytes += claim->reserved_bytes = bytes;
  return true;
}

bool claim_try(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes) {
  return LIKELY(!LOAD(&card->paused_until_ns)) && claim_take(claim, card, kind, bytes, worst_bytes);
}

static COLD bool charge_extra(struct card *card, uint64_t bytes) {
  return (lease_covers(card, bytes) || lease_stretch(card, bytes)) && charge_if_room(card, bytes);
}

bool claim_settle(struct claim *claim, uint64_t cost_bytes) {
  struct card *card = claim->card;
  ASSERT(cost_bytes % UNIT_BYTES == 0 && card->reserved_bytes >= claim->reserved_bytes);
  int64_t extra = cost_bytes - claim->reserved_bytes;
  bool fits = extra <= 0 || charge_extra(card, extra);
  if (UNLIKELY(!fits)) claim_expect(claim, cost_bytes);
  if (extra < 0 || UNLIKELY(!fits)) charge_force(card, extra);
  // What a trial took may have been charged by another thread, so a trial is kept only if the group is within its
  // limit.
  if (UNLIKELY(claim->reserved_bytes < claim->exposed_bytes) && fits) fits = !shortfall_of(card, 0);
  card->reserved_bytes -= claim->reserved_bytes;
  // Memory that is about to be undone must not raise the peak, so it counts as reserved meanwhile.
  if (UNLIKELY(!fits)) card->reserved_bytes += cost_bytes;
  charge_assign(card, claim->kind, cost_bytes);
  if (UNLIKELY(!fits)) return card->reserved_bytes -= cost_bytes, false;
  claim_close(claim);
  if (cost_bytes) use_after_allocation(card, claim->kind);
  return true;
}

void claim_cancel(struct claim *claim) {
  charge_force(claim->card, -claim->reserved_bytes);
  claim->card->reserved_bytes -= claim->reserved_bytes;
  claim_close(claim);
}

bool claim_is_alone(const struct claim *claim) { return claim->card->exposed_bytes == claim->exposed_bytes; }

bool quota_try_reserve(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes) {
  card_lock(card);
  bytes = whole_units(bytes);
  bool fits = !shortfall_of(card, bytes) && lease_extend(card, bytes, bytes, NO_WAIT) &&
              claim_take(claim, card, kind, bytes, bytes);
  card_unlock(card);
  return fits;
}

bool quota_reserve(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes) {
  card_lock(card);
  bool fits = claim_try(claim, card, kind, whole_units(bytes), whole_units(bytes));
  card_unlock(card);
  if (LIKELY(fits) || quota_make_room(claim, card, kind, whole_units(bytes), whole_units(bytes))) return true;
  quota_refuse(card, kind, bytes, 0);
  return false;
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

void quota_begin_free_all(struct claim *claim, struct card *card) {
  card_lock(card);
  claim_open(claim, card, KIND_OVERHEAD, card->charged_bytes, resident_bytes_of(card));
  lease_settle(card, false);
  card_unlock(card);
}
