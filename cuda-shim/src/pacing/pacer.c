// Deciding when a launch may go.
#include "pacing/pacer.h"
#include "pacing/compute_limits.h"
#include "quota/charges.h"

#define FIRST_GUESS_NS (40 * MILLISECOND) // high, so that processes that start together don't all launch blind
#define CREDIT_NS MILLISECOND             // drawn beyond a short kernel's cost, for the fast path
#define QUEUE_NS (200 * MILLISECOND)      // the most work that may be queued: a launch can't be recalled
#define QUEUE_WAIT_NS (200 * MILLISECOND) // after which what is queued is taken to wait for us

void pacer_count_untimed(struct pacer *pacer, const struct compute_limits *limits) {
  if (!pacer->uncounted_ns) return;
  compute_count(limits, pacer->uncounted_ns);
  pacer->untimed_ns += pacer->uncounted_ns;
  pacer->uncounted_ns = 0;
}

static struct timing *queued_timing(struct pacer *pacer, unsigned i) { return &pacer->timings[pacer->queue[i]]; }

struct backlog {
  uint64_t count, expected_ns, worst_ns;
  bool running; // some of it has been seen on the card
};

static struct backlog backlog_of(struct pacer *pacer) {
  struct backlog backlog = {0};
  for (unsigned i = 0; i < pacer->queued; i++) {
    const struct timing *timing = queued_timing(pacer, i);
    backlog.running |= LOAD(&timing->seen_running_ns);
    backlog.count++;
    backlog.expected_ns += timing->queued_ns;
    backlog.worst_ns += timing->worst_ns;
  }
  return backlog;
}

// How long to wait for the queue. Queued work that does not advance may be waiting for this launch, so the wait is
// bounded.
static uint64_t queue_wait(struct launch *launch, struct backlog backlog, uint64_t now) {
  struct pacer *pacer = launch->pacer;
  if (pacer->stalled || backlog.count < 2 || (backlog.worst_ns <= QUEUE_NS && backlog.count < PACER_TIMINGS - 8))
    return launch->blocked_ns = 0;
  if (!launch->blocked_ns) launch->blocked_ns = now;
  uint64_t waited_ns = now - launch->blocked_ns;
  if (waited_ns < backlog.expected_ns + QUEUE_WAIT_NS) return QUEUE_WAIT_NS;
  pacer->stalled = true;
  return 0;
}

static bool lane_is_empty(const struct launch *launch) {
  for (unsigned i = 0; i < launch->pacer->queued; i++)
    if (queued_timing(launch->pacer, i)->lane == launch->lane) return false;
  return true;
}

// A kernel that runs too long may be waiting for one that we hold, on another stream or in another rank. Holding that
// one would keep the card busy, run up the debt, and lengthen the next wait. So a stream with nothing queued goes on.
static bool is_awaited(const struct launch *launch, const struct compute_limits *limits) {
  return LOAD(&limits->header->overdue_ns) > launch->arrived_ns && lane_is_empty(launch);
}

// What will be earned while `queued_ns` of work runs can be spent already, so that a burst is not held up. There is a
// bound, by which a job that wants all of the card comes down to its share within a second.
static uint64_t budget_wait(struct launch *launch, const struct compute_limits *limits, uint64_t work_ns,
                            uint64_t queued_ns, uint64_t now) {
  uint64_t ahead_ns = min64(queued_ns, (100 - compute_lowest_percent(limits)) * SECOND / 400);
  uint64_t wait = compute_draw(limits, work_ns, now, now + ahead_ns);
  if (wait) STORE(&limits->budget->emptied_ns, now);
  if (!wait || !(launch->over_budget = is_awaited(launch, limits))) return wait;
  compute_correct(limits, work_ns, now);
  return 0;
}

static struct timing *free_timing(struct pacer *pacer) {
  for (struct timing *timing = pacer->timings; timing < pacer->timings + PACER_TIMINGS; timing++)
    if (timing->state == TIMING_FREE) return timing;
  return NULL;
}

static void note_release(struct launch *launch, const struct compute_limits *limits, uint64_t now) {
  if (now == launch->arrived_ns) return;
  for (unsigned i = 0; i < limits->count; i++) ADD(&limits->levels[i].budget->held_ns, now - launch->arrived_ns);
  STORE(&limits->header->released_ns, launch->pacer->released_ns = now);
  launch->pacer->released_lane = launch->lane;
}

// A kernel's first timings say little of its spread: in a group that has long ones, it may be one of them.
static bool is_suspect(const struct cost *cost, const struct ledger_budget *budget, uint64_t now) {
  return cost->samples < 8 || (cost->samples < 32 && budget_longest(budget, now) > 9 * MILLISECOND);
}

static uint64_t margin(const struct cost *cost, bool likely_invalid) {
  uint64_t spread_ns = min64(4 * cost->spread_ns, minus(cost->longest_ns, cost->mean_ns));
  return min64(max64(spread_ns, likely_invalid ? minus(FIRST_GUESS_NS, cost->mean_ns) : 0), FIRST_GUESS_NS);
}

// What a timed launch, with the untimed ones about it, counts for in the queue. The fewer launches have been timed,
// the fewer may be queued: the long ones may be yet to come.
static uint64_t feared(const struct pacer *pacer, const struct cost *cost, bool known, uint64_t expected_ns) {
  if (!known) return max64(expected_ns, QUEUE_NS / 2 + 1);
  return max64(max64(expected_ns, cost->longest_ns / 2), 4 * QUEUE_NS * (1 + cost->untimed) / (pacer->samples + 6));
}

