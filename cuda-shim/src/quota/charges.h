// The steps of every change to a process's charges on a card. The process's lock must be held for each.
//
// A charge goes to every group on the process's path, from the innermost out, and is undone if one has no room.
#pragma once

#include "ledger/admission.h"
#include "ledger/precedence.h"
#include "quota/lease.h"
#include "quota/report.h"

// With no limit the total stays under this, which leaves room for what is charged without admission.
#define ADMISSIBLE_BYTES (MEMORY_MAX_BYTES + MEMORY_MAX_BYTES / 2)

// One group

// False once the ledger has been abandoned or overwritten. Nothing then fits until process_sweep has found a new one.
static INLINE bool entry_is_current(const struct ledger_entry *entry) {
  return LOAD(&entry->file->header.identity) == entry->identity;
}

// The card's size is the ledger's, so that a percentage means the same to every process and API.
static INLINE uint64_t entry_bytes_of(const struct ledger_entry *entry, card_limits limits) {
  memory_limit limit = limits_memory(limits);
  return memory_bytes(limit, UNLIKELY(memory_form(limit) == MEMORY_PERCENT) ? LOAD(&entry->device->card_bytes) : 0);
}

static INLINE card_limits entry_in_force(const struct ledger_entry *entry) {
  return ledger_limit(&entry->file->header, entry->device, MEMORY_BITS);
}

static INLINE uint64_t entry_limit(const struct ledger_entry *entry) {
  return entry_bytes_of(entry, entry_in_force(entry));
}

static INLINE uint64_t entry_used(const struct ledger_entry *entry) { return ledger_total(entry->device) * UNIT_BYTES; }

// What the group holds, and its ledger does not show.
static INLINE uint64_t entry_unseen(const struct ledger_entry *entry) {
  return entry->unreported_bytes + entry->unmoved_bytes;
}

// The most that the ledger's total may become.
static INLINE uint64_t entry_ceiling(const struct ledger_entry *entry) {
  return minus(min64(entry_limit(entry), ADMISSIBLE_BYTES), entry_unseen(entry));
}

// Below zero in a group that is past its limit.
static INLINE int64_t entry_room(const struct ledger_entry *entry) { return entry_ceiling(entry) - entry_used(entry); }

static INLINE int64_t in_units(int64_t bytes) { return bytes >> __builtin_ctz(UNIT_BYTES); }

enum admission { IF_ROOM, REGARDLESS };

// The most units that a change may take the total to, under the limit as last seen.
static INLINE int64_t entry_most(const struct ledger_entry *entry, enum admission admission) {
  return admission == IF_ROOM ? in_units(entry->seen_limit_bytes - entry_unseen(entry)) : UNITS_MAX;
}

// Changes the process's charge, which the ledger has as `from_bytes`. False if it has not.
bool entry_change(struct ledger_entry *entry, uint64_t from_bytes, int64_t bytes, enum admission admission);

// The same, from the card's charge. Most changes follow one of the same process, under the same limit.
static INLINE bool entry_follow(const struct card *card, struct ledger_entry *entry, int64_t bytes,
                                enum admission admission) {
  struct ledger_device *device = entry->device;
  bool is_as_seen =
      LIKELY(admission == REGARDLESS || entry_in_force(entry) == entry->seen_limit) && LIKELY(entry_is_current(entry));
  return LIKELY(is_as_seen &&
                ledger_change_again(device, entry->slot, in_units(bytes), entry_most(entry, admission))) ||
         entry_change(entry, card->charged_bytes, bytes, admission);
}

static inline uint64_t entry_charged(const struct ledger_entry *entry) {
  return ledger_charge_of(entry->file, entry->index, entry->slot) * UNIT_BYTES;
}

// Whether the group may hold more than was ever noted. The units that this process has `reserved` are not held yet.
static INLINE bool entry_has_grown(const struct ledger_entry *entry, uint64_t reserved) {
  const struct ledger_device *device = entry->device;
  units highest = UNLIKELY(entry->is_reported) ? entry->report.highest_total : LOAD(&device->peak);
  return ledger_total(device) > highest + reserved;
}

// Brings a ledger up to all that the process holds on the card.
void entry_publish(struct card *card, struct ledger_entry *entry);

// All of them

static inline uint64_t card_size(const struct card *card) {
  return max64(LOAD(&card->known_bytes), LOAD(&card->entries->device->card_bytes));
}

