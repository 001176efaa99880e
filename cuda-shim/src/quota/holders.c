#include "quota/holders.h"
#include "ledger/liveness.h"
#include "quota/books.h"
#include "quota/room.h"

#include <stdlib.h>

// False if the slot holds nothing on the card.
static bool read_holder(const struct seat *seat, unsigned index, struct holder *holder) {
  const struct ledger_slot *slot = &seat->member->ledger.file->slots[index];
  uint64_t ticket = LOAD(&slot->ticket), bytes = 0;
  if (!ticket || LOAD(&slot->ready) != ticket) return false;
  const units *kinds = slot->accounts[seat->index].kinds;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += LOAD(&kinds[kind]) * UNIT_BYTES;
  uint64_t vulkan = LOAD(&kinds[KIND_VULKAN]) * UNIT_BYTES, overhead = LOAD(&kinds[KIND_OVERHEAD]) * UNIT_BYTES;
  *holder =
      (struct holder){.pid = slot->pid,
                      .nvml_pid = LOAD(&slot->estimated) >> seat->index & 1 ? 0 : LOAD(&slot->nvml_pid),
                      .apis = (vulkan ? 1u << API_VULKAN : 0) | (!vulkan || bytes > vulkan + overhead) << API_CUDA,
                      .bytes = bytes,
                      .managed_bytes = LOAD(&kinds[KIND_MANAGED]) * UNIT_BYTES};
  return bytes;
}

static bool next_holder(const struct seat *seat, unsigned *cursor, struct holder *holder) {
  while (*cursor < ledger_slots_used(&seat->member->ledger.file->header))
    if (read_holder(seat, (*cursor)++, holder)) return true;
  return false;
}

bool quota_next_holder(struct card *card, unsigned *cursor, struct holder *holder) {
  card_lock(card);
  struct seat seat = card->seat;
  card_unlock(card);
  return next_holder(&seat, cursor, holder);
}

uint64_t holders_quiet_mark(const struct card *card) {
  uint64_t sequence = head_sequence(pair_load(&card->seat.device->head));
  return room_in_flight(&card->seat) ? 0 : sequence + 1;
}

// Sums are compared, since shared memory can be charged to one process and listed under another. Each listing counts
// once, though processes in two containers may claim the same PID.
uint64_t holders_unreported(const struct card *card, const struct census *census) {
  bool *counted = census ? calloc(census->count + 1, sizeof *counted) : NULL;
  uint64_t listed = 0, charged = 0;
  struct holder holder;
  for (unsigned cursor = 0; counted && next_holder(&card->seat, &cursor, &holder);) {
    const struct listing *listing = census_find(census, holder.nvml_pid);
    charged += minus(holder.bytes, holder.managed_bytes); // which NVML leaves out
    if (!listing || counted[listing - census->listings]) continue;
    listed += listing->bytes;
    counted[listing - census->listings] = true;
  }
  free(counted);
  return minus(listed, charged);
}
