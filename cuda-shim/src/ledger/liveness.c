#include "ledger/liveness.h"
#include "ledger/admission.h"

#include <errno.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

bool byte_lock(int fd, uint64_t offset, short type) {
  return !fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = offset, .l_len = 1});
}

bool byte_is_locked(int fd, uint64_t offset) {
  struct flock probe = {.l_type = F_WRLCK, .l_start = offset & INT64_MAX, .l_len = 1};
  return fcntl(fd, F_OFD_GETLK, &probe) || probe.l_type != F_UNLCK;
}

bool slot_is_live(int fd, const struct ledger_slot *slot) {
  uint64_t ticket = LOAD(&slot->ticket);
  return ticket && LOAD(&slot->ready) == ticket && byte_is_locked(fd, ticket);
}

bool ledger_is_busy(int fd, const struct ledger_file *file, unsigned device, uint32_t epoch,
                    const struct ledger_slot *except) {
  for (const struct ledger_slot *slot = file->slots; slot < file->slots + ledger_slots_used(&file->header); slot++)
    if (slot != except && epoch && LOAD(&slot->accounts[device].epoch) == epoch && slot_is_live(fd, slot)) return true;
  return false;
}

void slot_own_alive_futex(struct ledger_slot *slot) {
  static struct robust_list_head head;
  static struct robust_list entry;
  static __thread uint32_t *owned;
  if (owned == &slot->alive_futex) return;
  if (owned) STORE(owned, 0);
  owned = &slot->alive_futex;
  entry.next = &head.list;
  head = (struct robust_list_head){.list = {&entry}, .futex_offset = (intptr_t)owned - (intptr_t)&entry};
  if (!syscall(SYS_set_robust_list, &head, sizeof head)) STORE(owned, syscall(SYS_gettid));
}

static bool futex_says_alive(const struct ledger_slot *slot) {
  uint32_t alive_futex = LOAD(&slot->alive_futex);
  return alive_futex && !(alive_futex & FUTEX_OWNER_DIED);
}

static void reap(struct ledger_file *file, unsigned slot, uint64_t ticket) {
  for (unsigned device = 0; device < LEDGER_DEVICES; device++) {
    for (;;) {
      struct pair head = ledger_prepare(file, device, slot);
      units charge = head_slot(head) == slot ? head_charge(head) : (units)LOAD(&file->slots[slot].charges[device]);
      // Checked after the head was read: a new owner comes only after a change to the head, which fails our swap.
      if (LOAD(&file->slots[slot].ticket) != ticket) return;
      struct pair *shared = &file->header.devices[device].head;
      if (!charge && LOAD(&shared->high) == head.high) break;
      units total = head_total(head);
      if (!charge || !pair_swap(shared, &head, head_after(head, slot, 0, total - charge))) continue;
      ASSERT(total >= charge);
      break;
    }
  }
  ADD(&file->header.export_changes, 1);
  CAS(&file->slots[slot].ticket, &ticket, 0);
}

// A process that has changed its user or run out of descriptors can't probe locks, and has only the robust futexes to
// go by.
static bool is_dead(int fd, const struct ledger_slot *slot, uint64_t ticket, bool trusting) {
  if (fd < 0) return LOAD(&slot->ready) == ticket && (LOAD(&slot->alive_futex) & FUTEX_OWNER_DIED);
  return !(trusting && futex_says_alive(slot)) && !byte_is_locked(fd, ticket);
}

bool ledger_sweep(const struct ledger *ledger, unsigned most_live) {
  int fd = ledger_reopen(ledger);
  if (fd < 0 && errno == ENOENT) return false;
  struct ledger_file *file = ledger->file;
  unsigned used = ledger_slots_used(&file->header), first = LOAD(&file->header.cursor) % LEDGER_SLOTS, seen = 0;
  for (bool trusting = most_live == SWEEP_ALL; seen < used && most_live; seen++) {
    unsigned slot = (first + seen) % used;
    uint64_t ticket = LOAD(&file->slots[slot].ticket);
    if (!ticket) continue;
    if (is_dead(fd, &file->slots[slot], ticket, trusting))
      reap(file, slot, ticket);
    else
      most_live--;
  }
  if (seen < used) STORE(&file->header.cursor, (first + seen) % used);
  if (fd >= 0) close(fd);
  return true;
}
