// Reading how long launches took, and settling for it.
#include "ledger/timeline.h"
#include "pacing/gang.h"
#include "pacing/overdue.h"
#include "pacing/pacer.h"
#include "pacing/queue.h"
#include "pacing/service.h"
#include "quota/charges.h"

// Untimed work that held up a timed launch for this much longer than expected is charged for it, up to a bound, since a
// copy or another stream may have been the cause.
#define SURPRISE_NS (5 * MILLISECOND)
#define MOST_SURPRISE_NS (100 * MILLISECOND)
#define MOST_HOST_NS (20 * MICROSECOND)
#define AXIS_ERROR_NS (2 * MILLISECOND) // of the host's instants on it, where no launch has found the card idle
#define LONG_RUN_NS (5 * MILLISECOND)   // beyond what was drawn
#define START_NS MILLISECOND            // within which a launch starts, unless it waits for something

static uint64_t claim(const struct pacer *pacer, const struct compute_limits *limits, int64_t start_ns, int64_t end_ns,
                      uint64_t now) {
  if (start_ns >= end_ns) return 0;
  if (!limits) return end_ns - start_ns;
  return timeline_claim(limits->timeline, min64(end_ns + pacer->host_offset_ns, now), end_ns - start_ns, pacer->sharers,
                        now);
}

// Adds a span to those already charged, which are kept in order, and gives how much of it is new: to this context
// exactly, and then, unless `limits` is NULL, to the group by its coarser timeline.
static uint64_t add_span(struct pacer *pacer, const struct compute_limits *limits, struct span fresh, uint64_t now) {
  struct span *spans = pacer->spans;
  if (pacer->span_count == PACER_SPANS) memmove(spans, spans + 1, --pacer->span_count * sizeof *spans);
  unsigned first = pacer->span_count, last;
  while (first && spans[first - 1].end_ns >= fresh.start_ns) first--;
  uint64_t new_ns = 0;
  int64_t from_ns = fresh.start_ns;
  for (last = first; last < pacer->span_count && spans[last].start_ns <= fresh.end_ns; from_ns = spans[last++].end_ns)
    new_ns += claim(pacer, limits, from_ns, spans[last].start_ns, now);
  new_ns += claim(pacer, limits, from_ns, fresh.end_ns, now);

  if (last > first && spans[first].end_ns > fresh.start_ns + (int64_t)MARK_ERROR_NS) pacer->overlapped_ns = now;
  if (last > first && spans[first].start_ns < fresh.start_ns) fresh.start_ns = spans[first].start_ns;
  if (from_ns > fresh.end_ns) fresh.end_ns = from_ns;
  memmove(&spans[first + 1], &spans[last], (pacer->span_count - last) * sizeof *spans);
  spans[first] = fresh;
  pacer->span_count += 1 - (last - first);
  return new_ns;
}

// The driver gives times as floats, so the anchor moves on before they grow coarse.
static bool place(struct pacer *pacer, struct timing *timing, struct span *span) {
  int64_t length_ns, since_ns = 0;
  if (!pacer->timer->elapsed(pacer->owner, timing->start, timing->end, &length_ns) || length_ns < 0) return false;
  if (pacer->anchor && !pacer->timer->elapsed(pacer->owner, pacer->anchor, timing->end, &since_ns)) return false;
  *span = (struct span){pacer->anchor_ns + since_ns - length_ns, pacer->anchor_ns + since_ns};
  // No launch starts before it is made, and one on an idle card starts at once. Nor had it ended when it was last seen.
  int64_t offset_ns = timing->launched_ns - span->start_ns, by_end_ns = timing->seen_pending_ns - span->end_ns;
  if (timing->seen_pending_ns && by_end_ns > offset_ns) offset_ns = by_end_ns;
  if (!pacer->anchor || offset_ns > pacer->host_offset_ns) pacer->host_offset_ns = offset_ns;
  if (!pacer->anchor || since_ns > (int64_t)SECOND) {
    void *spare = pacer->anchor;
    pacer->anchor = timing->end;
    pacer->anchor_ns = span->end_ns;
    pacer->host_offset_ns -= since_ns / 10000; // the two clocks drift, and the next launches will raise it again
    timing->end = spare;
  }
  return true;
}

// Whether a kernel can have waited for nothing on this card but the next launch on its own stream.
static bool is_sole_lane(const struct pacer *pacer, uint64_t now) {
  return !pacer->card->turns->standing.group_is_busy && !company_overlaps(pacer, now);
}

