// Deciding when a launch may go.
#include "pacing/pacer.h"
#include "pacing/following.h"
#include "pacing/overdue.h"
#include "pacing/permit.h"
#include "pacing/queue.h"
#include "pacing/service.h"
#include "quota/charges.h"

#define UNTIMED_NS MILLISECOND // the most work, or time, between timed launches
enum { UNTIMED_WHILE_LOW = 7 };
#define LONG_LAUNCH_NS MILLISECOND // such launches keep their place in the line
#define LINE_POLL_NS (MILLISECOND / 4)
#define STALLED_GUESS_NS (100 * MICROSECOND)
#define SURPRISE_MEMORY_NS (10 * SECOND)
#define GANG_POLL_NS (50 * MICROSECOND)
#define PAUSE_POLL_NS MILLISECOND // for a rival's pause
#define SHORTEST_SLEEP_NS (20 * MICROSECOND)
#define LONGEST_SLEEP_NS (5 * MILLISECOND)

static void note_launcher(const struct launch *launch, const struct compute_limits *limits, uint64_t now) {
  struct pacer *pacer = launch->pacer;
  pacer_note_lane(pacer, launch->lane);
  if (LOAD(&limits->budget->launcher) != limits->slot)
    STORE(&limits->budget->launcher, limits->slot), pacer->switched = true;
  if (pacer->switched) pacer->switched_ns = now;
  pacer->switched = false;
}

// A launch as it is being decided on.
struct request {
  struct launch *launch;
  struct compute_limits limits;
  struct backlog backlog;
  struct estimate estimate;
  uint64_t depth_ns; // of the queue
  uint64_t start_ns; // by when the budgets must have earned what was drawn before
  bool is_low;       // they have little left
  bool is_scarce;    // they have run out of late, or the launch must wait for turns
  bool is_held;      // by the limits, the turns or the line, though it may follow another rank
  bool is_passing, is_guessed, is_let_through, is_called;
  bool has_looked, must_look; // at the board, just now
};

static void describe(struct request *request, uint64_t now) {
  struct pacer *pacer = request->launch->pacer;
  const struct compute_limits *limits = &request->limits;
  const struct turns *turns = pacer->card->turns;
  request->is_scarce =
      turns->has_run_out || (turns->standing.takes_turns && turns->standing.busy_rivals && turns->habits.is_heavy);
  request->backlog = backlog_of(pacer);
  request->estimate =
      costs_estimate(&pacer->costs, request->launch->key, request->is_scarce, budget_longest(limits->budget, now));
  request->depth_ns = permit_queue_ns(turns, limits, now);
  request->is_low = compute_is_low(limits, now);
  // Work that can't start can't be timed either, and a guess for each of a thousand launches would take minutes to
  // earn.
  if (!request->estimate.is_known && pacer->is_stalled && !request->backlog.is_running)
    request->estimate.expected_ns = min64(request->estimate.expected_ns, STALLED_GUESS_NS);
  // What will be earned while the queue runs can be spent already, so that a burst is not held up. There is a bound, by
  // which a job that wants all of the card comes down to its share within a second.
  uint64_t most_ahead_ns = (100 - compute_lowest_percent(limits)) * SECOND / 400;
  request->start_ns = now + (turns->has_run_out ? 0 : min64(request->backlog.expected_ns, most_ahead_ns));
}

static uint64_t drawn_ns(const struct request *request) {
  return request->estimate.expected_ns + (request->is_passing ? 0 : request->estimate.margin_ns);
}

static enum following following_of(const struct request *request, bool is_held, uint64_t now) {
  const struct pacer *pacer = request->launch->pacer;
  if (!request->limits.gang) return AS_PERMITTED;
  struct follower launch = {.work_ns = request->estimate.expected_ns,
                            .drains_ns = pacer->drains_ns,
                            .is_idle = !request->backlog.timings,
                            .is_late = request->backlog.is_late,
                            .is_outranked = pacer->card->turns->standing.has_higher,
                            .is_held = is_held};
  return following_decide(&request->limits, &pacer->card->turns->member, &launch, now);
}

