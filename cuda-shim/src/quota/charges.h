// The steps of every change to a card's books. The process's lock must be held for each.
#pragma once

#include "ledger/admission.h"
#include "ledger/precedence.h"
#include "quota/process.h"

// With no limit the total stays under this, which leaves room for what is charged without admission.
#define ADMISSIBLE_BYTES (MEMORY_MAX_BYTES + MEMORY_MAX_BYTES / 2)

static inline uint64_t whole_units(uint64_t bytes) { return round_up(bytes, UNIT_BYTES); }

static inline card_limits group_limits(const struct card *card) {
  return ledger_card_limits(&card->entry.member->ledger.file->header, card->entry.device);
}

// From the ledger, so that a percentage means the same to every process and API.
static inline uint64_t card_size(const struct card *card) { return LOAD(&card->entry.device->card_bytes); }

static inline uint64_t limit_bytes(const struct card *card, memory_limit limit) {
  return memory_bytes(limit, UNLIKELY(memory_form(limit) == MEMORY_PERCENT) ? card_size(card) : 0);
}

static inline uint64_t card_limit(const struct card *card, card_limits t) {
  return limit_bytes(card, limits_memory(t));
}

static inline uint64_t group_limit(const struct card *card) {
  return limit_bytes(card, ledger_memory_limit(&card->entry.member->ledger.file->header, card->entry.device));
}

// The limit on this process alone.
static inline uint64_t own_limit(const struct card *card) {
  bool replaced = limits_memory(card->own) == limits_memory(LOAD(&card->entry.device->replaced));
  return min64(card_limit(card, card->process->cap), replaced ? UNLIMITED : card_limit(card, card->own));
}

static inline bool card_is_limited(const struct card *card) {
  return min64(group_limit(card), own_limit(card)) != UNLIMITED;
}

static inline uint64_t group_used(const struct card *card) { return ledger_total(card->entry.device) * UNIT_BYTES; }

// The most that the ledger's total may become.
static inline uint64_t group_ceiling(const struct card *card) {
  return minus(min64(group_limit(card), ADMISSIBLE_BYTES), card->unreported_bytes);
}

// How much too little room there is for `bytes` more.
static inline uint64_t shortfall_of(const struct card *card, uint64_t bytes) {
  return max64(minus(plus(group_used(card), bytes), group_ceiling(card)),
               minus(plus(card->charged_bytes, bytes), own_limit(card)));
}

static inline bool entry_change(struct ledger_entry *entry, int64_t bytes, units most) {
  int64_t change = bytes / (int64_t)UNIT_BYTES;
  int64_t total =
      ledger_change(entry->member->ledger.file, entry->index, entry->member->index, entry->charge, change, most);
  if (UNLIKELY(total < 0)) return false;
  entry->charge += change;
  entry->total = total;
  return true;
}

// A refund, or a charge for what is already so.
static inline void charge_force(struct card *card, int64_t bytes) {
  if (bytes) entry_change(&card->entry, bytes, UNITS_MAX);
  card->charged_bytes += bytes;
}

// Charges if there is room. Even nothing does not fit in a group that is past its limit.
static inline bool charge_if_room(struct card *card, uint64_t bytes) {
  if (UNLIKELY(!bytes || bytes > MEMORY_MAX_BYTES)) return !bytes && !shortfall_of(card, 0);
  if (UNLIKELY(card->charged_bytes + bytes > card->own_limit_bytes) && card->charged_bytes + bytes > own_limit(card))
    return false;
  if (!entry_change(&card->entry, bytes, group_ceiling(card) / UNIT_BYTES)) return false;
  card->charged_bytes += bytes;
  return true;
}

// What NVML's figure for this process should hold of the hooks' charges.
uint64_t resident_bytes_of(const struct card *card);

void widen_sample_bounds(struct card *card);
void update_tallies(struct card *card);

// Moves what is held of a kind. The charge is the caller's to change.
static inline void charge_assign(struct card *card, enum kind kind, int64_t bytes) {
  if (!bytes) return;
  card->entry.account->kinds[kind] = (card->held_bytes[kind] += bytes) / UNIT_BYTES;
  if (bytes > 0) ledger_raise_peak(card->entry.device, minus(card->entry.total, card->reserved_bytes / UNIT_BYTES));
  if (UNLIKELY(card->samplers)) widen_sample_bounds(card);
  if (UNLIKELY(card->tally_count)) update_tallies(card);
}

