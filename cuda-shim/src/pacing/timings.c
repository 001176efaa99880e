// Asking how far the timed launches have got, and settling for those that have ended.
#include "pacing/measure.h"
#include "pacing/overdue.h"
#include "pacing/queue.h"
#include "pacing/service.h"
#include "quota/charges.h"

#define STATING_NS (3 * MILLISECOND) // by when the others have stated what they did before a launch began
#define START_NS MILLISECOND         // within which a launch starts, unless it waits for something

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

// `span` is NULL if the driver could not say: the launch then stays charged at what was expected.
static void settle(struct pacer *pacer, struct timing *timing, const struct span *span, uint64_t now) {
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  uint64_t work_ns = span ? measure_launch(pacer, &limits, timing, *span, now) : timing->expected_ns;
  pacer_close_timing(pacer, &limits, timing, work_ns, now);
  pacer->ended_ns = max64(pacer->ended_ns, span ? min64(span->end_ns + pacer->host_offset_ns, now) : now);
  pacer->settled_ns = now;
  struct turns *turns = pacer->card->turns;
  if (span)
    gang_note_span(&limits, &turns->member, span->start_ns + pacer->host_offset_ns,
                   span->end_ns + pacer->host_offset_ns, now);
  struct notice_turn *self = &turns->self;
  // A process that ignores the turns can't tell its work from the holder's, and too high a figure would raise a limit.
  bool is_in_company = turns->standing.other_is_at_work && now >= turns->distrusts_until_ns;
  if (timing->is_passing || is_in_company)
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
  service_correct(turns, limits, timing, more_ns);
  timing->margin_ns = minus(timing->margin_ns, more_ns);
  timing->drawn_ns = run_ns;
}

// For the first unfinished launch on a stream, once it or an untimed one before it is on the card.
static void watch(struct pacer *pacer, struct timing *timing, bool has_started, uint64_t now) {
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  struct turns *turns = pacer->card->turns;
  if (timing->seen_running_ns) {
    uint64_t since_ns = minus(now, timing->seen_pending_ns);
    timing->had_card_ns += since_ns / (1 + 2 * turns->standing.processes_at_work);
    timing->siblings_ns += since_ns * turns->standing.siblings_at_work;
  } else {
    timing->seen_running_ns = now;
    timing->shared_before_ns = turns->readings.shared_ns;
  }
  if (timing->passed_read_ns < timing->seen_running_ns + STATING_NS)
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
