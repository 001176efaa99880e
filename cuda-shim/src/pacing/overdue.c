#include "pacing/overdue.h"
#include "pacing/queue.h"
#include "pacing/turns.h"

// A kernel is late after twice its longest run and this much more.
#define LATE_NS (MILLISECOND / 2)
#define STEADY_LATE_NS (2 * MILLISECOND)
#define SUSPECT_LATE_NS (20 * MILLISECOND) // or a little more than the group's longest, which it may turn out to match

// With so much of the card's time, it is taken to wait for a sibling. The second is for one of a gang.
#define STUCK_NS (100 * MILLISECOND)
#define GANG_STUCK_NS (5 * MILLISECOND)

enum { STRETCH = 4 }; // of a kernel, for each process that it shares the card with out of turn
enum { AWAITED_LAUNCHES = 3 };
#define CHEAP_NS (200 * MICROSECOND)
#define DOUBTFUL_LATE_NS (10 * MILLISECOND)
#define SURELY_LATE_NS (60 * MILLISECOND)

uint64_t overdue_after_ns(const struct pacer *pacer, const struct compute_limits *limits,
                          const struct estimate *estimate, uint64_t now) {
  uint64_t longest_ns = estimate->longest_ns, group_ns = budget_longest(limits->budget, now);
  // It may have to share the card with the group's other work.
  if (is_within(pacer->switched_ns, SWITCH_MEMORY_NS, now)) longest_ns = max64(longest_ns, group_ns);
  unsigned processes = 1 + pacer->card->turns->standing.busy_siblings;
  uint64_t suspect_ns = max64(SUSPECT_LATE_NS, min64(group_ns * 5 / 4, SURELY_LATE_NS));
  return processes * (2 * longest_ns + LATE_NS) + (estimate->is_suspect ? suspect_ns : 0);
}

// Twice a long kernel is a long wait, and would be learnt as its length if it built up slowly.
uint64_t overdue_steady_ns(const struct pacer *pacer, const struct compute_limits *limits,
                           const struct estimate *estimate, uint64_t now) {
  bool applies = estimate->is_steady && !is_within(pacer->switched_ns, SWITCH_MEMORY_NS, now);
  if (!applies || !gang_is_possible(limits, now) || limits->gang) return UINT64_MAX;
  return estimate->longest_ns + max64(estimate->longest_ns / 8, STEADY_LATE_NS);
}

// How long a kernel may be, for all that its timings show, in a group that has long ones. They show less of one that
// has seldom been timed, and the more siblings there are.
static uint64_t unsure_ns(const struct standing *standing, const struct timing *timing, uint64_t group_ns) {
  uint64_t untried_ns = timing->is_suspect && group_ns > SLICES_NS ? 2 * min64(group_ns, STUCK_NS) : 0;
  return max64(untried_ns, group_ns > STUCK_NS ? group_ns * standing->busy_siblings / 4 : 0);
}

static bool waits_for_sibling(const struct turns *turns, const struct compute_limits *limits,
                              const struct timing *timing, uint64_t now) {
  if (!turns->standing.group_is_busy) return false;
  uint64_t usual_ns = max64(2 * (timing->untimed_ns + timing->longest_ns),
                            unsure_ns(&turns->standing, timing, budget_longest(limits->budget, now)));
  return timing->had_card_ns > (gang_is_recent(limits, now) ? usual_ns + GANG_STUCK_NS : max64(usual_ns, STUCK_NS));
}

// What was let through is slower to call for others, or slow kernels would keep each other going. One launch may not be
// all that it needs, so it calls again: soon at first, unless it may simply be long.
static uint64_t next_call_ns(const struct pacer *pacer, const struct timing *timing, bool is_stuck, uint64_t now) {
  const struct standing *standing = &pacer->card->turns->standing;
  uint64_t due_ns = 2 * timing->untimed_ns + timing->due_ns + (standing->other_is_at_work ? SLICES_NS : 0);
  // Beside a higher priority every run is stretched, so that each launch that was let through would be late in turn.
  if (standing->higher_is_busy && !timing->is_ganged)
    due_ns += STRETCH * standing->processes_at_work * timing->longest_ns;
  if (minus(timing->had_card_ns, 2 * timing->untimed_ns) > timing->steady_ns) due_ns = min64(due_ns, timing->steady_ns);
  if (timing->is_called && (!queue_runs_alone(pacer, timing) || standing->group_is_busy)) due_ns *= 4;
  if (is_stuck || (timing->late_ns && due_ns < SLICES_NS)) due_ns = min64(due_ns, (now - (timing->late_ns ?: now)) / 2);
  return max64(timing->seen_running_ns, timing->released_ns) + due_ns;
}

