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
static INLINE uint64_t entry_limit(const struct ledger_entry *entry) {
  memory_limit limit = limits_memory(ledger_limit(&entry->file->header, entry->device, MEMORY_BITS));
  return memory_bytes(limit, UNLIKELY(memory_form(limit) == MEMORY_PERCENT) ? LOAD(&entry->device->card_bytes) : 0);
}

static INLINE uint64_t entry_used(const struct ledger_entry *entry) { return ledger_total(entry->device) * UNIT_BYTES; }

// The most that the ledger's total may become.
static INLINE uint64_t entry_ceiling(const struct ledger_entry *entry) {
  return minus(min64(entry_limit(entry), ADMISSIBLE_BYTES), entry->unreported_bytes + entry->unmoved_bytes);
}

// Below zero in a group that is past its limit.
static INLINE int64_t entry_room(const struct ledger_entry *entry) { return entry_ceiling(entry) - entry_used(entry); }

static INLINE bool entry_change(struct ledger_entry *entry, int64_t bytes, units most) {
  int64_t change = bytes / (int64_t)UNIT_BYTES;
  ASSERT(bytes % (int64_t)UNIT_BYTES == 0 && (entry->charge + change >= 0 || !entry_is_current(entry)));
  if (UNLIKELY(!entry_is_current(entry) ||
               ledger_change(entry->file, entry->index, entry->slot, entry->charge, change, most) < 0))
    return false;
  entry->charge += change;
  return true;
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

// Changes the charge with no check of the limits: for a refund, or for memory that the driver has taken already.
static INLINE void charge_force(struct card *card, int64_t bytes) {
  if (!bytes) return;
  EACH_ENTRY (entry, card) entry_change(entry, bytes, UNITS_MAX);
  card->charged_bytes += bytes;
}

void charge_undo_inside(struct card *card, struct ledger_entry *full, uint64_t bytes);

// Charges if there is room, in the limits and in the lease. In a group that is past its limit, a charge of zero bytes
// fails too.
static INLINE bool charge_if_room(struct card *card, uint64_t bytes) {
  if (UNLIKELY(!bytes || bytes > MEMORY_MAX_BYTES)) return !bytes && !shortfall_of(card, 0);
  if (UNLIKELY(!lease_covers(card, bytes))) return false;
  for (struct ledger_entry *entry = card->entries_end; entry-- > card->entries;)
    if (UNLIKELY(!entry_change(entry, bytes, entry_ceiling(entry) / UNIT_BYTES)))
      return charge_undo_inside(card, entry, bytes), false;
  card->charged_bytes += bytes;
  return true;
}

// The part of the hooks' charges that NVML's figure for this process should include.
uint64_t resident_bytes_of(const struct card *card);

void widen_sample_bounds(struct card *card);

// Changes the bytes held of one kind. The caller changes the total charge.
static INLINE void charge_assign(struct card *card, enum kind kind, int64_t bytes) {
  if (!bytes) return;
  ASSERT(lock_is_held(&card->process->lock) && (int64_t)card->held_bytes[kind] + bytes >= 0);
  units held = (card->held_bytes[kind] += bytes) / UNIT_BYTES;
  uint64_t reserved = card->reserved_bytes / UNIT_BYTES;
  EACH_ENTRY (entry, card) {
    __atomic_store_n(&entry->account->kinds[kind], held, __ATOMIC_RELAXED);
    if (bytes < 0) continue;
    units highest = UNLIKELY(entry->is_reported) ? entry->report.highest_total : LOAD(&entry->device->peak);
    if (UNLIKELY(ledger_total(entry->device) > highest + reserved)) report_growth(card, entry);
  }
  if (UNLIKELY(card->samplers)) widen_sample_bounds(card);
}

// What the process's calls in flight may yet give back, as its accounts have it.
static INLINE uint64_t pending_word(const struct card *card) {
  return (uint64_t)card->calls << 32 | min64(card->pending_bytes / UNIT_BYTES, UNITS_MAX);
}

void card_set_estimated(struct card *card, bool estimated);

// As claim_try, but also while a sample is being taken between calls.
bool claim_take(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes);

// The invariant of a card's charges, which holds between any two of the steps in quota.h.
bool charges_add_up(const struct card *card);

static inline void card_lock(const struct card *card) { lock_take(&card->process->lock); }
static inline void card_unlock(const struct card *card) { lock_drop(&card->process->lock); }