// For what the driver took or gave back by itself.
static inline void charge_correct(struct card *card, enum kind kind, int64_t bytes) {
  charge_force(card, bytes);
  charge_assign(card, kind, bytes);
}

// Turns a holding into overhead: the driver may or may not keep it, and the next sample will tell.
void charge_as_unverified(struct card *card, enum kind kind, uint64_t bytes);

static inline void claim_expect(struct claim *claim, uint64_t pending_bytes) {
  struct card *card = claim->card;
  card->pending_bytes += pending_bytes - claim->pending_bytes;
  claim->pending_bytes = pending_bytes;
  STORE(&card->entry.account->pending,
        (uint64_t)card->calls << 32 | min64(card->pending_bytes / UNIT_BYTES, UNITS_MAX));
}

// Opens a claim that reserves nothing: as for a free, which may give back `pending_bytes`.
static inline void claim_open(struct claim *claim, struct card *card, enum kind kind, uint64_t pending_bytes,
                              uint64_t exposed_bytes) {
  *claim = (struct claim){.card = card, .kind = kind, .exposed_bytes = min64(exposed_bytes, MEMORY_MAX_BYTES)};
  card->calls++;
  card->exposed_bytes += claim->exposed_bytes;
  claim_expect(claim, min64(pending_bytes, MEMORY_MAX_BYTES));
  if (UNLIKELY(card->samplers)) widen_sample_bounds(card);
}

static inline void claim_close(struct claim *claim) {
  claim->card->exposed_bytes -= claim->exposed_bytes;
  claim_expect(claim, 0);
}

// Opens a claim on `bytes`, if they fit, for a call that can take up to `worst_bytes`. The claim is published before
// the charge and withdrawn after any refund, so whoever finds no room also finds what is in flight.
static inline bool claim_take(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes,
                              uint64_t worst_bytes) {
  claim_open(claim, card, kind, bytes, worst_bytes);
  if (UNLIKELY(!charge_if_room(card, bytes))) return claim_close(claim), false;
  card->reserved_bytes += claim->reserved_bytes = bytes;
  return true;
}

// The same, for a first try: it also fails while a sample is being taken between calls, which room_claim waits for.
static inline bool claim_try(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes,
                             uint64_t worst_bytes) {
  return LIKELY(!LOAD(&card->paused_until_ns)) && claim_take(claim, card, kind, bytes, worst_bytes);
}

// Turns the reservation into a holding of what the call really cost, and closes the claim. If that does not fit, it is
// charged all the same, since the card has given it up, and the claim stays open: undo the call, then close it.
static inline bool claim_settle(struct claim *claim, uint64_t cost_bytes) {
  struct card *card = claim->card;
  int64_t extra = cost_bytes - claim->reserved_bytes;
  bool fits = extra <= 0 || charge_if_room(card, extra);
  if (UNLIKELY(!fits)) claim_expect(claim, cost_bytes);
  if (extra < 0 || UNLIKELY(!fits)) charge_force(card, extra);
  // Another thread may have charged what a call made on trial took, so such a call stands only within the limit.
  if (UNLIKELY(claim->reserved_bytes < claim->exposed_bytes) && fits) fits = !shortfall_of(card, 0);
  card->reserved_bytes -= claim->reserved_bytes;
  // What is about to be undone is no peak: a reservation keeps it out of one.
  if (UNLIKELY(!fits)) card->reserved_bytes += cost_bytes;
  charge_assign(card, claim->kind, cost_bytes);
  if (UNLIKELY(!fits)) return card->reserved_bytes -= cost_bytes, false;
  claim_close(claim);
  return true;
}

// Gives the reservation back, and closes the claim.
static inline void claim_cancel(struct claim *claim) {
  charge_force(claim->card, -claim->reserved_bytes);
  claim->card->reserved_bytes -= claim->reserved_bytes;
  claim_close(claim);
}

static inline void card_lock(const struct card *card) { lock_take(&card->process->lock); }
static inline void card_unlock(const struct card *card) { lock_drop(&card->process->lock); }