// A kernel that is merely longer than was known would let each sibling past the limit. So where the group's other
// processes are all on this card, they are called only for one that is stuck.
void overdue_review(struct pacer *pacer, const struct compute_limits *limits, struct timing *timing, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  bool is_stuck = waits_for_sibling(turns, limits, timing, now);
  if (now < next_call_ns(pacer, timing, is_stuck, now)) return;
  timing->late_ns = timing->late_ns ?: now;
  pacer->passes = 0;
  turns->overdue_ns = now;
  if (turns->standing.group_is_busy && !is_stuck && !gang_is_possible(limits, now)) return;
  STORE(&limits->header->overdue_by_ns, now - timing->late_ns);
  STORE(&limits->header->overdue_ns, now);
  gang_note_late(limits, &turns->member, queue_oldest(pacer), is_stuck, now);
}

// How long a kernel may run before it is taken to wait, if that is not simply until it is late. A new one is doubted
// soon, unless others have been long, or it was itself let through: a row of new kernels would never be held. While
// none has been timed, all may be long, so each further launch waits as long again.
static uint64_t doubt_ns_of(const struct pacer *pacer, const struct timing *first, unsigned launches, bool has_long) {
  bool is_new = first->is_first && !first->is_let_through;
  if (is_new && !pacer->costs.samples) return launches * SURELY_LATE_NS;
  if (is_new && first->expected_ns < DOUBTFUL_LATE_NS / 2)
    return launches > 1 || has_long ? SURELY_LATE_NS : DOUBTFUL_LATE_NS;
  // In a gang it is more likely another rank that is awaited.
  return first->is_ganged ? first->due_ns + DOUBTFUL_LATE_NS : 0;
}

// The late kernel on a lane, if it may be waiting for the launch that is `launches` after it.
static bool is_late_for(const struct pacer *pacer, const struct timing *first, unsigned launches, bool has_long) {
  uint64_t doubt_ns = doubt_ns_of(pacer, first, launches, has_long);
  bool is_late = doubt_ns ? first->had_card_ns > doubt_ns : first->late_ns;
  // Long kernels that were let through would otherwise let several more through, each time that one is late.
  bool is_long = first->is_let_through && first->expected_ns > DOUBTFUL_LATE_NS;
  return is_late && launches <= (is_long ? 1 : AWAITED_LAUNCHES);
}

// When a kernel of ours has met its siblings', each of those has yet to be given the card, and so to end.
static bool is_called(const struct launch *launch, const struct compute_limits *limits) {
  const struct pacer *pacer = launch->pacer;
  const struct turns *turns = pacer->card->turns;
  uint64_t round_ns = turns->standing.busy_siblings * 2 * RETURN_NS;
  uint64_t answered_ns = max64(launch->arrived_ns, pacer->settled_ns + round_ns);
  const struct cost *cost = cost_of(&launch->pacer->costs, launch->key);
  // Short kernels are late by chance. A long launch goes only once the wait for it has cost half as much as it will.
  uint64_t work_ns = cost->key == launch->key ? cost->mean_ns : pacer->costs.new_kernel_ns;
  bool is_worth_it = work_ns <= SURELY_LATE_NS || LOAD(&limits->header->overdue_by_ns) >= work_ns / 2;
  return max64(is_worth_it ? LOAD(&limits->header->overdue_ns) : 0, turns->overdue_ns) > answered_ns;
}

// Holding such a launch would keep the card busy, run up the debt, and lengthen the next wait. So a lane with nothing
// queued goes on for a kernel that is late elsewhere, and a late kernel gets the next few launches of other kernels on
// its own lane. An untimed or a lone short one gets the next at once: it costs little to hold the one after that.
enum awaited overdue_awaits(const struct launch *launch, const struct compute_limits *limits, bool is_eager,
                            uint64_t now) {
  const struct pacer *pacer = launch->pacer;
  const struct timing *first = NULL;
  unsigned launches = 0;
  is_eager &= launch->arrived_ns == now;
  if (is_eager && pacer->untimed && pacer->untimed_key != launch->key) return AWAITED_ON_LANE;
  for (unsigned i = 0; i < pacer->queued; i++) {
    const struct timing *timing = queued_timing(pacer, i);
    if (timing->lane != launch->lane) continue;
    first = first ?: timing;
    launches += 1 + timing->untimed;
  }
  if (!first) return is_called(launch, limits) ? AWAITED_ELSEWHERE : NOT_AWAITED;
  bool has_long = budget_longest(limits->budget, now) >= DOUBTFUL_LATE_NS;
  bool may_be_long =
      first->is_first || (has_long && first->margin_ns && !cost_of(&launch->pacer->costs, first->key)->has_waited);
  bool is_lone_and_short = launches == 1 && first->expected_ns < CHEAP_NS && !may_be_long && !first->is_let_through;
  bool is_awaited = (is_eager && is_lone_and_short) || is_late_for(pacer, first, launches, has_long);
  return is_awaited && first->key != launch->key ? AWAITED_ON_LANE : NOT_AWAITED;
}
