// Claims: the course of every call that may take or free memory. See quota.h.
#include "quota/charges.h"

// Notes how much the call may yet give back. The next change of the charge publishes it.
static void claim_expect(struct claim *claim, uint64_t pending_bytes) {
  claim->card->pending_bytes += pending_bytes - claim->pending_bytes;
  claim->pending_bytes = pending_bytes;
}

static void publish_pending(struct card *card) { charge_update(card, 0, 0, 0); }

static void begin(struct claim *claim, struct card *card, enum kind kind, uint64_t pending_bytes,
                  uint64_t exposed_bytes) {
  *claim = (struct claim){.card = card, .kind = kind, .exposed_bytes = min64(exposed_bytes, MEMORY_MAX_BYTES)};
  ASSERT(charges_add_up(card));
  card->calls++;
  card->exposed_bytes += claim->exposed_bytes;
  claim_expect(claim, min64(pending_bytes, MEMORY_MAX_BYTES));
  if (UNLIKELY(card->samplers)) widen_sample_bounds(card);
}

// Closes the claim, with the last changes that its call makes.
static INLINE void end(struct claim *claim, int64_t charged_bytes, int64_t held_bytes) {
  struct card *card = claim->card;
  ASSERT(card->exposed_bytes >= claim->exposed_bytes && card->pending_bytes >= claim->pending_bytes);
  claim_expect(claim, 0);
  charge_update(card, charged_bytes, claim->kind, held_bytes);
  card->exposed_bytes -= claim->exposed_bytes;
  ASSERT(charges_add_up(card));
}

void claim_open(struct claim *claim, struct card *card, enum kind kind, uint64_t pending_bytes,
                uint64_t exposed_bytes) {
  begin(claim, card, kind, pending_bytes, exposed_bytes);
  publish_pending(card);
  use_before_free(card, kind);
}

void claim_close(struct claim *claim) { end(claim, 0, 0); }

void claim_refund(struct claim *claim, uint64_t bytes) {
  if ((int64_t)bytes <= 0) return claim_close(claim);
  end(claim, -bytes, -bytes);
}

// The claim is published before the charge and withdrawn after any refund, so whoever finds no room also finds what is
// in flight. In a group that is past its limit, a claim of zero bytes fails too.
bool claim_take(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes) {
  begin(claim, card, kind, bytes, worst_bytes);
  if (UNLIKELY(!bytes)) publish_pending(card);
  if (UNLIKELY(bytes ? !charge_if_room(card, bytes) : shortfall_of(card, 0))) return claim_close(claim), false;
  card->reserved_bytes += claim->reserved_bytes = bytes;
  return true;
}

bool claim_try(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes) {
  return LIKELY(bytes && bytes <= MEMORY_MAX_BYTES && !LOAD(&card->paused_until_ns)) &&
         claim_take(claim, card, kind, bytes, bytes);
}

static COLD bool charge_extra(struct card *card, uint64_t bytes) {
  return (lease_covers(card, bytes) || lease_stretch(card, bytes)) && charge_if_room(card, bytes);
}

// Memory that is about to be undone must not raise the peak, so it counts as reserved meanwhile.
static COLD void hold_until_undone(struct card *card, enum kind kind, uint64_t bytes) {
  card->reserved_bytes += bytes;
  charge_assign(card, kind, bytes);
  card->reserved_bytes -= bytes;
}

bool claim_settle(struct claim *claim, uint64_t cost_bytes) {
  struct card *card = claim->card;
  ASSERT(cost_bytes % UNIT_BYTES == 0 && card->reserved_bytes >= claim->reserved_bytes);
  int64_t extra = cost_bytes - claim->reserved_bytes;
  bool fits = extra <= 0 || charge_extra(card, extra);
  if (UNLIKELY(!fits)) claim_expect(claim, cost_bytes), publish_pending(card);
  if (extra < 0 || UNLIKELY(!fits)) charge_force(card, extra);
  // What a trial took may have been charged by another thread, so a trial is kept only if the group is within its
  // limit.
  if (UNLIKELY(claim->reserved_bytes < claim->exposed_bytes) && fits) fits = !shortfall_of(card, 0);
  card->reserved_bytes -= claim->reserved_bytes;
  if (UNLIKELY(!fits)) return hold_until_undone(card, claim->kind, cost_bytes), false;
  if ((int64_t)cost_bytes <= 0) return claim_close(claim), true;
  end(claim, 0, cost_bytes);
  use_after_allocation(card, claim->kind);
  return true;
}

void claim_cancel(struct claim *claim) {
  claim->card->reserved_bytes -= claim->reserved_bytes;
  end(claim, -claim->reserved_bytes, 0);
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
  bool fits = claim_try(claim, card, kind, whole_units(bytes));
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
