// Each card's physical memory, as accounts: one for each process and each export.
//
// A card's head holds the total, and the last account to change with its new value, so one swap changes both and a
// kill tears nothing. Whoever changes another account next first copies that value out of the head.
#include "liveness.h"

#include <unistd.h>

// Every word here is a count of units in its low bits, and above it a change number or an account.
enum { UNIT = 4096, UNIT_BITS = 36 };
static uint64_t units_of(uint64_t word) { return word & ((UINT64_C(1) << UNIT_BITS) - 1); }
static uint64_t tag_of(uint64_t word) { return word >> UNIT_BITS; }
static uint64_t word_of(uint64_t tag, uint64_t units) { return tag << UNIT_BITS | units; }

// The thread sanitizer would swap under a lock of its own, which other processes don't see.
__attribute__((no_sanitize_thread)) static bool swap_head(struct card *card, uint64_t total, uint64_t last,
                                                          uint64_t new_total, uint64_t new_last) {
  return __sync_bool_compare_and_swap(&card->head.both, (unsigned __int128)last << 64 | total,
                                      (unsigned __int128)new_last << 64 | new_total);
}

// What the driver takes for the processes on a card, outside their figures. The one in slot `joining` counts as on it.
static uint64_t extra_bytes(const struct card *card, unsigned joining) {
  uint64_t once = PEEK(machine->knobs.card_extra_bytes), each = PEEK(machine->knobs.process_extra_bytes), count = 0;
  if (!(once | each)) return 0;
  for (unsigned index = 0; index < machine->slots_used; index++) {
    const struct usage *usage = &machine->slots[index].usage[card - machine->cards];
    count += index == joining || (live_slot(index) && (usage->contexts || usage_bytes(usage)));
  }
  return count ? once + count * each : 0;
}

static uint64_t room_of(const struct card *card, unsigned joining) {
  uint64_t others = PEEK(card->knobs.reserved_bytes) + PEEK(card->knobs.neighbour_bytes) + extra_bytes(card, joining);
  return card->bytes - min64(others, card->bytes);
}

// Sets an account, provided that `guard` still holds `expected`. False if the card is full.
static bool set_account(struct card *card, unsigned account, uint64_t bytes, const shared64 *guard, uint64_t expected) {
  uint64_t units = (bytes + UNIT - 1) / UNIT;
  for (;;) {
    uint64_t total = card->head.half[0], last = card->head.half[1], old = units_of(last);
    if (tag_of(last) != account) {
      shared64 *behind = &card->accounts[tag_of(last)];
      uint64_t stale = *behind, fresh = word_of(tag_of(total), units_of(last));
      if (card->head.half[0] != total) continue;
      if (stale != fresh && !atomic_compare_exchange_strong(behind, &stale, fresh)) continue;
      old = units_of(card->accounts[account]);
    }
    if (*guard != expected) return true;
    uint64_t sum = units_of(total) - old + units;
    bool full = units > old && account < SLOTS && sum * UNIT > room_of(card, account);
    // Dead processes must not count towards a refusal or a peak. Freeing one changes the head, so the loop repeats.
    if (full || (units > old && sum * UNIT > PEEK(card->peak_bytes))) memory_sweep();
    if (card->head.half[0] != total) continue;
    if (full) return false;
    if (!swap_head(card, total, last, word_of(tag_of(total) + 1, sum), word_of(account, units))) continue;
    if (units > old) raise_to(&card->peak_bytes, sum * UNIT);
    return true;
  }
}

// A driver takes a while to free what a dead process held.
static bool is_released(struct slot *slot) {
  uint64_t delay_ms = PEEK(machine->knobs.release_ms), unset = 0;
  if (!delay_ms) return true;
  atomic_compare_exchange_strong(&slot->release_ns, &unset, now_ns() + delay_ms * MS);
  return now_ns() >= slot->release_ns;
}

static void reap(unsigned slot) {
  uint64_t mark = machine->marks[slot];
  if (!mark_is_dead(mark) || !is_released(&machine->slots[slot])) return;
  for (unsigned card = 0; card < machine->card_count; card++)
    set_account(&machine->cards[card], slot, 0, &machine->marks[slot], mark);
  atomic_compare_exchange_strong(&machine->marks[slot], &mark, ((mark >> 32) + 1) << 32);
}

