#include "pacing/company.h"
#include "pacing/turns.h"

#define MOST_PASSED 0.75               // of a turn, whatever the others say
#define UNSTATED_NS (20 * MILLISECOND) // work that others may have done, and have yet to state
#define SHORT_NS (UNBROKEN_NS / 2)
#define SHORTEST_BREAK_NS (30 * MICROSECOND)
#define READABLE_NS (15 * MILLISECOND) // enough for several statements by the others
#define SHORTEST_READ_NS (10 * MILLISECOND)
#define RARE_RUN_NS (30 * MILLISECOND) // of a kernel that is usually shorter
enum { RARE_TIMES = 4 };               // by at least this many times

#define QUIET_WORK_NS (150 * MILLISECOND)
#define QUIET_LAPSES_NS SECOND
#define LONGEST_INTERVAL_NS (16 * SECOND)
enum { NEEDLESS_WEIGHT = 8 }; // of quiet that is spent on a kernel that has no need of it

bool company_wants_quiet(const struct quiet *quiet, uint64_t now) {
  return quiet->left_ns && now < quiet->asked_ns + QUIET_LAPSES_NS;
}

// Quiet costs the others time, so a process that keeps needing it asks less and less often.
static void ask_for_quiet(struct quiet *quiet, uint64_t now) {
  if (now <= quiet->asked_ns + quiet->interval_ns) return;
  bool is_soon = now <= quiet->asked_ns + 2 * quiet->interval_ns;
  *quiet = (struct quiet){now, is_soon ? min64(2 * quiet->interval_ns, LONGEST_INTERVAL_NS) : QUIET_LAPSES_NS,
                          QUIET_WORK_NS};
}

bool company_overlaps(const struct pacer *pacer, uint64_t now) { return is_within(pacer->overlapped_ns, SECOND, now); }

void company_review(struct pacer *pacer, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  bool was_hidden = turns->standing.higher_is_busy && is_within(turns->readings.hidden_ns, SECOND, now);
  if (was_hidden && pacer->distrusted_ns < turns->readings.began_ns)
    pacer->distrusted_ns = now, costs_distrust(&pacer->costs);
  if (pacer->latecomers == turns->readings.latecomers) return;
  pacer->latecomers = turns->readings.latecomers;
  costs_doubt(&pacer->costs);
  turns->habits.fill = (struct fill){0};
}

// A job that has just been passing may have gone on since the last reading.
static bool may_have_company(const struct turns *turns, uint64_t now) {
  const struct readings *readings = &turns->readings;
  return turns->standing.other_is_at_work ||
         (readings->passed_ns > MILLISECOND && now < readings->company_ns + PASSED_MEMORY_NS);
}

static uint64_t recent_turns_ns(const struct readings *readings) { return max64(readings->turns_ns, QUANTUM_NS); }

static uint64_t part_of(uint64_t span_ns, double part) { return span_ns * (part < MOST_PASSED ? part : MOST_PASSED); }

// A long kernel is broken evenly: by the others' work while it ran, if it is long enough to tell, and else by their
// work of late. That goes by the kernel, since to choose by the span would count the others' busy times twice. The
// exception is a rare long run, which uses up their work of late, so that no later span is let off that work again. On
// some cards a start is marked only once the launch has the card, so part of that work is in no span.
static uint64_t others_in_long(struct readings *readings, const struct timing *timing, uint64_t span_ns) {
  uint64_t run_ns = timing->seen_running_ns ? minus(readings->read_ns, timing->passed_read_ns) : 0;
  bool is_long = timing->expected_ns > READABLE_NS && run_ns > SHORTEST_READ_NS;
  bool is_rare =
      timing->expected_ns <= READABLE_NS && run_ns > RARE_RUN_NS && span_ns > RARE_TIMES * timing->expected_ns;
  if (is_rare) readings->passed_ns = readings->turns_ns = readings->waited_ns = readings->excused_ns = 0;
  if (is_long || is_rare)
    return part_of(span_ns, (readings->all_passed_ns - timing->passed_before_ns) / (double)run_ns);
  uint64_t waited_ns = min64(readings->waited_ns, readings->passed_ns);
  return part_of(span_ns, (readings->passed_ns - waited_ns) / (1.0 + minus(recent_turns_ns(readings), waited_ns)));
}

// A short one mostly runs unbroken, and its few long spans are others' slices, as far as their work bears that out.
// `own_ns` is what it would have been charged unbroken.
static uint64_t less_slices(struct turns *turns, const struct timing *timing, uint64_t span_ns, uint64_t own_ns,
                            uint64_t now) {
  struct readings *readings = &turns->readings;
  uint64_t others_ns = others_in_long(readings, timing, span_ns);
  if (span_ns > SLICES_NS) return span_ns - others_ns;
  if (may_have_company(turns, now) && readings->excused_ns + span_ns <= 2 * readings->passed_ns + UNSTATED_NS)
    others_ns = minus(span_ns, own_ns);
  others_ns = min64(others_ns, minus(recent_turns_ns(readings) * MOST_PASSED, readings->excused_ns));
  readings->excused_ns += others_ns;
  return span_ns - others_ns;
}

// If a short kernel has no long spans, and began on an idle stream, the others' work is in its short ones.
static uint64_t others_in_short(struct readings *readings, const struct timing *timing, uint64_t span_ns) {
  double left = minus(readings->passed_ns, readings->excused_ns) / (1.0 + readings->passed_ns);
  return left * others_in_long(readings, timing, span_ns);
}

