// The steps of every change to a process's charges on a card. The process's lock must be held for each.
#pragma once

#include "ledger/admission.h"
#include "ledger/precedence.h"
#include "quota/process.h"

// With no limit the total stays under this, which leaves room for what is charged without admission.
#define ADMISSIBLE_BYTES (MEMORY_MAX_BYTES + MEMORY_MAX_BYTES / 2)

static inline card_limits group_limits(const struct card *card) {
  return ledger_card_limits(&card->entry.member->ledger.file->header, card->entry.device);
}

// From the ledger, so that a percentage means the same to every process and API.
static inline uint64_t card_size(const struct card *card) { return LOAD(&card->entry.device->card_bytes); }

static inline uint64_t limit_bytes(const struct card *card, memory_limit limit) {
  return memory_bytes(limit, UNLIKELY(memory_form(limit) == MEMORY_PERCENT) ? card_size(card) : 0);
}

static inline uint64_t card_limit(const struct card *card, card_limits both) {
  return limit_bytes(card, limits_memory(both));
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

// By how much `bytes` more would pass the limit; zero if they fit.
static inline uint64_t shortfall_of(const struct card *card, uint64_t bytes) {
  return max64(minus(plus(group_used(card), bytes), group_ceiling(card)),
               minus(plus(card->charged_bytes, bytes), own_limit(card)));
}

static INLINE bool entry_change(struct ledger_entry *entry, int64_t bytes, units most) {
  int64_t change = bytes / (int64_t)UNIT_BYTES;
  ASSERT(bytes % (int64_t)UNIT_BYTES == 0 && entry->charge + change >= 0);
  int64_t total =
      ledger_change(entry->member->ledger.file, entry->index, entry->member->index, entry->charge, change, most);
  if (UNLIKELY(total < 0)) return false;
  entry->charge += change;
  entry->total = total;
  return true;
}

// Changes the charge with no check of the limit: for a refund, or for memory that the driver has taken already.
static INLINE void charge_force(struct card *card, int64_t bytes) {
  if (bytes) entry_change(&card->entry, bytes, UNITS_MAX);
  card->charged_bytes += bytes;
}

// Charges if there is room. In a group that is past its limit, a charge of zero bytes fails too.
static INLINE bool charge_if_room(struct card *card, uint64_t bytes) {
  if (UNLIKELY(!bytes || bytes > MEMORY_MAX_BYTES)) return !bytes && !shortfall_of(card, 0);
  if (UNLIKELY(card->charged_bytes + bytes > card->own_limit_bytes) && card->charged_bytes + bytes > own_limit(card))
    return false;
  if (!entry_change(&card->entry, bytes, group_ceiling(card) / UNIT_BYTES)) return false;
  card->charged_bytes += bytes;
  return true;
}

// The part of the hooks' charges that NVML's figure for this process should include.
uint64_t resident_bytes_of(const struct card *card);

void widen_sample_bounds(struct card *card);
void update_tallies(struct card *card);

// Changes the bytes held of one kind. The caller changes the total charge.
static INLINE void charge_assign(struct card *card, enum kind kind, int64_t bytes) {
  if (!bytes) return;
  ASSERT(lock_is_held(&card->process->lock) && (int64_t)card->held_bytes[kind] + bytes >= 0);
  card->entry.account->kinds[kind] = (card->held_bytes[kind] += bytes) / UNIT_BYTES;
  if (bytes > 0) ledger_raise_peak(card->entry.device, minus(card->entry.total, card->reserved_bytes / UNIT_BYTES));
  if (UNLIKELY(card->samplers)) widen_sample_bounds(card);
  if (UNLIKELY(card->tally_count)) update_tallies(card);
}

// As claim_try, but also while a sample is being taken between calls.
bool claim_take(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes);

// The invariant of a card's charges, which holds between any two of the steps in quota.h.
bool charges_add_up(const struct card *card);

static inline void card_lock(const struct card *card) { lock_take(&card->process->lock); }
static inline void card_unlock(const struct card *card) { lock_drop(&card->process->lock); }
