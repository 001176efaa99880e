#include "pacing/measure.h"
#include "ledger/timeline.h"
#include "pacing/turns.h"
#include "quota/charges.h"

// Untimed work that held up a timed launch for this much longer than expected is charged for it, up to a bound, since a
// copy or another stream may have been the cause.
#define SURPRISE_NS (5 * MILLISECOND)
#define MOST_SURPRISE_NS (100 * MILLISECOND)
#define MOST_HOST_NS (20 * MICROSECOND)
#define AXIS_ERROR_NS (2 * MILLISECOND)       // of the host's instants on it, where no launch has found the card idle
#define SHORTEST_COVERED_NS (5 * MILLISECOND) // less may be only a wait for the card
#define LONG_CUT_NS (100 * MILLISECOND)
enum { LONG_CUTS_IN_A_ROW = 5 }; // more than a rank is likely to have streams that wait together

static uint64_t claim(const struct pacer *pacer, const struct compute_limits *limits, const struct timing *timing,
                      int64_t start_ns, int64_t end_ns, uint64_t now) {
  if (start_ns >= end_ns) return 0;
  if (!limits) return end_ns - start_ns;
  return timeline_claim(limits->timeline, min64(end_ns + pacer->host_offset_ns, now), end_ns - start_ns,
                        timing_sharers(timing), now);
}

// Adds a span to those already charged, which are kept in order, and gives how much of it is new: to this context
// exactly, and then, unless `limits` is NULL, to the group by its coarser timeline.
static uint64_t add_span(struct pacer *pacer, const struct compute_limits *limits, const struct timing *timing,
                         struct span fresh, uint64_t now) {
  struct span *spans = pacer->spans;
  if (pacer->span_count == PACER_SPANS) memmove(spans, spans + 1, --pacer->span_count * sizeof *spans);
  unsigned first = pacer->span_count, last;
  while (first && spans[first - 1].end_ns >= fresh.start_ns) first--;
  uint64_t new_ns = 0;
  int64_t from_ns = fresh.start_ns;
  for (last = first; last < pacer->span_count && spans[last].start_ns <= fresh.end_ns; from_ns = spans[last++].end_ns)
    new_ns += claim(pacer, limits, timing, from_ns, spans[last].start_ns, now);
  new_ns += claim(pacer, limits, timing, from_ns, fresh.end_ns, now);

  if (last > first && spans[first].end_ns > fresh.start_ns + (int64_t)MARK_ERROR_NS) pacer->overlapped_ns = now;
  if (last > first && spans[first].start_ns < fresh.start_ns) fresh.start_ns = spans[first].start_ns;
  if (from_ns > fresh.end_ns) fresh.end_ns = from_ns;
  memmove(&spans[first + 1], &spans[last], (pacer->span_count - last) * sizeof *spans);
  spans[first] = fresh;
  pacer->span_count += 1 - (last - first);
  return new_ns;
}

// Whether a kernel can have waited for nothing on this card but the next launch on its own stream.
static bool is_sole_lane(const struct pacer *pacer, uint64_t now) {
  return !pacer->card->turns->standing.group_is_busy && !company_overlaps(pacer, now);
}

static bool ran_out_of_turn(const struct pacer *pacer, const struct timing *timing) {
  return timing->is_passing || pacer->card->turns->standing.higher_is_busy;
}