// `new_ns` is the part of the `whole_ns` that the group's other work did not cover. `usual_ns` is the kernel's length.
static uint64_t less_stated(struct turns *turns, const struct timing *timing, uint64_t new_ns, uint64_t whole_ns,
                            uint64_t usual_ns, bool began_idle, uint64_t now) {
  if (max64(usual_ns, timing->expected_ns) > SHORT_NS) return new_ns - others_in_long(&turns->readings, timing, new_ns);
  bool is_broken =
      whole_ns > min64(2 * usual_ns + SHORTEST_BREAK_NS, UNBROKEN_NS) && new_ns > usual_ns + SHORTEST_BREAK_NS;
  if (is_broken)
    return less_slices(turns, timing, new_ns, max64(minus(new_ns + usual_ns, whole_ns), timing->expected_ns), now);
  return new_ns - (began_idle ? others_in_short(&turns->readings, timing, new_ns) : 0);
}

// `work_ns` is the part of the span that the others' statements leave.
static uint64_t by_length(struct pacer *pacer, struct cost *cost, uint64_t start_ns, uint64_t span_ns, uint64_t work_ns,
                          bool began_idle, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  struct known_length *length = &cost->length;
  bool is_doubtful = !turns->self.wants_quiet && may_have_company(turns, now) && length_is_passed(length, span_ns, now);
  bool was_alone = !turns->standing.other_is_at_work && turns->readings.company_ns <= start_ns && !is_doubtful;
  // A guess that is too high is no sign that the kernel has turned shorter.
  if (turns->standing.rival_is_guessing && length_is_known(length, now) && span_ns >= length->ns)
    work_ns = max64(work_ns, length->ns);
  if (was_alone)
    length_note_alone(length, span_ns, now);
  else
    work_ns = length_in_company(length, span_ns, work_ns, began_idle, now);

  // Quiet would not last until a rare kernel came round again.
  bool recurs = pacer->costs.samples / cost->samples * cost->mean_ns <= QUIET_WORK_NS;
  bool needs_quiet = cost->mean_ns > SHORT_NS / 2 && recurs && length_is_to_be_learnt(length, now);
  if (was_alone) turns->quiet.left_ns = minus(turns->quiet.left_ns, span_ns * (needs_quiet ? 1 : NEEDLESS_WEIGHT));
  if (!was_alone && needs_quiet && turns->readings.passed_ns) ask_for_quiet(&turns->quiet, now);
  return was_alone && length_is_known(length, now) ? span_ns : work_ns;
}

uint64_t company_own_work(struct pacer *pacer, const struct timing *timing, struct span span, uint64_t new_ns,
                          uint64_t now) {
  struct turns *turns = pacer->card->turns;
  struct cost *cost = cost_of(&pacer->costs, timing->key);
  uint64_t start_ns = span.start_ns + pacer->host_offset_ns, whole_ns = span.end_ns - span.start_ns;
  if (!timing->untimed) turns->readings.waited_ns += minus(start_ns, max64(timing->returned_ns, pacer->ended_ns));
  // What has shared the card with a sibling has no length of its own, so quiet does nothing for it.
  if (turns->standing.siblings_at_work || turns->readings.sibling_ns > start_ns) {
    turns->quiet.left_ns = minus(turns->quiet.left_ns, whole_ns * NEEDLESS_WEIGHT);
    return new_ns - others_in_long(&turns->readings, timing, new_ns);
  }
  // What overlaps another stream's work may be cheap without being short.
  bool is_known = cost->key == timing->key, overlaps = company_overlaps(pacer, now);
  // On an idle stream a span may begin with a wait for the card. A long one is seen for what it is.
  bool began_idle = is_known && cost->longest_ns <= UNBROKEN_NS && !timing->untimed &&
                    timing->returned_ns + MARK_ERROR_NS >= pacer->ended_ns;
  uint64_t usual_ns = overlaps ? (is_known ? cost->median_ns : UINT64_MAX) : timing->expected_ns;
  // In a group that has long kernels, a few short spans do not show that this is none.
  if (turns->self.longest_ns > READABLE_NS && (!is_known || cost->samples < FEW_SAMPLES)) usual_ns = UINT64_MAX;
  uint64_t work_ns = less_stated(turns, timing, new_ns, whole_ns, usual_ns, began_idle, now);
  if (!is_known || !new_ns) return work_ns;
  if (!overlaps) return by_length(pacer, cost, start_ns, new_ns, work_ns, began_idle, now);
  double part = new_ns / (double)whole_ns;
  return part * by_length(pacer, cost, start_ns, whole_ns, work_ns / part, began_idle, now);
}

uint64_t company_own_surprise(struct pacer *pacer, const struct timing *timing, uint64_t span_ns, uint64_t now) {
  return span_ns <= UNBROKEN_NS ? span_ns : less_slices(pacer->card->turns, timing, span_ns, 0, now);
}

uint64_t company_guess(const struct turns *turns, const struct timing *timing, uint64_t span_ns, uint64_t now) {
  uint64_t run_ns = timing->seen_running_ns ? now - timing->seen_running_ns : 0;
  uint64_t shared_ns = min64(turns->readings.shared_ns - timing->shared_before_ns, run_ns);
  double part = run_ns > MILLISECOND ? shared_ns / (double)run_ns : turns->standing.other_is_at_work;
  double ours = run_ns > MILLISECOND ? timing_sharers(timing) : 1 + turns->standing.siblings_at_work;
  return span_ns * ((1 - part) / ours + part / (ours + 1));
}
