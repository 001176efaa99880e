// Changing what a slot is charged, with no lock.
//
// A device's head holds the total and the last change: a slot, and that slot's new charge. Whoever makes the next
// change first copies the last into its slot. So one swap decides each change, anyone can finish anyone's,
// and a process killed or stopped at any instruction tears nothing.
#pragma once

#include "ledger/pair.h"

#define UNITS_MAX UINT32_MAX

static inline units head_total(struct pair head) { return head.low >> 32; }
static inline units head_charge(struct pair head) { return (units)head.low; }
static inline unsigned head_slot(struct pair head) { return head.high % LEDGER_SLOTS; }
static inline uint64_t head_sequence(struct pair head) { return head.high >> 16; }

// The same head, as if its last change had been this slot's.
static inline struct pair head_as(struct pair head, unsigned slot, units charge) {
  return (struct pair){(uint64_t)head_total(head) << 32 | charge, head_sequence(head) << 16 | slot};
}

// What follows a head once the charge of its slot has changed, and the total with it.
static inline struct pair head_after(struct pair head, int64_t change) {
  return (struct pair){head.low + ((uint64_t)change << 32) + change, head.high + (1 << 16)};
}

static inline bool head_admits(struct pair head, int64_t change, int64_t most) {
  return change < 0 || head_total(head) + change <= most;
}

static inline units ledger_total(const struct ledger_device *device) { return LOAD(&device->head.low) >> 32; }

// Reads the head, and leaves it ready to be replaced by a change to this slot.
static inline struct pair ledger_prepare(struct ledger_file *file, unsigned device, unsigned slot) {
  const struct pair *shared = &file->header.devices[device].head;
  for (;;) {
    pair_will_swap(shared);
    struct pair head = pair_load(shared);
    if (head_slot(head) == slot) return head; // the next change supersedes it: nothing to copy
    uint64_t *charge = &file->slots[head_slot(head)].charges[device];
    uint64_t found = LOAD(charge), wanted = head_sequence(head) << 32 | head_charge(head);
    // The charge was read while this head stood, so the swap can't put an old one over a newer one.
    if (LOAD(&shared->high) == head.high && (found == wanted || CAS(charge, &found, wanted))) return head;
  }
}

// Exact while the slot's owner changes nothing.
static inline units ledger_charge_of(const struct ledger_file *file, unsigned device, unsigned slot) {
  const struct pair *shared = &file->header.devices[device].head;
  struct pair head = pair_load(shared);
  // Once the head has moved on, the charge is in the slot.
  bool is_last = head_slot(head) == slot && LOAD(&shared->high) == head.high;
  return is_last ? head_charge(head) : (units)LOAD(&file->slots[slot].charges[device]);
}

// Changes a live process's own charge, which it knows. False, with no change, for a rise that would take the total past
// `most`.
static inline bool ledger_change(struct ledger_file *file, unsigned device, unsigned slot, units charge, int64_t change,
                                 int64_t most) {
  ASSERT(device < LEDGER_DEVICES && slot < LEDGER_SLOTS && LOAD(&file->slots[slot].ticket));
  for (;;) {
    struct pair head = ledger_prepare(file, device, slot), seen = head;
    if (!head_admits(head, change, most)) return false;
    if (!pair_swap(&file->header.devices[device].head, &seen, head_after(head_as(head, slot, charge), change)))
      continue;
    // The ledger agrees with the process about its charge, and its total holds that charge.
    ASSERT(head_slot(head) != slot || head_charge(head) == charge);
    ASSERT(head_total(head) >= charge);
    return true;
  }
}

// One try at the same, for a head that needs no preparing: its last change was this slot's too. False decides nothing.
static INLINE bool ledger_change_again(struct ledger_device *device, uint16_t slot, int64_t change, int64_t most) {
  pair_will_swap(&device->head);
  struct pair head = pair_load(&device->head);
  return LIKELY((uint16_t)head.high == slot) && LIKELY(head_admits(head, change, most)) &&
         LIKELY(pair_swap(&device->head, &head, head_after(head, change)));
}

static inline void ledger_raise_peak(struct ledger_device *device, units total) {
  for (units peak = LOAD(&device->peak); UNLIKELY(total > peak) && !CAS(&device->peak, &peak, total);) continue;
}