// A kernel that waited for one that we held must not teach us that it is long, so only the part after that counts.
static uint64_t own_length(struct pacer *pacer, const struct timing *timing, struct span span, uint64_t now) {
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
  uint64_t whole_ns = span.end_ns - span.start_ns, after_ns = span.end_ns > released_ns ? span.end_ns - released_ns : 1;
  // Kernels that wait have others between them. A row of long ones is simply long, and would else be late each time.
  pacer->long_cuts = is_cut && whole_ns / timing_sharers(timing) > LONG_CUT_NS ? pacer->long_cuts + 1 : 0;
  return is_cut && pacer->long_cuts < LONG_CUTS_IN_A_ROW ? after_ns : whole_ns;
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

// A job that passes has real turns too, but a low one may never have the card to itself, and has its floor by these.
static uint64_t measure_outranked(struct pacer *pacer, const struct timing *timing, struct span span, uint64_t own_ns,
                                  uint64_t new_ns, enum beside beside, uint64_t now) {
  bool was_queued = timing->untimed || timing->returned_ns + MARK_ERROR_NS < pacer->ended_ns;
  if (was_queued && beside != BESIDE_STREAMS) costs_check(&pacer->costs, timing->key, own_ns);
  // Some cards mark a start on an idle stream at once.
  bool may_have_waited = (uint64_t)(span.start_ns + pacer->host_offset_ns) <= timing->returned_ns + MARK_ERROR_NS;
  uint64_t mean_ns =
      (may_have_waited ? costs_learn_ceiling : costs_learn_bound)(&pacer->costs, timing->key, own_ns, beside, now);
  const struct cost *cost = cost_of(&pacer->costs, timing->key);
  // A mean that was learnt beside siblings may be only the small part that their spans left.
  bool is_covered = min64(timing->had_card_ns, cost->median_ns) > max64(2 * mean_ns, SHORTEST_COVERED_NS);
  if (beside != BESIDE_STREAMS) return is_covered ? timing->had_card_ns : mean_ns;
  // Fewer streams overlap in a short queue than did when the mean was learnt.
  return (cost->clean_samples ? cost->median_ns : mean_ns) * (new_ns / (1.0 + span.end_ns - span.start_ns));
}

// Such a launch is charged what its kernel usually is. That allows for overlap with other streams, but not for a
// sibling in the group's turn, whose span holds this work too.
static uint64_t measure_out_of_turn(struct pacer *pacer, const struct compute_limits *limits,
                                    const struct timing *timing, struct span span, uint64_t own_ns, uint64_t now) {
  uint64_t new_ns = add_span(pacer, NULL, timing, span, now);
  bool overlaps = company_overlaps(pacer, now);
  const struct standing *standing = &pacer->card->turns->standing;
  enum beside beside = overlaps ? BESIDE_STREAMS : standing->group_is_busy ? BESIDE_SIBLINGS : BESIDE_NOTHING;
  uint64_t work_ns = standing->higher_is_busy ? measure_outranked(pacer, timing, span, own_ns, new_ns, beside, now)
                                              : costs_learn_bound(&pacer->costs, timing->key, own_ns, beside, now);
  // A short kernel ran just before its end. A long one may have been broken for a sibling that passed too.
  if (overlaps || !(work_ns <= UNBROKEN_NS ? standing->group_is_busy : standing->sibling_runs)) return work_ns;
  return claim(pacer, limits, timing, span.end_ns - work_ns, span.end_ns, now);
}

uint64_t measure_launch(struct pacer *pacer, const struct compute_limits *limits, const struct timing *timing,
                        struct span span, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  company_review(pacer, now);
  span = after_host_time(pacer, timing, span);
  uint64_t own_ns = own_length(pacer, timing, span, now);
  bool was_cut = own_ns < (uint64_t)(span.end_ns - span.start_ns);
  if (timing->is_first && was_cut && is_sole_lane(pacer, now))
    costs_expect_long(&pacer->costs, span.end_ns - span.start_ns);
  if (timing->is_guessed)
    return costs_guess(&pacer->costs, timing->key, own_ns, company_guess(turns, timing, own_ns, now), now);
  if (ran_out_of_turn(pacer, timing)) return measure_out_of_turn(pacer, limits, timing, span, own_ns, now);

  struct span surprise = unexplained_before(pacer, timing, span);
  uint64_t surprise_ns = 0;
  if (surprise.start_ns < surprise.end_ns)
    surprise_ns = add_span(pacer, limits, timing, surprise, now), pacer->surprised_ns = now;
  uint64_t span_ns = add_span(pacer, limits, timing, span, now);
  uint64_t work_ns = company_own_work(pacer, timing, span, span_ns, now);
  budget_note_length(limits->budget, min64(work_ns, own_ns), now);
  // A sibling's span may have covered all of this one, and out of turn nothing would put right a first cost of zero.
  uint64_t least_ns = timing->is_first && turns->standing.has_higher ? own_ns / (2 * timing_sharers(timing)) : 0;
  costs_learn(&pacer->costs, timing->key, max64(min64(work_ns, own_ns), least_ns), own_ns, now);
  if (timing->is_followed && was_cut) cost_of(&pacer->costs, timing->key)->has_waited = true;
  turns->clean_ns = now;
  return work_ns + company_own_surprise(pacer, timing, surprise_ns, now);
}