// Zero if the limits, the turns and the line let the launch go; it has then been paid for. Else it is in the line.
static uint64_t draw(struct request *request, uint64_t now) {
  struct launch *launch = request->launch;
  const struct compute_limits *limits = &request->limits;
  const struct estimate *estimate = &request->estimate;
  struct turns *turns = launch->pacer->card->turns;
  uint64_t own_rest_ns = compute_draw(limits, 0, turns_save(turns), now, request->start_ns);
  uint64_t rest_ns = gang_rest_ns(limits, own_rest_ns, now);
  struct permit permit = permit_for(turns, limits, estimate, rest_ns, now);
  request->is_passing = permit.is_passing, request->is_guessed = permit.is_guessed;
  uint64_t wait = permit.wait_ns;
  if (!wait && !request->has_looked && turns_must_look(turns, permit.is_passing, now)) return request->must_look = true;
  if (!wait && turns->line && turns->line != launch && drawn_ns(request) >= LONG_LAUNCH_NS) wait = LINE_POLL_NS;
  enum following following = following_of(request, wait && !permit.is_early, now);
  request->is_held = wait;
  if (following == FOLLOWS)
    compute_correct(limits, drawn_ns(request), now), wait = 0;
  else if (following == WAITS_FOR_RANK)
    wait = wait ?: GANG_POLL_NS;
  else if (!wait)
    wait = rest_ns = compute_draw(limits, drawn_ns(request), turns_save(turns), now, request->start_ns);
  if (rest_ns) STORE(&limits->budget->emptied_ns, now);
  // A rest that a refund may end at any moment is not stated as one, or a rival would take the card meanwhile.
  uint64_t margins_ns = request->backlog.margin_ns + (turns->standing.sibling_runs ? estimate->margin_ns : 0);
  bool is_unsure =
      estimate->expected_ns < LONG_LAUNCH_NS && rest_ns * compute_lowest_percent(limits) / 100 < margins_ns;
  if (wait)
    turns_hold(turns, launch, is_unsure ? min64(rest_ns, 1) : rest_ns, now), launch->was_held |= !permit.is_early;
  // The others take such a launch to be next, and a sibling's refund may let it go at any moment.
  return turns->standing.sibling_runs && (is_unsure || permit.is_early) ? min64(wait, LINE_POLL_NS) : wait;
}

static void note_release(const struct request *request, uint64_t now) {
  const struct launch *launch = request->launch;
  const struct compute_limits *limits = &request->limits;
  if (now == launch->arrived_ns && !request->is_let_through) return;
  for (unsigned i = 0; i < limits->count; i++) ADD(&limits->levels[i].budget->held_ns, now - launch->arrived_ns);
  if (!limits->count && launch->was_held) ADD(&limits->budget->held_ns, now - launch->arrived_ns);
  if (!launch->was_held && !request->is_let_through) return;
  STORE(&limits->header->released_ns, launch->pacer->released_ns = now);
  launch->pacer->released_lane = request->is_let_through ? ~launch->lane : launch->lane;
}

// An untimed launch might be long, or overlap another, or wait for one that we hold. Beside a rival's work, it would
// also hide whether a job with little queued then waits for the card or pauses.
static bool must_time_next(const struct request *request, uint64_t now) {
  const struct pacer *pacer = request->launch->pacer;
  const struct standing *standing = &pacer->card->turns->standing;
  bool has_rival = standing->takes_turns && standing->busy_rivals, is_dry = !request->backlog.timings;
  bool passes_briefly = request->is_passing && request->limits.count && request->backlog.expected_ns < PAUSE_NS;
  if (request->is_let_through || request->limits.gang || request->backlog.is_late || standing->higher_is_busy)
    return true;
  if (request->is_scarce && gang_is_possible(&request->limits, now)) return true;
  bool may_overlap = standing->siblings_at_work || company_overlaps(pacer, now);
  if (has_rival && (may_overlap || ((is_dry || passes_briefly) && standing->other_is_at_work))) return true;
  return request->is_low && (is_dry || is_within(pacer->switched_ns, SWITCH_MEMORY_NS, now) ||
                             is_within(pacer->surprised_ns, SURPRISE_MEMORY_NS, now));
}