static uint64_t admit(struct launch *launch, uint64_t now) {
  struct pacer *pacer = launch->pacer;
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  if (!limits.limited) return 0;
  pacer_count_untimed(pacer, &limits);
  pacer_note_lane(pacer, launch->lane);
  uint64_t self = limits.slot;
  if (LOAD(&limits.budget->launcher) != self) STORE(&limits.budget->launcher, self), pacer->switched = true;
  if (pacer->switched) pacer->switched_ns = now;
  pacer->switched = false;
  pacer->dense = now - pacer->switched_ns < SECOND && compute_is_low(&limits, now);

  struct cost *cost = pacer_cost(pacer, launch->key);
  bool known = cost->key == launch->key, likely_invalid = !known || is_suspect(cost, limits.budget, now);
  uint64_t expected_ns = known ? cost->mean_ns : pacer->new_kernel_ns ? pacer->new_kernel_ns : FIRST_GUESS_NS;
  // Work that can't start can't be timed either, and a guess for each of a thousand launches would take minutes to
  // earn.
  struct backlog backlog = backlog_of(pacer);
  if (!known && pacer->stalled && !backlog.running) expected_ns = min64(expected_ns, 100 * MICROSECOND);
  bool timed = !known || !cost->untimed || pacer->dense;
  uint64_t credit_ns =
      !pacer->dense && expected_ns < CREDIT_NS / 2 && pacer->credit_ns < (int64_t)CREDIT_NS / 2 ? CREDIT_NS : 0;
  // A kernel that is new, or while the budget is tight one whose length varies, pays for a long run and is refunded.
  bool tight = now - LOAD(&limits.budget->emptied_ns) < SECOND / 2;
  // New kernels are treated cautiously only at first, or a job with thousands would have one in flight at a time.
  bool unverified = likely_invalid && pacer->samples < 1024;
  uint64_t margin_ns = known && timed && (tight || cost->samples < 8) ? margin(cost, unverified) / (tight ? 1 : 2) : 0;
  uint64_t drawn_ns = budget_scaled(limits.budget, expected_ns + margin_ns);
  uint64_t wait = queue_wait(launch, backlog, now); // also while the limit rests, or it could not come back in time
  if (!wait)
    wait = budget_wait(launch, &limits, drawn_ns + budget_scaled(limits.budget, credit_ns),
                       tight ? 0 : budget_scaled(limits.budget, backlog.expected_ns), now);
  if (wait) return wait;

  note_release(launch, &limits, now);
  pacer->credit_ns += credit_ns;
  if (!timed || !(launch->timing = free_timing(pacer))) {
    pacer->uncounted_ns += expected_ns;
    return 0;
  }
  // A kernel is timed about once for each millisecond that it may run, and more often until it is well known.
  if (known) cost->untimed = min64(min64(MILLISECOND / (cost->longest_ns + 1), cost->samples / 16), 127);
  *launch->timing = (struct timing){
      .start = launch->timing->start,
      .end = launch->timing->end,
      .state = TIMING_OPEN,
      .over_budget = launch->over_budget,
      .key = launch->key,
      .lane = launch->lane,
      .expected_ns = expected_ns,
      .due_ns = 2 * max64(known ? cost->longest_ns : expected_ns, budget_longest(limits.budget, now)) +
                (likely_invalid ? 150 : 1) * MILLISECOND,
      .drawn_ns = drawn_ns,
      .queued_ns = expected_ns + pacer->untimed_ns,
      .worst_ns = feared(pacer, cost, known, expected_ns + pacer->untimed_ns),
      .launched_ns = now,
  };
  pacer->untimed_ns = 0;
  return 0;
}

uint64_t pacer_admit(struct launch *launch, uint64_t now) {
  if (!launch->arrived_ns) launch->arrived_ns = now;
  card_lock(launch->pacer->card);
  uint64_t wait = admit(launch, now);
  // A refund, a new limit or a kernel that waits for this one may come at any time.
  uint64_t longest = launch->pacer->queued ? MILLISECOND : 5 * MILLISECOND;
  card_unlock(launch->pacer->card);
  return min64(min64(wait, longest), (now - launch->arrived_ns) / 2 + 50 * MICROSECOND);
}

// A launch that can't be timed stays charged at what was expected; one that failed is refunded.
static void abandon(struct launch *launch, bool launched, uint64_t now) {
  struct pacer *pacer = launch->pacer;
  card_lock(pacer->card);
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  if (launched) compute_count(&limits, launch->timing->expected_ns);
  if (!launched) compute_correct(&limits, -launch->timing->drawn_ns, now);
  launch->timing->state = TIMING_FREE;
  card_unlock(pacer->card);
  launch->timing = NULL;
}

void pacer_end(struct launch *launch, enum launch_end end, uint64_t now) {
  struct pacer *pacer = launch->pacer;
  if (end != LAUNCH_TIMED) return abandon(launch, end == LAUNCH_UNTIMED, now);
  card_lock(pacer->card);
  launch->timing->state = TIMING_QUEUED;
  pacer->queue[pacer->queued] = launch->timing - pacer->timings;
  STORE(&pacer->queued, pacer->queued + 1);
  card_unlock(pacer->card);
}

void pacer_forget(struct pacer *pacer) {
  STORE(&pacer->queued, 0);
  memset(&pacer->credit_ns, 0, sizeof *pacer - offsetof(struct pacer, credit_ns));
}
