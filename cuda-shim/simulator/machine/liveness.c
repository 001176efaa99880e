// Which processes are alive. Each keeps a thread that owns a robust futex, which the kernel marks when the thread ends:
// at exit, kill or exec, and before the address space goes. So a process is dead here before any file lock that its
// mappings held is released, and finding that out takes no system call.
#include "liveness.h"

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct robust_list entry;
static struct robust_list_head list;
static process_id claimed;
static pid_t unwatched_pid;
static sem_t answered;

static process_id claim_slot(void) {
  uint32_t thread = syscall(SYS_gettid);
  for (unsigned slot = 0; slot < SLOTS; slot++) {
    uint64_t mark = machine->marks[slot];
    if ((uint32_t)mark) continue;
    raise_to(&machine->slots_used, slot + 1);
    list.futex_offset = (intptr_t)&machine->marks[slot] - (intptr_t)&entry;
    if (atomic_compare_exchange_strong(&machine->marks[slot], &mark, mark | thread)) return process_id_of(mark, slot);
  }
  return 0;
}

static void *keep_mark(void *unused) {
  list.list.next = &entry;
  entry.next = &list.list;
  if (syscall(SYS_set_robust_list, &list, sizeof list)) unwatched_pid = getpid();
  process_id who = claimed = claim_slot();
  if (!who) list.list.next = &list.list;
  sem_post(&answered);
  while (who) pause();
  return unused;
}

// Emulators lack robust futexes. There, at least an orderly exit is seen.
__attribute__((destructor)) static void mark_exit(void) {
  if (claimed && unwatched_pid && unwatched_pid == getpid()) machine->marks[slot_of(claimed)] |= FUTEX_OWNER_DIED;
}

bool start_thread(void *(*body)(void *)) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  bool started = !pthread_create(&thread, NULL, body, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (started) {
    pthread_setname_np(thread, "simulator");
    pthread_detach(thread);
  }
  return started;
}

process_id machine_join(void) {
  memory_sweep();
  sem_init(&answered, 0, 0);
  if (!start_thread(keep_mark)) return 0;
  while (sem_wait(&answered)) continue;
  if (!claimed) return 0;
  struct slot *slot = &machine->slots[slot_of(claimed)];
  memset(slot->usage, 0, sizeof slot->usage);
  memset(slot->imports, 0, sizeof slot->imports);
  slot->release_ns = 0;
  slot->pid = getpid();
  slot->host_pid = 4000001 + machine->joins++ % 190000;
  slot->pid_namespace = pid_namespace();
  slot->start_ticks = start_ticks("self");
  slot->who = claimed;
  return claimed;
}

bool is_alive(process_id who) { return who && slot_of(who) < SLOTS && mark_is_of(machine->marks[slot_of(who)], who); }

const struct slot *live_slot(unsigned index) {
  return is_alive(machine->slots[index].who) ? &machine->slots[index] : NULL;
}

uint64_t usage_bytes(const struct usage *usage) {
  uint64_t bytes = 0;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += PEEK(usage->kinds[kind]);
  return bytes;
}
