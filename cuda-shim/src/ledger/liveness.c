#include "ledger/liveness.h"
#include "base/clock.h"
#include "ledger/admission.h"
#include "settings/path.h"

#include <errno.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

bool byte_lock(int fd, uint64_t offset, short type) {
  return !fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = type, .l_start = offset, .l_len = 1});
}

bool byte_lock_within(int fd, uint64_t offset, uint64_t longest_ns) {
  for (uint64_t start = now_ns(); !byte_lock(fd, offset, F_WRLCK); sleep_ns(MILLISECOND))
    if ((errno != EAGAIN && errno != EACCES) || now_ns() - start > longest_ns) return false;
  return true;
}

void *locks_keep(int fd) {
  void *mapping = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
  if (mapping == MAP_FAILED) return NULL;
  madvise(mapping, 1, MADV_DONTFORK);
  return mapping;
}

void locks_let_go(void *kept) {
  if (kept) munmap(kept, 1);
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
    if (slot != except && epoch && slot_epoch(slot, device) == epoch && slot_is_live(fd, slot)) return true;
  return false;
}

// The kernel finds each futex at one distance from its link in the list, so the links lie in the private memory that
// follows each ledger's mapping.
#define LINK_DISTANCE (LEDGER_SPAN - offsetof(struct ledger_slot, alive_futex))

void slots_own_alive_futex(struct ledger_slot *const *slots, unsigned count) {
  static struct robust_list_head head;
  static __thread struct ledger_slot **owned;
  static struct ledger_slot *list[LEVELS_MAX + 1];
  if (owned && !owned[count] && !memcmp(owned, slots, count * sizeof *slots)) return;
  for (; owned && *owned; owned++) STORE(&(*owned)->alive_futex, 0);
  owned = memcpy(list, slots, count * sizeof *slots);
  owned[count] = NULL;
  head = (struct robust_list_head){.list = {&head.list}, .futex_offset = -(long)LINK_DISTANCE};
  if (syscall(SYS_set_robust_list, &head, sizeof head)) return;
  for (uint32_t thread = syscall(SYS_gettid); count--;) {
    struct robust_list *link = (struct robust_list *)((char *)&slots[count]->alive_futex + LINK_DISTANCE);
    link->next = head.list.next;
    STORE(&head.list.next, link);
    STORE(&slots[count]->alive_futex, thread);
  }
}

bool slot_has_died(const struct ledger_slot *slot) { return LOAD(&slot->alive_futex) & FUTEX_OWNER_DIED; }

bool slot_seems_alive(const struct ledger_slot *slot) {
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
      if (!charge || !pair_swap(shared, &head, head_after(head_as(head, slot, charge), -(int64_t)charge))) continue;
      ASSERT(total >= charge);
      break;
    }
  }
  ADD(&file->header.export_changes, 1);
  CAS(&file->slots[slot].ticket, &ticket, 0);
}

// A process that has changed its user or run out of descriptors can't probe locks, and has only the robust futexes to
// go by.
static bool is_dead(const struct ledger *ledger, int fd, const struct ledger_slot *slot, uint64_t ticket,
                    bool trusting) {
  if (fd < 0) return LOAD(&slot->ready) == ticket && slot_has_died(slot);
  return !(trusting && slot_seems_alive(slot)) && !byte_is_locked(fd, ticket) && ledger_is_open_as(ledger, fd);
}

bool ledger_sweep(const struct ledger *ledger, unsigned most_live) {
  int fd = ledger_reopen(ledger);
  if (fd < 0 && (errno == ENOENT || errno == ENOTDIR)) return false;
  struct ledger_file *file = ledger->file;
  unsigned used = ledger_slots_used(&file->header), first = LOAD(&file->header.cursor) % LEDGER_SLOTS, seen = 0;
  for (bool trusting = most_live == SWEEP_ALL; seen < used && most_live; seen++) {
    unsigned slot = (first + seen) % used;
    uint64_t ticket = LOAD(&file->slots[slot].ticket);
    if (!ticket) continue;
    if (is_dead(ledger, fd, &file->slots[slot], ticket, trusting))
      reap(file, slot, ticket);
    else
      most_live--;
  }
  if (seen < used) STORE(&file->header.cursor, (first + seen) % used);
  ledger_close(ledger, fd);
  return true;
}
