#include "quota/holders.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

#include <stdlib.h>

// False if the slot holds nothing on the card.
static bool read_holder(const struct ledger_entry *entry, unsigned index, struct holder *holder) {
  const struct ledger_slot *slot = &entry->file->slots[index];
  uint64_t ticket = LOAD(&slot->ticket), bytes = 0;
  if (!ticket || LOAD(&slot->ready) != ticket) return false;
  const units *kinds = slot->accounts[entry->index].kinds;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += LOAD(&kinds[kind]) * UNIT_BYTES;
  uint64_t vulkan = LOAD(&kinds[KIND_VULKAN]) * UNIT_BYTES, overhead = LOAD(&kinds[KIND_OVERHEAD]) * UNIT_BYTES;
  bool estimated = LOAD(&slot->estimated) >> entry->index & 1;
  *holder =
      (struct holder){.pid = slot->pid,
                      .nvml_pid = estimated ? 0 : LOAD(&slot->nvml_pid),
                      .apis = (vulkan ? 1u << API_VULKAN : 0) | (!vulkan || bytes > vulkan + overhead) << API_CUDA,
                      .bytes = bytes,
                      .managed_bytes = LOAD(&kinds[KIND_MANAGED]) * UNIT_BYTES,
                      .measured_overhead_bytes = estimated ? 0 : overhead};
  return bytes;
}

bool holders_next(const struct ledger_entry *entry, unsigned *cursor, struct holder *holder) {
  while (*cursor < ledger_slots_used(&entry->file->header))
    if (read_holder(entry, (*cursor)++, holder)) return true;
  return false;
}

bool quota_next_holder(struct card *card, unsigned *cursor, struct holder *holder) {
  card_lock(card);
  struct ledger_entry entry = *card_tightest_entry(card);
  card_unlock(card);
  return holders_next(&entry, cursor, holder);
}

uint64_t holders_changes(const struct card *card) {
  return head_sequence(pair_load(&card_widest_entry(card)->device->head));
}

// Sums are compared, since exported memory can be charged to one process and listed under another. Each PID counts
// once, though processes in two containers may claim the same PID.
static uint64_t unreported(const struct ledger_entry *entry, const struct process_list *list) {
  bool *counted = list ? calloc(list->count + 1, sizeof *counted) : NULL;
  uint64_t charged = entry_used(entry); // that has the reservations of calls in flight too
  uint64_t listed = 0, managed = 0;
  struct holder holder;
  for (unsigned cursor = 0; counted && holders_next(entry, &cursor, &holder);) {
    const struct listed_process *found = process_list_find(list, holder.nvml_pid);
    managed += holder.managed_bytes; // which NVML leaves out
    // A slot still lists what it has just been refunded, and for long if the process that made the refund is stopped.
    charged += minus(holder.bytes, ledger_charge_of(entry->file, entry->index, cursor - 1) * UNIT_BYTES);
    // A process that has not yet confirmed its PID is taken at its word, or its context would hide others' memory.
    if (!holder.nvml_pid) listed += holder.measured_overhead_bytes;
    if (!found || counted[found - list->processes]) continue;
    listed += found->bytes;
    counted[found - list->processes] = true;
  }
  free(counted);
  return minus(listed + managed, charged);
}

// What is freed during the count is still in the list, so the changes are checked after it too.
bool holders_count_unreported(struct card *card, const struct process_list *list, uint64_t changes) {
  if (changes == holders_changes(card)) {
    EACH_ENTRY (entry, card) entry->unreported_bytes = entry_limit(entry) == UNLIMITED ? 0 : unreported(entry, list);
    if (changes == holders_changes(card)) return true;
  }
  EACH_ENTRY (entry, card) entry->unreported_bytes = 0;
  return false;
}

// A process that has moved no longer has its robust futex in the former ledger.
static uint64_t unmoved(const struct ledger_file *former, unsigned device) {
  uint64_t bytes = 0;
  for (unsigned slot = 0; slot < ledger_slots_used(&former->header); slot++) {
    if (!LOAD(&former->slots[slot].ticket) || !slot_seems_alive(&former->slots[slot])) continue;
    const struct ledger_account *account = &former->slots[slot].accounts[device];
    for (unsigned kind = 0; kind < KINDS; kind++) bytes += LOAD(&account->kinds[kind]) * UNIT_BYTES;
    bytes += (units)LOAD(&account->pending) * UNIT_BYTES;
  }
  return bytes;
}

void holders_count_unmoved(struct card *card) {
  EACH_ENTRY (entry, card)
    if (entry->former && !(entry->unmoved_bytes = unmoved(entry->former, entry->former_index))) entry->former = NULL;
}

static struct ledger_account *account_in(const struct ledger_entry *entry, unsigned slot) {
  struct ledger_slot *found = &entry->file->slots[slot];
  return LOAD(&found->ticket) ? &found->accounts[entry->index] : NULL;
}

uint64_t holders_in_flight(const struct ledger_entry *entry) {
  uint64_t bytes = 0;
  for (unsigned slot = 0, used = ledger_slots_used(&entry->file->header); slot < used; slot++) {
    const struct ledger_account *account = account_in(entry, slot);
    uint64_t pending = account ? LOAD(&account->pending) : 0;
    if (pending && pending >> 32 != LOAD(&account->overdue)) bytes += (units)pending * UNIT_BYTES;
  }
  return bytes;
}

void holders_watch_calls(const struct ledger_entry *entry, uint32_t *calls, bool mark) {
  for (unsigned slot = 0, used = ledger_slots_used(&entry->file->header); calls && slot < used; slot++) {
    struct ledger_account *account = account_in(entry, slot);
    uint64_t pending = account ? LOAD(&account->pending) : 0;
    if (mark && (units)pending && calls[slot] == pending >> 32) STORE(&account->overdue, calls[slot]);
    calls[slot] = pending >> 32;
  }
}
