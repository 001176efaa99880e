#include "pacing/pacing.h"
#include "pacing/turns.h"
#include "pacing/utilisation.h"
#include "quota/charges.h"

#include <linux/futex.h>
#include <stdlib.h>

#define SHORTEST_PERIOD_NS (50 * MICROSECOND)
#define BUSY_PERIOD_NS (4 * MILLISECOND)
#define QUIET_PERIOD_NS (20 * MILLISECOND)

// process.launched counts down the quiet ticks that are left before the tick goes back to its long sleep.
enum { LINGER_TICKS = SECOND / QUIET_PERIOD_NS };

uint8_t pacing_on = PACING_ONCE;

static bool make_turns(struct card *card) {
  struct turns *fresh = LOAD(&card->turns) ? NULL : calloc(1, sizeof *fresh);
  if (!fresh) return LOAD(&card->turns);
  readings_begin(&fresh->readings);
  card_lock(card);
  if (!card->turns) STORE(&card->turns, fresh), fresh = NULL;
  card_unlock(card);
  free(fresh);
  return true;
}

static void set_on_board(struct card *card, bool is_on_board) {
  card_lock(card);
  struct turns *turns = card->turns;
  if (turns->is_on_board != is_on_board) turns->stated.group = 0, turns->readings.board->count = 0;
  STORE(&turns->is_on_board, is_on_board);
  card_unlock(card);
}

static void leave_board(struct card *card) {
  if (LOAD(&card->turns) && LOAD(&card->turns->is_on_board)) set_on_board(card, false), board_leave(card);
}

static bool has_own_cause(struct card *card) {
  card_lock(card);
  bool has_cause = compute_limits_of(card, machine_now_ns()).count || LOAD(&card->process->priority);
  card_unlock(card);
  return has_cause;
}

// Whether a compute limit or a priority is in play on the card, ours or another's.
static bool review_turns(struct card *card) {
  if (!has_own_cause(card) && !board_read(card, NULL)) return leave_board(card), false;
  if (!make_turns(card)) return false;
  set_on_board(card, board_join(card));
  turns_tick(card, machine_now_ns());
  return true;
}

static void set_unpaced(struct card *card, bool is_unpaced) {
  card_lock(card);
  card->was_unpaced |= is_unpaced;
  for (struct pacer *pacer = card->process->pacers; pacer && is_unpaced; pacer = pacer->next)
    pacer->follows_unpaced |= pacer->card == card;
  STORE(&card->is_unpaced, is_unpaced);
  card_unlock(card);
}

// A card comes into use when its first context is made, and is reviewed then. But a context that no hook saw made may
// show itself only by a launch, which therefore has to look: each one, if this process is known to make such contexts.
static enum pacing_need need_of_unused(struct card *card) {
  if (!has_own_cause(card)) return PACING_OFF;
  return LOAD(&card->process->has_unseen_contexts) ? PACING_ON : PACING_ONCE;
}

// One at a time, or the tick's older finding could replace that of a thread that has just come to a card.
void pacing_review(void) {
  struct process *process = this_process();
  struct section section = section_begin();
  lock_take(&process->reviewing);
  enum pacing_need need = PACING_OFF;
  uint32_t reviewed = 0;
  for (unsigned i = 0; i < LOAD(&process->card_count); i++) {
    struct card *card = &process->cards[i];
    if (LOAD(&card->in_use)) {
      set_unpaced(card, !review_turns(card));
      reviewed |= 1u << i;
      if (!card->is_unpaced) need = PACING_ON;
    } else {
      need = max64(need, need_of_unused(card));
    }
  }
  if (LOAD(&pacing_on) != need) STORE(&pacing_on, need);
  for (; reviewed; reviewed &= reviewed - 1) STORE(&process->cards[__builtin_ctz(reviewed)].is_reviewed, true);
  lock_drop(&process->reviewing);
  section_end(section);
}

const bool *pacing_unpaced_flag(const struct card *card) { return &card->is_unpaced; }

void pacing_expect_unseen_contexts(void) {
  if (!__atomic_exchange_n(&this_process()->has_unseen_contexts, true, __ATOMIC_SEQ_CST)) pacing_review();
}

