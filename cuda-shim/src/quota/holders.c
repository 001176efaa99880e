#include "quota/holders.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

#include <stdlib.h>

// False if the slot holds nothing on the card.
static bool read_holder(const struct ledger_entry *entry, unsigned index, struct holder *holder) {
  const struct ledger_slot *slot = &entry->member->ledger.file->slots[index];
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

static bool next_holder(const struct ledger_entry *entry, unsigned *cursor, struct holder *holder) {
  while (*cursor < ledger_slots_used(&entry->member->ledger.file->header))
    if (read_holder(entry, (*cursor)++, holder)) return true;
  return false;
}

bool quota_next_holder(struct card *card, unsigned *cursor, struct holder *holder) {
  card_lock(card);
  struct ledger_entry entry = card->entry;
  card_unlock(card);
  return next_holder(&entry, cursor, holder);
}

uint64_t holders_changes(const struct card *card) { return head_sequence(pair_load(&card->entry.device->head)); }

// Sums are compared, since exported memory can be charged to one process and listed under another. Each PID counts
// once, though processes in two containers may claim the same PID.
uint64_t holders_unreported(const struct card *card, const struct process_list *list) {
  bool *counted = list ? calloc(list->count + 1, sizeof *counted) : NULL;
  uint64_t listed = 0, managed = 0;
  struct holder holder;
  for (unsigned cursor = 0; counted && next_holder(&card->entry, &cursor, &holder);) {
    const struct listed_process *found = process_list_find(list, holder.nvml_pid);
    managed += holder.managed_bytes; // which NVML leaves out
    // A process that has not yet confirmed its PID is taken at its word, or its context would hide others' memory.
    if (!holder.nvml_pid) listed += holder.measured_overhead_bytes;
    if (!found || counted[found - list->processes]) continue;
    listed += found->bytes;
    counted[found - list->processes] = true;
  }
  free(counted);
  return minus(listed + managed, group_used(card)); // that has the reservations of calls in flight too
}

static struct ledger_account *account_in(const struct ledger_entry *entry, unsigned slot) {
  struct ledger_slot *found = &entry->member->ledger.file->slots[slot];
  return LOAD(&found->ticket) ? &found->accounts[entry->index] : NULL;
}

uint64_t holders_in_flight(const struct ledger_entry *entry) {
  uint64_t bytes = 0;
  for (unsigned slot = 0, used = ledger_slots_used(&entry->member->ledger.file->header); slot < used; slot++) {
    const struct ledger_account *account = account_in(entry, slot);
    uint64_t pending = account ? LOAD(&account->pending) : 0;
    if (pending && pending >> 32 != LOAD(&account->overdue)) bytes += (units)pending * UNIT_BYTES;
  }
  return bytes;
}

void holders_watch_calls(const struct ledger_entry *entry, uint32_t *calls, bool mark) {
  for (unsigned slot = 0, used = ledger_slots_used(&entry->member->ledger.file->header); calls && slot < used; slot++) {
    struct ledger_account *account = account_in(entry, slot);
    uint64_t pending = account ? LOAD(&account->pending) : 0;
    if (mark && (units)pending && calls[slot] == pending >> 32) STORE(&account->overdue, calls[slot]);
    calls[slot] = pending >> 32;
  }
}
