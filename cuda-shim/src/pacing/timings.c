// Reading how long launches took, and settling for it.
#include "ledger/timeline.h"
#include "pacing/compute_limits.h"
#include "pacing/pacer.h"
#include "quota/charges.h"

static uint64_t claim(const struct pacer *pacer, const struct compute_limits *limits, int64_t start_ns, int64_t end_ns,
                      uint64_t now) {
  return start_ns < end_ns
             ? timeline_claim(limits->timeline, min64(end_ns + pacer->host_offset_ns, now), end_ns - start_ns, now)
             : 0;
}

// Adds a span to those already charged, which are kept in order, and gives how much of it is new: to this context
// exactly, and then to the group by its coarser timeline.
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
  // No launch starts before it is made, and one on an idle card starts at once.
  int64_t offset_ns = timing->launched_ns - span->start_ns;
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

// A kernel that waited for one that we held must not teach us that it is long, so only the part after that counts.
static uint64_t own_length(const struct pacer *pacer, const struct timing *timing, struct span span) {
  int64_t released_ns = timing->released_ns - pacer->host_offset_ns;
  bool cut = timing->released_ns && released_ns > span.start_ns && released_ns < span.end_ns;
  return span.end_ns - (cut ? released_ns : span.start_ns);
}

static void learn(struct pacer *pacer, uint64_t key, uint64_t cost_ns, uint64_t length_ns) {
  struct cost *cost = pacer_cost(pacer, key);
  if (cost->key != key) {
    *cost = (struct cost){.key = key};
    pacer->new_kernel_ns = max64(pacer->new_kernel_ns ? (pacer->new_kernel_ns + length_ns) / 2 : length_ns, 1);
  }
  cost->samples += cost->samples < UINT32_MAX;
  pacer->samples++;
  int64_t error_ns = cost_ns - cost->mean_ns, weight = min64(cost->samples, 16);
  cost->mean_ns += error_ns / weight;
  if (weight > 1) cost->spread_ns += ((error_ns < 0 ? -error_ns : error_ns) - (int64_t)cost->spread_ns) / weight;
  if (length_ns > 2 * cost->longest_ns) cost->untimed = 0;
  cost->longest_ns = max64(length_ns, cost->longest_ns - cost->longest_ns / 512);
}

// `span` is NULL if the driver could not say: the launch then stays charged at what was expected.
static void settle(struct pacer *pacer, struct timing *timing, const struct span *span, uint64_t now) {
  struct compute_limits limits = compute_limits_of(pacer->card, now);
  uint64_t timed_ns = span ? add_span(pacer, &limits, *span, now) : timing->expected_ns;
  int64_t more_ns = compute_count(&limits, timed_ns) - timing->drawn_ns;
  compute_correct(&limits, more_ns, now);
  if (span) {
    uint64_t own_ns = own_length(pacer, timing, *span);
    budget_note_length(limits.budget, min64(own_ns, timed_ns), now);
    learn(pacer, timing->key, min64(own_ns, timed_ns),
          timing->late ? own_ns : (uint64_t)(span->end_ns - span->start_ns));
  }
  timing->state = TIMING_FREE;
  pacer->stalled = false;
}

static void note_releases(struct pacer *pacer, const struct ledger_header *header) {
  uint64_t released_ns = LOAD(&header->released_ns);
  for (unsigned i = 0; i < pacer->queued; i++) {
    struct timing *timing = &pacer->timings[pacer->queue[i]];
    bool own_stream = released_ns == pacer->released_ns && timing->lane == pacer->released_lane;
    if (released_ns > timing->launched_ns && !own_stream) timing->released_ns = released_ns;
  }
}

// For the first unfinished launch on a stream.
static void watch(const struct pacer *pacer, struct timing *timing, struct ledger_header *header, uint64_t now) {
  if (!timing->seen_running_ns && pacer->timer->query(pacer->owner, timing->start) == MARK_REACHED)
    STORE(&timing->seen_running_ns, now);
  // What went ahead of the budget can't send others after it, or slow kernels would keep each other going for ever.
  if (!timing->seen_running_ns || timing->over_budget ||
      now < max64(timing->seen_running_ns, timing->released_ns) + timing->due_ns)
    return;
  timing->late = true;
  STORE(&header->overdue_ns, now);
}

static bool is_among(const uint64_t *lanes, unsigned count, uint64_t lane) {
  while (count && lanes[count - 1] != lane) count--;
  return count;
}

void pacer_collect_timings(struct pacer *pacer, uint64_t now) {
  struct card *card = pacer->card;
  card_lock(card);
  struct compute_limits limits = compute_limits_of(card, now);
  pacer_count_untimed(pacer, &limits);
  note_releases(pacer, limits.header);
  unsigned count = pacer->queued; // others only add to the queue's end
  card_unlock(card);
  if (!count) return;

  uint64_t busy_lanes[32];
  unsigned busy_count = 0;
  const struct timer *timer = pacer->timer;
  uint64_t entered = timer->enter ? timer->enter(pacer->owner) : 0;
  for (unsigned i = 0; i < count;) {
    struct timing *timing = &pacer->timings[pacer->queue[i]];
    bool behind = is_among(busy_lanes, busy_count, timing->lane);
    enum mark_state state = behind ? MARK_PENDING : timer->query(pacer->owner, timing->end);
    if (state == MARK_PENDING) {
      if (!behind) watch(pacer, timing, limits.header, now);
      if (!behind && busy_count < COUNT(busy_lanes)) busy_lanes[busy_count++] = timing->lane;
      i++;
      continue;
    }
    struct span span;
    bool placed = state == MARK_REACHED && place(pacer, timing, &span);
    card_lock(card);
    settle(pacer, timing, placed ? &span : NULL, now);
    STORE(&pacer->queued, pacer->queued - 1);
    memmove(&pacer->queue[i], &pacer->queue[i + 1], pacer->queued - i);
    card_unlock(card);
    count--;
  }
  if (timer->leave) timer->leave(entered);
}
