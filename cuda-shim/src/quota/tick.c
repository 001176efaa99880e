// The one thread of the shim: twice a second it reconciles, and drops dead processes. While launches
// are being paced it also reads their timings.
#include "quota/tick.h"
#include "base/clock.h"
#include "base/elf.h"
#include "base/log.h"
#include "ledger/liveness.h"
#include "pacing/pacing.h"
#include "quota/charges.h"
#include "quota/exports.h"
#include "quota/overhead.h"
#include "quota/own_notice.h"
#include "quota/priority.h"
#include "quota/unhooked.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#define STACK_BYTES (2 * MiB) // the default is `ulimit -s`, which may be tiny, or more than `ulimit -v` leaves
#define PERIOD (500 * MILLISECOND)
#define RUNNING_CPU (PERIOD / 100)
#define OLDEST_WHILE_RUNNING (5 * SECOND)

static void tick_card(struct card *card) {
  card_lock(card);
  bool over = shortfall_of(card, 0);
  card_unlock(card);
  overhead_refresh(card, over ? TRIM_POOLS : TRIM_NOTHING);
  // A neighbour may have freed just as much as this process took unseen, so that nothing seems to have moved. A process
  // that runs is therefore sampled now and then all the same.
  uint64_t cpu_ns = minus(clock_ns(CLOCK_PROCESS_CPUTIME_ID), clock_ns(CLOCK_THREAD_CPUTIME_ID));
  bool runs = cpu_ns > card->tick_cpu_ns + RUNNING_CPU;
  card->tick_cpu_ns = cpu_ns;
  overhead_reconcile_if_moved(card, runs ? OLDEST_WHILE_RUNNING : UINT64_MAX);
  report_use(card);
  lease_tick(card);
}

static void own_alive_futexes(struct process *process) {
  struct ledger_slot *slots[LEVELS_MAX];
  unsigned count = 0;
  for (unsigned i = 0; i < process->path->count; i++) {
    const struct member *member = LOAD(&process->memberships[i].member);
    if (member) slots[count++] = member->slot;
  }
  slots_own_alive_futex(slots, count);
}

static bool move(struct process *process, uint32_t from, uint32_t to) { return CAS(&process->tick, &from, to); }

static void tick_all(struct process *process) {
  process_sweep(process, SWEEP_SOME);
  struct section section = process_enter(process);
  priority_review(process);
  process_leave(process, section);
  exports_review(process, true);
  unhooked_review(process);
  bool is_on_a_card = false;
  for (unsigned i = 0; i < LOAD(&process->card_count); i++)
    if (LOAD(&process->cards[i].in_use)) tick_card(&process->cards[i]), is_on_a_card = true;
  if (is_on_a_card) own_notice_keep(process);
  pacing_review();
}

static void *run(void *argument) {
  struct process *process = argument;
  prctl(PR_SET_NAME, "vgpu-tick");
  uint64_t due = now_ns() + PERIOD;
  do {
    own_alive_futexes(process);
    pacing_sleep(process, minus(min64(due, leases_settle_due(process)), now_ns()));
    if (!move(process, TICK_ASLEEP, TICK_WORKING)) break;
    pacing_tick(process);
    bool is_last = LOAD(&process->last_tick_wanted);
    if (now_ns() < due && !is_last) continue;
    tick_all(process);
    if (is_last) STORE(&process->last_tick_wanted, false);
    due = now_ns() + PERIOD;
  } while (move(process, TICK_WORKING, TICK_ASLEEP));
  for (;;) sleep_ns(3600 * SECOND); // if this thread ended, its robust futex would mark the process dead
  return NULL;
}

// Registered after the driver's own exit handlers, so it runs before them. A hung driver must not hang the exit.
static void stop(void) {
  struct process *process = this_process();
  int waits = 0;
  // A report must have what the process did since its last tick.
  STORE(&process->last_tick_wanted, process->is_reported && LOAD(&process->tick) != TICK_NONE);
  for (; waits < 500 && LOAD(&process->last_tick_wanted) && LOAD(&process->tick) != TICK_STOPPED; waits++)
    pacing_wake(process), sleep_ns(MILLISECOND);
  for (; waits < 500 && LOAD(&process->tick) != TICK_NONE && LOAD(&process->tick) != TICK_STOPPED; waits++)
    if (!move(process, TICK_ASLEEP, TICK_STOPPED)) sleep_ns(MILLISECOND);
  STORE(&process->tick, TICK_STOPPED);
  pacing_leave(process);
  own_notice_withdraw(process);
}

void tick_start(struct process *process) {
  if (!move(process, TICK_NONE, TICK_ASLEEP)) return;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, round_up(STACK_BYTES + elf_tls_bytes(), 64 * KiB));
  int error = pthread_create(&thread, &attributes, run, process);
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) {
    errno = error;
    log_line(LOG_WARNING,
             "cannot start a thread (%m), so overhead is measured only now and then; raise the limit on threads");
    STORE(&process->tick, TICK_NONE);
    return;
  }
  pthread_detach(thread);
  atexit(stop);
}

// A thread that comes second reviews too, since it may launch before the first has finished.
void quota_use_card(struct card *card) {
  if (LOAD(&card->is_reviewed)) return;
  if (__atomic_exchange_n(&card->in_use, true, __ATOMIC_SEQ_CST)) return pacing_review();
  int saved = errno;
  quota_count(card, COUNT_USERS);
  pacing_review();
  tick_start(card->process);
  report_use(card);
  errno = saved;
}