static bool ran_out_of_turn(const struct pacer *pacer, const struct timing *timing) {
  return timing->is_passing || pacer->card->turns->standing.higher_is_busy;
}

// A kernel that waited for one that we held must not teach us that it is long, so only the part after that counts.
static uint64_t own_length(const struct pacer *pacer, const struct timing *timing, struct span span, uint64_t now) {
  int64_t released_ns = timing->released_ns - pacer->host_offset_ns;
  // Out of turn any span may be long, and nothing would put right a length that was cut by chance.
  int64_t usual_ns = timing->is_first                 ? LONG_RUN_NS
                     : ran_out_of_turn(pacer, timing) ? INT64_MAX
                                                      : 2 * timing->expected_ns;
  bool is_long = timing->late_ns || span.end_ns - span.start_ns > usual_ns;
  // One that waited for the next launch on its own stream ends as soon as it has the card again.
  int64_t soon_ns = AXIS_ERROR_NS + (pacer->card->turns->standing.other_is_at_work ? RETURN_NS : 0);
  bool went_on = timing->is_followed && is_sole_lane(pacer, now) && span.end_ns > released_ns + soon_ns;
  bool is_cut = is_long && !went_on && timing->released_ns && released_ns > span.start_ns &&
                released_ns < span.end_ns + (int64_t)AXIS_ERROR_NS;
  return is_cut ? max64(span.end_ns > released_ns ? span.end_ns - released_ns : 0, 1)
                : (uint64_t)(span.end_ns - span.start_ns);
}

// How long the launch waited on its stream beyond what the untimed ones before it should have taken.
static struct span unexplained_before(const struct pacer *pacer, const struct timing *timing, struct span span) {
  int64_t from_ns = timing->launched_ns - pacer->host_offset_ns;
  if (pacer->span_count && pacer->spans[pacer->span_count - 1].end_ns > from_ns)
    from_ns = pacer->spans[pacer->span_count - 1].end_ns;
  int64_t length_ns = timing->untimed ? span.start_ns - from_ns - timing->untimed_ns : 0;
  if (length_ns < (int64_t)SURPRISE_NS) length_ns = 0;
  return (struct span){span.start_ns - min64(length_ns, MOST_SURPRISE_NS), span.start_ns};
}

// On an idle stream the start is marked before the launch call has done its work on the host, which for a first launch
// includes loading the kernel. For others little is taken off, since the thread may have been preempted after the call.
static struct span after_host_time(struct pacer *pacer, const struct timing *timing, struct span span) {
  int64_t host_ns = timing->returned_ns - pacer->host_offset_ns - span.start_ns;
  uint64_t length_ns = span.end_ns - span.start_ns;
  uint64_t most_ns = timing->is_first ? length_ns : min64(length_ns / 2, MOST_HOST_NS);
  // Behind a slow host every span is as long as the call, whatever its kernel took. One that was queued tells more.
  struct cost *cost = cost_of(&pacer->costs, timing->key);
  if (cost->key == timing->key) {
    if (host_ns <= 0 && length_ns <= UNBROKEN_NS) cost->queued_ns = length_ns;
    if (cost->queued_ns <= length_ns) most_ns = min64(most_ns, length_ns - cost->queued_ns);
  }
  if (!pacer->is_asynchronous || host_ns <= 0) return span;
  if (!timing->is_first) habits_note_work(pacer->card->turns, 0, min64(host_ns, most_ns));
  span.start_ns += min64(host_ns, most_ns);
  return span;
}

// Such a launch is charged what its kernel usually is. That allows for overlap with other streams, but not for a
// sibling in the group's turn, whose span holds this work too.
static uint64_t measure_out_of_turn(struct pacer *pacer, const struct compute_limits *limits,
                                    const struct timing *timing, struct span span, uint64_t own_ns, uint64_t now) {
  add_span(pacer, NULL, span, now);
  bool overlaps = company_overlaps(pacer, now);
  const struct standing *standing = &pacer->card->turns->standing;
  enum beside beside = overlaps ? BESIDE_STREAMS : standing->group_is_busy ? BESIDE_SIBLINGS : BESIDE_NOTHING;
  uint64_t work_ns = costs_learn_bound(&pacer->costs, timing->key, own_ns, beside, now);
  // A short kernel ran just before its end. A long one may have been broken for a sibling that passed too.
  if (overlaps || !(work_ns <= UNBROKEN_NS ? standing->group_is_busy : standing->sibling_runs)) return work_ns;
  return claim(pacer, limits, span.end_ns - work_ns, span.end_ns, now);
}