static void allow_untimed(const struct request *request, uint64_t now) {
  struct pacer *pacer = request->launch->pacer;
  pacer->passes = must_time_next(request, now) ? 0 : request->is_low ? UNTIMED_WHILE_LOW : MOST_UNTIMED;
  pacer->passes_until_ns =
      min64(pacer->drains_ns + UNTIMED_NS, request->depth_ns ? now + request->depth_ns : UINT64_MAX);
}

static struct timing *free_timing(struct pacer *pacer) {
  for (struct timing *timing = pacer->timings; timing < pacer->timings + PACER_TIMINGS; timing++)
    if (timing->state == TIMING_FREE) return timing;
  return NULL;
}

static void open_timing(const struct request *request, uint64_t now) {
  struct launch *launch = request->launch;
  struct pacer *pacer = launch->pacer;
  const struct estimate *estimate = &request->estimate;
  struct timing *timing = launch->timing = free_timing(pacer);
  if (!timing) {
    compute_correct(&request->limits, estimate->expected_ns - drawn_ns(request), now);
    compute_count(&request->limits, estimate->expected_ns);
    pacer->untimed_ns += estimate->expected_ns;
    return;
  }
  *timing = (struct timing){.start = timing->start,
                            .end = timing->end,
                            .state = TIMING_OPEN,
                            .may_wait = launch->may_wait,
                            .is_passing = request->is_passing,
                            .is_guessed = request->is_guessed,
                            .is_let_through = request->is_let_through,
                            .is_called = request->is_called,
                            .is_ganged = request->limits.gang,
                            .is_suspect = estimate->is_suspect,
                            .is_first = !estimate->is_known,
                            .key = launch->key,
                            .lane = launch->lane,
                            .expected_ns = estimate->expected_ns,
                            .due_ns = overdue_after_ns(pacer, &request->limits, estimate, now),
                            .steady_ns = overdue_steady_ns(pacer, &request->limits, estimate, now),
                            .longest_ns = estimate->longest_ns,
                            .drawn_ns = estimate->expected_ns,
                            .margin_ns = drawn_ns(request) - estimate->expected_ns,
                            .untimed_ns = pacer->untimed_ns,
                            .untimed = pacer->untimed,
                            .launches_before = pacer->card->turns->member.launches,
                            .worst_ns = max64(estimate->worst_ns, estimate->expected_ns + pacer->untimed_ns),
                            .launched_ns = now};
  pacer->opened++;
  pacer->untimed_ns = pacer->untimed = 0;
  costs_note_timed(&pacer->costs, launch->key);
}

static void let_go(const struct request *request, uint64_t now) {
  struct pacer *pacer = request->launch->pacer;
  struct turns *turns = pacer->card->turns;
  uint64_t dry_ns = minus(request->launch->arrived_ns, pacer->drains_ns);
  habits_note_precedent(turns, request->backlog.timings ? AFTER_QUEUED
                               : pacer->untimed         ? AFTER_UNTIMED
                               : dry_ns < PAUSE_NS      ? AFTER_ENDED
                                                        : AFTER_PAUSE);
  if (dry_ns < PAUSE_NS) habits_note_work(turns, request->estimate.expected_ns, dry_ns);
  turns_go(turns, request->launch, request->is_passing, now);
  if (request->is_guessed) turns->guessed_ns = now, turns->self.is_guessing = true;
  service_charge(turns, &request->limits, request->estimate.expected_ns);
  turns_queue(turns, &request->limits, drawn_ns(request), false, now);
  pacer->drains_ns = max64(pacer->drains_ns, now) + request->estimate.expected_ns;
  note_release(request, now);
  allow_untimed(request, now);
  open_timing(request, now);
}