static void sweep_export(unsigned index) {
  struct export *export = &machine->exports[index];
  uint64_t serial = export->serial;
  if (serial % 2 == 0 || is_alive(export->maker) || machine_byte_is_locked(LOCK_EXPORTS + index)) return;
  unsigned card = export->card;
  if (card < CARDS) set_account(&machine->cards[card], SLOTS + index, 0, &export->serial, serial);
  atomic_compare_exchange_strong(&export->serial, &serial, serial + 1);
}

void memory_sweep(void) {
  const shared64 *marks = machine->marks;
  for (unsigned slot = 0, used = machine->slots_used; slot < used; slot += 4) {
    if (!mark_is_dead(PEEK(marks[slot]) | PEEK(marks[slot + 1]) | PEEK(marks[slot + 2]) | PEEK(marks[slot + 3])))
      continue;
    for (unsigned i = slot; i < slot + 4; i++) reap(i);
  }
  for (unsigned index = 0, used = machine->exports_used; index < used; index++) sweep_export(index);
}

bool memory_set_process(unsigned card, process_id who, uint64_t bytes) {
  const shared64 *guard = &machine->marks[slot_of(who)];
  uint64_t mark = *guard;
  // A thread may run on for an instant after its process was marked dead.
  return !mark_is_of(mark, who) || set_account(&machine->cards[card], slot_of(who), bytes, guard, mark);
}

uint64_t memory_used(unsigned card) {
  memory_sweep();
  return units_of(machine->cards[card].head.half[0]) * UNIT;
}

uint64_t memory_free(unsigned card) {
  uint64_t room = room_of(&machine->cards[card], SLOTS), used = memory_used(card);
  return room - min64(used, room);
}

static bool has_import(process_id who, unsigned index) {
  return is_alive(who) && machine->slots[slot_of(who)].imports[index / 64] >> index % 64 & 1;
}

// The first caller picks an importer, and the choice stands while that process holds its import.
static process_id importer_to_list(unsigned index) {
  struct export *export = &machine->exports[index];
  process_id listed_under = export->listed_under;
  if (is_alive(export->maker)) return 0;
  if (has_import(listed_under, index)) return listed_under;
  for (unsigned slot = 0; slot < machine->slots_used; slot++) {
    process_id who = machine->slots[slot].who;
    if (has_import(who, index))
      return atomic_compare_exchange_strong(&export->listed_under, &listed_under, who) ? who : listed_under;
  }
  return 0;
}

uint64_t memory_listed(const struct slot *slot, unsigned card) {
  uint64_t bytes = 0;
  for (unsigned kind = 0; kind < KINDS; kind++)
    if (kind != MANAGED || machine->knobs.nvml_managed) bytes += PEEK(slot->usage[card].kinds[kind]);
  if (machine->knobs.shared_owner == OWNER_NOBODY) return bytes;
  for (unsigned index = 0; index < machine->exports_used; index++) {
    const struct export *export = &machine->exports[index];
    if (has_import(slot->who, index) && export->card == card && importer_to_list(index) == slot->who)
      bytes += export->bytes;
  }
  return bytes;
}

int export_open(unsigned index) { return machine_lock_byte(LOCK_EXPORTS + index, machine->knobs.descriptor_locks); }

int export_create(unsigned card, process_id maker, unsigned *index) {
  memory_sweep();
  for (*index = 0; *index < EXPORTS; ++*index) {
    struct export *export = &machine->exports[*index];
    uint64_t serial = export->serial;
    if (serial % 2) continue;
    int fd = export_open(*index);
    if (fd < 0) return -1;
    raise_to(&machine->exports_used, *index + 1);
    if (atomic_compare_exchange_strong(&export->serial, &serial, serial + 1)) {
      export->card = card;
      export->maker = maker;
      return fd;
    }
    close(fd);
  }
  return -1;
}

void export_charge(unsigned index, uint64_t bytes) {
  struct export *export = &machine->exports[index];
  export->bytes = bytes;
  if (export->card < CARDS)
    set_account(&machine->cards[export->card], SLOTS + index, bytes, &export->serial, export->serial);
}