// Gives what the launch is charged, with any surprise before it.
static uint64_t measure(struct pacer *pacer, const struct compute_limits *limits, const struct timing *timing,
                        struct span span, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  company_review(pacer);
  pacer->sharers = 1 + timing->siblings_ns / (1.0 + minus(timing->seen_pending_ns, timing->seen_running_ns));
  span = after_host_time(pacer, timing, span);
  uint64_t own_ns = own_length(pacer, timing, span, now);
  if (timing->is_first && is_sole_lane(pacer, now) && own_ns < (uint64_t)(span.end_ns - span.start_ns))
    costs_expect_long(&pacer->costs, span.end_ns - span.start_ns);
  if (timing->is_guessed)
    return costs_guess(&pacer->costs, timing->key, own_ns, company_guess(turns, timing, own_ns, now), now);
  if (ran_out_of_turn(pacer, timing)) return measure_out_of_turn(pacer, limits, timing, span, own_ns, now);

  struct span surprise = unexplained_before(pacer, timing, span);
  uint64_t surprise_ns = 0;
  if (surprise.start_ns < surprise.end_ns)
    surprise_ns = add_span(pacer, limits, surprise, now), pacer->surprised_ns = now;
  uint64_t span_ns = add_span(pacer, limits, span, now);
  // What has brought a gang back together says nothing of its kernel.
  if (timing->late_ns && timing->was_ganged) return surprise_ns + span_ns;
  uint64_t work_ns = company_own_work(pacer, timing, span, span_ns, now);
  budget_note_length(limits->budget, min64(work_ns, own_ns), now);
  costs_learn(&pacer->costs, timing->key, min64(work_ns, own_ns), own_ns, now);
  cost_of(&pacer->costs, timing->key)->has_waited |=
      timing->is_followed && own_ns < (uint64_t)(span.end_ns - span.start_ns);
  turns->clean_ns = now;
  return work_ns + company_own_surprise(pacer, timing, surprise_ns, now);
}

// `span` is NULL if the driver could not say: the launch then stays charged at what was expected.
static void settle(struct pacer *pacer, struct timing *timing, const struct span *span, uint64_t now) {
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  uint64_t work_ns = span ? measure(pacer, &limits, timing, *span, now) : timing->expected_ns;
  pacer_close_timing(pacer, &limits, timing, work_ns, now);
  pacer->ended_ns = max64(pacer->ended_ns, span ? min64(span->end_ns + pacer->host_offset_ns, now) : now);
  pacer->settled_ns = now;
  struct notice_turn *self = &pacer->card->turns->self;
  if (timing->is_passing || pacer->card->turns->standing.other_is_at_work)
    self->passed_ns += work_ns + timing->untimed_ns, self->passed_at_ns = max64(self->passed_at_ns, pacer->ended_ns);
  pacer->is_stalled = pacer->follows_unpaced = false;
}

// Each launch starts when it is made or when the one before it ends, and one that has not ended ends no sooner than
// now.
static void expect_drain(struct pacer *pacer, uint64_t now) {
  uint64_t drains_ns = pacer->ended_ns;
  for (unsigned i = 0; i < pacer->queued; i++) {
    const struct timing *timing = &pacer->timings[pacer->queue[i]];
    drains_ns = max64(max64(drains_ns + timing->untimed_ns, timing->launched_ns) + timing->expected_ns, now);
  }
  if (!pacer->opened) pacer->drains_ns = max64(drains_ns + pacer->untimed_ns, pacer->untimed ? pacer->passed_at_ns : 0);
}

// No launch need wait for such a queue to shorten, and it may be the one that signals.
static void note_semaphore(struct pacer *pacer, uint64_t now) {
  const struct timing *first = &pacer->timings[pacer->queue[0]];
  pacer->is_at_semaphore = pacer->queued && first->may_wait && !first->seen_started_ns &&
                           now > max64(pacer->ended_ns, first->returned_ns) + START_NS;
  pacer->is_stalled |= pacer->is_at_semaphore;
}