static uint64_t admit(struct request *request, uint64_t now) {
  struct launch *launch = request->launch;
  const struct compute_limits *limits = &request->limits;
  struct turns *turns = launch->card->turns;
  // What joins a queue that was made before there was a limit is no more to blame than the rest of it.
  if (launch->pacer->is_stalled && launch->pacer->follows_unpaced) return turns_go(turns, launch, false, now), 0;
  uint64_t wait = queue_wait(launch, &request->backlog, request->depth_ns, request->estimate.expected_ns, now);
  if (!wait) wait = draw(request, now);
  if (request->must_look) return wait;
  bool is_eager =
      !limits->gang && (!turns->standing.has_higher || (launch->was_held && !turns->standing.higher_is_busy));
  enum awaited awaited = wait ? overdue_awaits(launch, limits, is_eager, now) : NOT_AWAITED;
  if (wait && !awaited) return launch->pacer->passes = 0, wait;
  if ((request->is_let_through = wait)) compute_correct(limits, drawn_ns(request), now);
  if ((request->is_called = awaited == AWAITED_ELSEWHERE))
    gang_note_call(limits, &turns->member, queue_oldest(launch->pacer), now);
  turns->member.trails = request->is_held || request->is_let_through;
  let_go(request, now);
  gang_note_launches(limits, &turns->member, 1);
  return 0;
}

// A refund, a new limit, a rival's pause or a kernel that waits for this launch may come at any time, and the end of
// our work may be the start of another's turn.
static uint64_t longest_sleep_ns(const struct request *request, uint64_t now) {
  const struct pacer *pacer = request->launch->pacer;
  const struct turns *turns = pacer->card->turns;
  uint64_t waited_ns = now - request->launch->arrived_ns, sleep_ns = LONGEST_SLEEP_NS;
  if (pacer->queued || pacer->drains_ns > now) sleep_ns = poll_ns(pacer->drains_ns, now);
  if (pacer->queued && turns->standing.takes_turns && turns->self.state == TURN_RUNNING)
    sleep_ns = min64(sleep_ns, LATEST_NEWS_NS);
  if (request->limits.gang && (waited_ns < QUANTUM_NS || following_is_likely(&request->limits, now)))
    sleep_ns = min64(sleep_ns, 4 * GANG_POLL_NS);
  if (turns_save(turns)) sleep_ns = min64(sleep_ns, PAUSE_POLL_NS);
  bool is_unsure = pacer->queued && request->estimate.margin_ns;
  return min64(sleep_ns, waited_ns / (is_unsure ? 16 : 2) + SHORTEST_SLEEP_NS);
}

static uint64_t try_admit(struct request *request, uint64_t now) {
  struct pacer *pacer = request->launch->pacer;
  struct card *card = request->launch->card;
  turns_look(card, request->has_looked ? LOOK_NOW : LOOK_FOR_LAUNCH, now);
  card_lock(card);
  if (launch_is_orphan(request->launch)) return turns_leave_line(card->turns, request->launch), card_unlock(card), 0;
  request->limits = compute_limits_of(card, now);
  pacer_pay_untimed(pacer, &request->limits, now);
  turns_update(card, &request->limits, now);
  note_launcher(request->launch, &request->limits, now);
  describe(request, now);
  uint64_t wait = admit(request, now);
  if (!request->must_look) turns_state(card, &request->limits, now);
  wait = min64(wait, longest_sleep_ns(request, now));
  card_unlock(card);
  return wait;
}

uint64_t pacer_admit(struct launch *launch, uint64_t now) {
  if (!launch->arrived_ns) launch->arrived_ns = now;
  struct request request = {.launch = launch};
  uint64_t wait = try_admit(&request, now);
  return request.must_look ? try_admit(&(struct request){.launch = launch, .has_looked = true}, now) : wait;
}
