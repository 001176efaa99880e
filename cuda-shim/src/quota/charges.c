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

struct ledger_entry *card_entry_at(struct card *card, unsigned level) {
  EACH_ENTRY (entry, card)
    if (entry->level == level) return entry;
  return NULL;
}

const struct ledger_entry *card_tightest_entry(const struct card *card) {
  const struct ledger_entry *tightest = card->entries;
  for (const struct ledger_entry *entry = tightest + 1; entry < card->entries_end; entry++)
    if (entry_limit(entry) <= entry_limit(tightest)) tightest = entry;
  return tightest;
}

const struct ledger_entry *card_fullest_entry(const struct card *card) {
  const struct ledger_entry *fullest = card->entries;
  for (const struct ledger_entry *entry = fullest + 1; entry < card->entries_end; entry++)
    if (entry_room(entry) <= entry_room(fullest)) fullest = entry;
  return fullest;
}

const struct ledger_entry *card_widest_entry(const struct card *card) {
  const struct ledger_entry *entry = card->entries;
  while (entry < card->entries_end - 1 && entry_limit(entry) == UNLIMITED) entry++;
  return entry;
}

bool card_is_current(const struct card *card) {
  EACH_ENTRY (entry, card)
    if (UNLIKELY(!entry_is_current(entry))) return false;
  return true;
}

uint64_t shortfall_of(const struct card *card, uint64_t bytes) {
  uint64_t shortfall = 0;
  EACH_ENTRY (entry, card) shortfall = max64(shortfall, minus(plus(entry_used(entry), bytes), entry_ceiling(entry)));
  return LIKELY(card_is_current(card)) ? shortfall : max64(shortfall, UNIT_BYTES);
}

NOT_INLINE bool entry_change(struct ledger_entry *entry, uint64_t from_bytes, int64_t bytes, enum admission admission) {
  ASSERT(bytes % (int64_t)UNIT_BYTES == 0 && (int64_t)from_bytes + bytes >= 0);
  if (admission == IF_ROOM) {
    entry->seen_limit = entry_in_force(entry);
    entry->seen_limit_bytes = min64(entry_bytes_of(entry, entry->seen_limit), ADMISSIBLE_BYTES);
  }
  return entry_is_current(entry) && ledger_change(entry->file, entry->index, entry->slot, from_bytes / UNIT_BYTES,
                                                  in_units(bytes), entry_most(entry, admission));
}

COLD void charge_undo_inside(struct card *card, struct ledger_entry *full, uint64_t bytes) {
  while (++full < card->entries_end) entry_change(full, card->charged_bytes + bytes, -bytes, REGARDLESS);
}

static void publish_estimated(const struct card *card, const struct ledger_entry *entry) {
  uint16_t *bits = &entry->member->slot->estimated;
  STORE(bits, card->is_estimated ? *bits | 1u << entry->index : *bits & ~(1u << entry->index));
}

void card_set_estimated(struct card *card, bool estimated) {
  card->is_estimated = estimated;
  EACH_ENTRY (entry, card) publish_estimated(card, entry);
}

void entry_publish(struct card *card, struct ledger_entry *entry) {
  STORE(&entry->account->pending, pending_word(card));
  uint64_t from_bytes = entry_charged(entry);
  entry_change(entry, from_bytes, card->charged_bytes - from_bytes, REGARDLESS);
  for (unsigned kind = 0; kind < KINDS; kind++)
    STORE(&entry->account->kinds[kind], card->held_bytes[kind] / UNIT_BYTES);
  publish_estimated(card, entry);
  report_growth(card, entry);
}

bool charges_add_up(const struct card *card) {
  EACH_ENTRY (entry, card)
    if (card->charged_bytes != entry_charged(entry) && entry_is_current(entry)) return false;
  return lock_is_held(&card->process->lock) && card->charged_bytes == held(card) + card->reserved_bytes &&
         card->making_bytes <= card->reserved_bytes;
}

uint64_t charge_of_kind(const struct card *card, enum kind kind) { return card->held_bytes[kind]; }

bool charge_is_past_limit(const struct card *card) { return shortfall_of(card, 0); }

void charge_correct(struct card *card, enum kind kind, int64_t bytes) {
  if (bytes) charge_update(card, bytes, kind, bytes);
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
  EACH_ENTRY (entry, card) ADD(&entry->device->counters[counter], 1);
  card_unlock(card);
}
