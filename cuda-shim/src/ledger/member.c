#include "ledger/member.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "ledger/pair.h"
#include "ledger/precedence.h"
#include "ledger/removal.h"

#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

static pthread_mutex_t fork_gate = PTHREAD_MUTEX_INITIALIZER;

static void close_gate(void) { pthread_mutex_lock(&fork_gate); }
void allow_fork(void) { pthread_mutex_unlock(&fork_gate); }
static void watch_forks(void) { pthread_atfork(close_gate, allow_fork, allow_fork); }

void hold_off_fork(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, watch_forks);
  close_gate();
}

// The mapping keeps the open file, and so its lock, after the descriptor is closed. Where a kernel does otherwise, the
// descriptor is kept.
static bool hold_ticket(struct member *member, int fd, uint64_t ticket) {
  bool locked = byte_lock(fd, ticket, F_WRLCK);
  int cause = errno;
  close(fd);
  errno = cause;
  member->kept_fd = -1;
  if (!locked || (fd = ledger_reopen(&member->ledger)) < 0) return locked;
  if (byte_is_locked(fd, ticket)) return close(fd), true;
  return byte_lock(member->kept_fd = fd, ticket, F_WRLCK);
}

static bool claim_slot(struct member *member) {
  struct ledger_file *file = member->ledger.file;
  uint64_t ticket = member->ticket;
  for (uint32_t i = 0; i < LEDGER_SLOTS; i++) {
    uint64_t owner = LOAD(&file->slots[i].ticket);
    if (owner) continue;
    // Sweeps must reach the slot before anything can be charged to it.
    for (uint32_t used = LOAD(&file->header.slots_used); used <= i && !CAS(&file->header.slots_used, &used, i + 1);)
      continue;
    if (!CAS(&file->slots[i].ticket, &owner, ticket)) continue;
    ASSERT(ticket && ticket < EXPORT_LOCKS && LOAD(&file->header.slots_used) > i);
    member->index = i;
    member->slot = &file->slots[i];
    return true;
  }
  return false;
}

// All but the charges, which are zero already and belong to the heads.
static void init_slot(struct member *member, uint64_t joined_ms) {
  struct ledger_slot *slot = member->slot;
  for (struct ledger_account *account = slot->accounts; account < slot->accounts + LEDGER_DEVICES; account++) {
    STORE(&account->pending, 0);
    STORE(&account->overdue, 0);
    STORE(&account->epoch, 0);
    memset(account->kinds, 0, sizeof account->kinds);
  }
  slot->joined_ms = joined_ms;
  slot->pid = getpid();
  STORE(&slot->nvml_pid, 0);
  STORE(&slot->alive_futex, 0);
  STORE(&slot->epoch, 0);
  slot->estimated = 0;
  slot->unused = 0;
  strncpy(slot->command, program_invocation_short_name, sizeof slot->command - 1);
  STORE(&slot->ready, member->ticket);
}

// Fails with EAGAIN where the ledger is being removed.
static bool draw_ticket(struct member *member, const struct group *group, bool discards, struct problem *problem) {
  hold_off_fork();
  int fd = ledger_open(group, &member->ledger, problem);
  if (fd < 0) return allow_fork(), errno = 0, false;
  struct ledger_header *header = &member->ledger.file->header;
  if (discards || LOAD(&header->identity) == ABANDONED) ledger_discard(group->ledger, fd);
  bool held = hold_ticket(member, fd, member->ticket = ADD(&header->tickets, 1));
  allow_fork();
  if (held && !discards && (member->identity = LOAD(&header->identity)) != ABANDONED) return true;

  int cause = held || errno == EACCES ? EAGAIN : errno;
  errno = cause;
  fail(problem, "cannot lock the ledger %s: %m; set VGPU_LEDGER to a path on a local file system", group->ledger);
  member_leave(member);
  ledger_unmap(&member->ledger);
  errno = cause;
  return false;
}

bool member_join(struct member *member, const struct group *group, uint64_t joined_ms, struct problem *problem) {
  // A remover that is stopped is waited for only so long. It had found the ledger idle, so anyone may finish its work.
  enum { PATIENCE_MS = 80 };
  for (unsigned tries = 0; !draw_ticket(member, group, tries == PATIENCE_MS, problem); tries++, sleep_ns(MILLISECOND))
    if (errno != EAGAIN || tries > PATIENCE_MS + 2) return false;

  ledger_sweep(&member->ledger, SWEEP_SOME);
  if (claim_slot(member) || (ledger_sweep(&member->ledger, SWEEP_ALL), claim_slot(member)))
    return init_slot(member, joined_ms), true;
  member_leave(member);
  ledger_unmap(&member->ledger);
  return fail(problem, "the group of %s already has %d GPU processes; end some, or use another group", group->ledger,
              LEDGER_SLOTS);
}

bool member_join_private(struct member *member, uint64_t joined_ms) {
  *member = (struct member){.kept_fd = -1, .ticket = 1};
  if (!ledger_open_private(&member->ledger) || !claim_slot(member)) return false;
  member->identity = member->ledger.file->header.identity;
  init_slot(member, joined_ms);
  return true;
}

void member_leave(struct member *member) {
  if (member->kept_fd >= 0) close(member->kept_fd);
  member->kept_fd = -1;
  struct ledger_file *file = member->ledger.file;
  (void)mmap(file, sizeof *file, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

bool member_enter(struct member *member, unsigned device, card_limits from_environment, bool inherits) {
  struct ledger_file *file = member->ledger.file;
  struct pair *shared = device == ANY_DEVICE ? &file->header.environment : &file->header.devices[device].environment;
  int fd = ledger_reopen(&member->ledger);
  bool busy;
  struct pair seen, next;
  do {
    seen = pair_load(shared);
    busy = ledger_is_busy(fd, file, device, ledger_epoch(seen), member->slot);
    // A joiner that stays in the epoch counts itself, which fails the swap of one that has just found the group idle.
    uint32_t epoch = busy ? ledger_epoch(seen) : ledger_epoch(seen) % UINT16_MAX + 1;
    next.high = (uint64_t)epoch << 32 | (busy ? (uint32_t)(seen.high + 1) : 1);
    next.low =
        busy ? limits_merge(seen.low, from_environment) : limits_merge(from_environment, inherits ? seen.low : 0);
    // Seen by whoever sees the swap.
    if (device == ANY_DEVICE)
      STORE(&member->slot->epoch, epoch);
    else
      STORE(&member->slot->accounts[device].epoch, epoch);
  } while (!pair_swap(shared, &seen, next));
  if (fd >= 0) close(fd);
  return !busy;
}