static void note_releases(struct pacer *pacer, const struct ledger_header *header) {
  uint64_t released_ns = LOAD(&header->released_ns);
  for (unsigned i = 0; i < pacer->queued; i++) {
    struct timing *timing = &pacer->timings[pacer->queue[i]];
    bool own_stream = released_ns == pacer->released_ns && timing->lane == pacer->released_lane;
    if (released_ns <= timing->launched_ns || own_stream) continue;
    timing->released_ns = released_ns;
    timing->is_followed = released_ns == pacer->released_ns && timing->lane == ~pacer->released_lane;
  }
}

// A launch pays as it runs, since its process may never settle.
static void charge_running(struct pacer *pacer, const struct compute_limits *limits, struct timing *timing,
                           uint64_t now) {
  struct turns *turns = pacer->card->turns;
  uint64_t run_ns = timing->seen_started_ns ? now - timing->seen_started_ns : 0;
  // A debt that grew for as long as a kernel waits for a launch would hold that launch for ever.
  bool may_owe = run_ns <= LAST_LAUNCH_NS || (!turns->line && !turns->standing.group_is_busy);
  if (run_ns <= timing->drawn_ns + LONG_RUN_NS || timing->is_passing || !queue_runs_alone(pacer, timing) || !may_owe)
    return;
  uint64_t more_ns = run_ns - timing->drawn_ns;
  compute_correct(limits, minus(more_ns, timing->margin_ns), now);
  service_charge(turns, limits, more_ns);
  timing->margin_ns = minus(timing->margin_ns, more_ns);
  timing->drawn_ns = run_ns;
}

// For the first unfinished launch on a stream, once it or an untimed one before it is on the card.
static void watch(struct pacer *pacer, struct timing *timing, bool has_started, uint64_t now) {
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  struct turns *turns = pacer->card->turns;
  if (timing->seen_running_ns) {
    uint64_t since_ns = minus(now, timing->seen_pending_ns);
    timing->had_card_ns += since_ns / (1 + 2 * turns->standing.others_at_work);
    timing->siblings_ns += since_ns * turns->standing.siblings_at_work;
  } else {
    timing->seen_running_ns = now;
    timing->shared_before_ns = turns->readings.shared_ns;
  }
  if (timing->passed_read_ns < timing->seen_running_ns + 3 * MILLISECOND)
    timing->passed_before_ns = turns->readings.all_passed_ns, timing->passed_read_ns = turns->readings.read_ns;
  if (has_started && !timing->seen_started_ns) timing->seen_started_ns = now;
  charge_running(pacer, &limits, timing, now);
  overdue_review(pacer, &limits, timing, now);
}

static bool is_among(const uint64_t *lanes, unsigned count, uint64_t lane) {
  while (count && lanes[count - 1] != lane) count--;
  return count;
}

void pacer_collect_timings(struct pacer *pacer, uint64_t now) {
  struct card *card = LOAD(&pacer->card);
  card_lock(card);
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  pacer_pay_untimed(pacer, &limits, now);
  note_releases(pacer, limits.header);
  unsigned count = pacer->queued; // others only add to the queue's end
  card_unlock(card);
  if (!count) return;

  uint64_t busy_lanes[32];
  unsigned busy_count = 0;
  const struct timer *timer = pacer->timer;
  uint64_t entered = timer->enter ? timer->enter(pacer->owner) : 0;
  for (unsigned i = 0; i < count; i++) {
    struct timing *timing = &pacer->timings[pacer->queue[i]];
    if (is_among(busy_lanes, busy_count, timing->lane)) continue;
    enum mark_state state = timer->query(pacer->owner, timing->end);
    if (state == MARK_PENDING) {
      if (busy_count < COUNT(busy_lanes)) busy_lanes[busy_count++] = timing->lane;
      bool has_started = timing->seen_started_ns || timer->query(pacer->owner, timing->start) == MARK_REACHED;
      if (has_started || timing->untimed) card_lock(card), watch(pacer, timing, has_started, now), card_unlock(card);
      timing->seen_pending_ns = now;
      continue;
    }
    struct span span;
    bool is_placed = state == MARK_REACHED && place(pacer, timing, &span);
    card_lock(card);
    settle(pacer, timing, is_placed ? &span : NULL, now);
    STORE(&pacer->queued, pacer->queued - 1);
    memmove(&pacer->queue[i], &pacer->queue[i + 1], pacer->queued - i);
    card_unlock(card);
    count--, i--;
  }
  if (timer->leave) timer->leave(entered);
  card_lock(card);
  expect_drain(pacer, now);
  note_semaphore(pacer, now);
  card_unlock(card);
}
