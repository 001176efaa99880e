#include "pacing/pacing.h"
#include "pacing/utilisation.h"
#include "quota/charges.h"

#include <linux/futex.h>
#include <stdlib.h>

#define BUSY_PERIOD_NS (4 * MILLISECOND)
#define QUIET_PERIOD_NS (20 * MILLISECOND)

// process.launched counts down the quiet ticks that are left before the tick goes back to its long sleep.
enum { LINGER_TICKS = SECOND / QUIET_PERIOD_NS };

bool pacing_on = true;

void pacing_review(void) {
  struct process *process = this_process();
  bool limited = false;
  lock_take(&process->lock);
  for (unsigned i = 0; i < LOAD(&process->card_count); i++) limited |= compute_limits_of(&process->cards[i], 0).limited;
  if (LOAD(&pacing_on) != limited) STORE(&pacing_on, limited);
  lock_drop(&process->lock);
}

static bool has_queued(const struct process *process) {
  for (const struct pacer *pacer = LOAD(&process->pacers); pacer; pacer = pacer->next)
    if (LOAD(&pacer->queued)) return true;
  return false;
}

// Gives the tick a moment to settle the last launches, or a row of short processes would pay only guesses.
static void settle_at_exit(void) {
  for (int waits = 0; waits < 50 && has_queued(this_process()); waits++) sleep_ns(MILLISECOND);
}

bool pacing_attach(struct pacer **pacer, struct card *card, const struct timer *timer, void *owner) {
  int saved = errno;
  struct pacer *fresh = LOAD(pacer) ? NULL : calloc(1, sizeof *fresh);
  card_lock(card);
  bool first = fresh && !card->process->pacers;
  if (!*pacer && fresh) {
    fresh->next = card->process->pacers;
    fresh->card = card;
    fresh->timer = timer;
    STORE(&card->process->pacers, fresh);
    STORE(pacer, fresh);
    fresh = NULL;
  }
  if (*pacer && ((*pacer)->card != card || (*pacer)->owner != owner)) (*pacer)->card = card, (*pacer)->owner = owner;
  card_unlock(card);
  free(fresh);
  if (first) atexit(settle_at_exit);
  errno = saved;
  return LOAD(pacer);
}

static bool begin_collecting(struct process *process) {
  return !__atomic_exchange_n(&process->collecting, true, __ATOMIC_ACQUIRE);
}

static void collect_all_timings(struct process *process) {
  for (struct pacer *pacer = LOAD(&process->pacers); pacer; pacer = pacer->next) pacer_collect_timings(pacer, now_ns());
}

void pacing_pause(void) {
  struct process *process = this_process();
  while (!begin_collecting(process)) sleep_ns(20 * MICROSECOND);
  collect_all_timings(process);
}

void pacing_resume(void) { STORE(&this_process()->collecting, false); }

static void futex(uint32_t *word, int operation, uint32_t value, uint64_t timeout_ns) {
  int saved = errno;
  syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value,
          &(struct timespec){timeout_ns / SECOND, timeout_ns % SECOND});
  errno = saved;
}

void pacing_await(struct launch *launch) {
  struct process *process = launch->pacer->card->process;
  for (uint64_t wait = 1; wait;) {
    if (LOAD(&process->launched) != LINGER_TICKS &&
        !__atomic_exchange_n(&process->launched, LINGER_TICKS, __ATOMIC_SEQ_CST))
      pacing_wake(process);
    uint64_t now = now_ns();
    if (begin_collecting(process)) {
      pacer_collect_timings(launch->pacer, now);
      pacing_resume();
    }
    if ((wait = pacer_admit(launch, now))) sleep_ns(wait);
  }
}

void pacing_sleep(struct process *process, uint64_t longest_ns) {
  uint32_t left = LOAD(&process->launched);
  if (left)
    sleep_ns(min64(longest_ns, left >= LINGER_TICKS - 1 ? BUSY_PERIOD_NS : QUIET_PERIOD_NS));
  else
    futex(&process->launched, FUTEX_WAIT, 0, longest_ns);
}

void pacing_wake(struct process *process) { futex(&process->launched, FUTEX_WAKE, 1, 0); }

void pacing_tick(struct process *process) {
  uint32_t left = LOAD(&process->launched);
  uint64_t now = now_ns();
  if (LOAD(&process->pacers) && begin_collecting(process)) {
    collect_all_timings(process);
    pacing_resume();
  }
  for (unsigned i = 0; LOAD(&pacing_on) && i < LOAD(&process->card_count); i++)
    if (LOAD(&process->cards[i].in_use)) check_utilisation_if_due(&process->cards[i], now);
  if (left && !has_queued(process)) CAS(&process->launched, &left, left - 1);
}