// Without the lock, which the exiting thread may hold.
void pacing_leave(struct process *process) {
  for (unsigned i = 0; i < LOAD(&process->card_count); i++)
    if (LOAD(&process->cards[i].turns)) board_leave(&process->cards[i]);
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
  if (!make_turns(card)) return errno = saved, false;
  struct pacer *fresh = LOAD(pacer) ? NULL : calloc(1, sizeof *fresh);
  if (fresh) fresh->is_asynchronous = timer->is_asynchronous && timer->is_asynchronous();
  card_lock(card);
  bool first = fresh && !card->process->pacers;
  if (!*pacer && fresh) {
    fresh->next = card->process->pacers;
    fresh->card = card;
    fresh->timer = timer;
    fresh->follows_unpaced = card->was_unpaced;
    STORE(&card->process->pacers, fresh);
    STORE(pacer, fresh);
    fresh = NULL;
  }
  if (*pacer && (*pacer)->card != card) STORE(&(*pacer)->card, card);
  if (*pacer && (*pacer)->owner != owner) (*pacer)->owner = owner;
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
  for (struct pacer *pacer = LOAD(&process->pacers); pacer; pacer = pacer->next)
    pacer_collect_timings(pacer, machine_now_ns());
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

// When the tick must next look at work whose end others wait for.
static uint64_t next_update_ns(const struct process *process) {
  uint64_t next_ns = UINT64_MAX;
  for (unsigned i = 0; i < LOAD(&process->card_count); i++) {
    const struct turns *turns = LOAD(&process->cards[i].turns);
    next_ns = min64(next_ns, turns && LOAD(&turns->next_update_ns) ? LOAD(&turns->next_update_ns) : UINT64_MAX);
  }
  return next_ns;
}

void pacing_await(struct launch *launch) {
  struct card *card = launch->card = LOAD(&launch->pacer->card);
  struct process *process = card->process;
  launch->life = LOAD(&launch->pacer->life);
  // A thread that was cancelled in the driver would stay in the line, and collect for ever.
  struct section section = section_begin();
  for (uint64_t wait = 1; wait;) {
    if (LOAD(&process->launched) != LINGER_TICKS &&
        !__atomic_exchange_n(&process->launched, LINGER_TICKS, __ATOMIC_SEQ_CST))
      pacing_wake(process);
    if (begin_collecting(process)) {
      pacer_collect_timings(launch->pacer, machine_now_ns());
      pacing_resume();
    }
    if ((wait = pacer_admit(launch, machine_now_ns()))) sleep_ns(wait);
  }
  section_end(section);
  uint64_t update_ns = LOAD(&card->turns->next_update_ns);
  if (update_ns && update_ns + MILLISECOND < LOAD(&process->tick_wakes_ns))
    STORE(&process->tick_wakes_ns, 0), pacing_wake(process);
}

void pacing_sleep(struct process *process, uint64_t longest_ns) {
  uint32_t wakes = LOAD(&process->wakes), left = LOAD(&process->launched);
  uint64_t now = machine_now_ns();
  if (left) longest_ns = min64(longest_ns, left >= LINGER_TICKS - 1 ? BUSY_PERIOD_NS : QUIET_PERIOD_NS);
  if (left) longest_ns = min64(longest_ns, max64(minus(next_update_ns(process), now), SHORTEST_PERIOD_NS));
  STORE(&process->tick_wakes_ns, now + longest_ns);
  futex(&process->wakes, FUTEX_WAIT, wakes, longest_ns);
}

void pacing_wake(struct process *process) {
  ADD(&process->wakes, 1);
  futex(&process->wakes, FUTEX_WAKE, 1, 0);
}

void pacing_tick(struct process *process) {
  uint32_t left = LOAD(&process->launched);
  if (LOAD(&process->pacers) && begin_collecting(process)) {
    collect_all_timings(process);
    pacing_resume();
  }
  for (struct card *card = process->cards; card < process->cards + LOAD(&process->card_count); card++) {
    if (!LOAD(&card->turns)) continue;
    struct compute_limits limits = turns_tick(card, machine_now_ns());
    check_utilisation_if_due(card, &limits, machine_now_ns());
  }
  if (left && !has_queued(process)) CAS(&process->launched, &left, left - 1);
}