// NULL if the process has not joined that level.
struct ledger_entry *card_entry_at(struct card *card, unsigned level);

// The group with the lowest limit, and the one with the least room. Of equals, the innermost.
const struct ledger_entry *card_tightest_entry(const struct card *card);
const struct ledger_entry *card_fullest_entry(const struct card *card);

// The outermost group with a memory limit, whose every process bears on this one; or else the innermost.
const struct ledger_entry *card_widest_entry(const struct card *card);

static inline uint64_t card_limit(const struct card *card) { return entry_limit(card_tightest_entry(card)); }
static inline bool card_is_limited(const struct card *card) { return card_limit(card) != UNLIMITED; }
static inline uint64_t group_used(const struct card *card) { return entry_used(card_widest_entry(card)); }

bool card_is_current(const struct card *card);

// By how much `bytes` more would pass a limit; zero if they fit.
uint64_t shortfall_of(const struct card *card, uint64_t bytes);

// What the process's calls in flight may yet give back, as its accounts have it.
static INLINE uint64_t pending_word(const struct card *card) {
  return (uint64_t)card->calls << 32 | min64(card->pending_bytes / UNIT_BYTES, UNITS_MAX);
}

// The part of the hooks' charges that NVML's figure for this process should include.
uint64_t resident_bytes_of(const struct card *card);

void widen_sample_bounds(struct card *card);

// Changes the charge, with no check of the limits, and the bytes held of one kind; then publishes what is pending. A
// refund thus reaches each ledger before its claim is withdrawn there.
static INLINE void charge_update(struct card *card, int64_t charged_bytes, enum kind kind, int64_t held_bytes) {
  ASSERT(lock_is_held(&card->process->lock) && (int64_t)card->held_bytes[kind] + held_bytes >= 0);
  ASSERT(card->entries < card->entries_end && charged_bytes % (int64_t)UNIT_BYTES == 0);
  card->held_bytes[kind] += held_bytes;
  units held = card->held_bytes[kind] / UNIT_BYTES;
  uint64_t pending = pending_word(card), reserved = card->reserved_bytes / UNIT_BYTES;
  struct ledger_entry *entry = card->entries, *end = card->entries_end;
  do {
    if (charged_bytes) entry_follow(card, entry, charged_bytes, REGARDLESS);
    struct ledger_account *account = entry->account;
    if (held_bytes) __atomic_store_n(&account->kinds[kind], held, __ATOMIC_RELAXED);
    if (held_bytes > 0 && UNLIKELY(entry_has_grown(entry, reserved))) report_growth(card, entry);
    STORE(&account->pending, pending);
  } while (++entry != end);
  card->charged_bytes += charged_bytes;
  if (held_bytes && UNLIKELY(card->samplers)) widen_sample_bounds(card);
}

// Changes the charge alone: for a refund, or for memory that the driver has taken already.
static INLINE void charge_force(struct card *card, int64_t bytes) {
  if (bytes) charge_update(card, bytes, 0, 0);
}

// Changes the bytes held of one kind. The caller changes the total charge.
static INLINE void charge_assign(struct card *card, enum kind kind, int64_t bytes) {
  if (bytes) charge_update(card, 0, kind, bytes);
}

void charge_undo_inside(struct card *card, struct ledger_entry *full, uint64_t bytes);

// Charges if there is room, in the limits and in the lease. What is pending reaches each ledger before the charge does.
static INLINE bool charge_if_room(struct card *card, uint64_t bytes) {
  ASSERT(bytes && bytes % UNIT_BYTES == 0);
  if (UNLIKELY(bytes > MEMORY_MAX_BYTES || !lease_covers(card, bytes))) return false;
  uint64_t pending = pending_word(card);
  struct ledger_entry *entry = card->entries_end;
  do {
    entry--;
    STORE(&entry->account->pending, pending);
    if (UNLIKELY(!entry_follow(card, entry, bytes, IF_ROOM))) return charge_undo_inside(card, entry, bytes), false;
  } while (entry != card->entries);
  card->charged_bytes += bytes;
  return true;
}

void card_set_estimated(struct card *card, bool estimated);

// As claim_try, but also while a sample is being taken between calls.
bool claim_take(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes);

// The invariant of a card's charges, which holds between any two of the steps in quota.h.
bool charges_add_up(const struct card *card);

static inline void card_lock(const struct card *card) { lock_take(&card->process->lock); }
static inline void card_unlock(const struct card *card) { lock_drop(&card->process->lock); }
