// Weighing one launch: what the policy needs to know of it, and how long to wait when the answer is no.
#include "pacing/permit.h"
#include "ledger/liveness.h"
#include "pacing/pacer.h"

#define NEXT_POLL_NS (100 * MICROSECOND) // by the next in line, once the card may come free
#define LATER_POLL_NS (2 * MILLISECOND)
#define SIBLING_POLL_NS (MILLISECOND / 2)
#define SIBLING_PATIENCE_NS (300 * MILLISECOND)
#define SIDE_BY_SIDE_NS SECOND
#define SPARING_KERNEL_NS (10 * MILLISECOND) // a group with longer ones gains a higher priority little by going singly
enum { WELL_USED_PERCENT = 85 };
#define MOST_SAVED_NS (45 * MILLISECOND) // of a budget, where spending it takes the card from others

#define LOW_QUEUE_NS (400 * MICROSECOND)      // the most work that is queued while a higher priority is on the card
#define LOW_GANG_QUEUE_NS (250 * MICROSECOND) // or by a rank, which may also have to follow another
#define CLEAN_WANTED_NS (100 * MILLISECOND)   // a job that could pass takes a free turn this often, to time its kernels

// No honest rival is ahead for longer than this, beyond our lead. After that the turns are ignored for a while.
#define PATIENCE_NS (200 * MILLISECOND)
#define DISTRUST_NS (3 * SECOND)
enum { MOST_RIVALS = 16 };

#define FLOOR_SHARE 0.025 // more than the 2% that is promised, since work out of turn is only estimated
#define FLOOR_DEBT_NS ((int64_t)(2 * MILLISECOND)) // for work that went while no higher priority was busy

// The floor goes in lumps, since each costs the higher priority two context switches. The group's processes share it.
// Any notice may claim to be one of them, so no more are believed than the ledger has held at once.
static uint64_t floor_wait(struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  double rate = FLOOR_SHARE / (1 + min64(turns->standing.busy_siblings, minus(ledger_slots_used(limits->header), 1)));
  turns->floor_ns += min64(minus(now, turns->floor_at_ns), SECOND) * rate;
  turns->floor_at_ns = now;
  if (turns->floor_ns > (int64_t)(2 * LOW_QUEUE_NS)) turns->floor_ns = 2 * LOW_QUEUE_NS;
  if (!turns->standing.higher_is_busy && turns->floor_ns < -FLOOR_DEBT_NS) turns->floor_ns = -FLOOR_DEBT_NS;
  turns->spends_floor = turns->floor_ns >= (int64_t)LOW_QUEUE_NS || (turns->spends_floor && turns->floor_ns > 0);
  return turns->spends_floor ? 0 : ((int64_t)LOW_QUEUE_NS - turns->floor_ns) / rate + 1;
}

// Only the group's own work renews it. Its service would not do, since that follows what the others say.
static void spend_patience(struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  const struct standing *standing = &turns->standing;
  uint64_t work_ns = LOAD(&limits->turns_budget->timed_ns);
  if (!turns->blocked_ns || work_ns != turns->blocked_work_ns) turns->blocked_ns = now, turns->patience_ns = 0;
  turns->blocked_work_ns = work_ns;
  uint64_t lead_ns = minus(turns->self.service_ns, standing->least_service_ns);
  turns->patience_ns = max64(turns->patience_ns, min64(max64(standing->busy_rivals, 1), MOST_RIVALS) *
                                                     (PATIENCE_NS + standing->longest_ns + lead_ns));
  if (now > turns->blocked_ns + turns->patience_ns) turns->distrusts_until_ns = now + DISTRUST_NS;
}

// A job that waits for each launch may try passing only if it has no limit, and so asks no more than slicing would
// give.
static bool may_pass(const struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  const struct standing *standing = &turns->standing;
  bool is_quiet = standing->rival_wants_quiet || turns->self.wants_quiet;
  return standing->takes_turns && !is_quiet && !(limits->count && habits_are_serial(&turns->habits)) &&
         !gang_is_recent(limits, now) && now < turns->clean_ns + CLEAN_NEEDED_NS &&
         minus(turns->self.service_ns, standing->least_service_ns) <= QUANTUM_NS + PASSING_BURST_NS;
}

// What the others launched before they saw the request may still be on the card.
static bool awaits_quiet(const struct turns *turns, uint64_t now) {
  return turns->self.wants_quiet && turns->self.state != TURN_RUNNING &&
         now < max64(turns->launched_ns, turns->unready_ns) + SLICES_NS;
}

// Whether the group's queues are all that a higher priority would wait behind, and are always full.
static bool fills_queues(const struct turns *turns) {
  return turns->standing.has_higher && !turns->has_run_out && turns->habits.burst_ns > PASSING_BURST_NS &&
         turns->self.longest_ns < SPARING_KERNEL_NS;
}

// A sibling that is ahead may be lying, or its turns may be far apart, so the wait for it is bounded. Beside a higher
// priority any wait may be long, so only the time counts that the group could have used and did not.
static bool has_outwaited(struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  const struct standing *standing = &turns->standing;
  if (!fills_queues(turns)) return turns->line && now > turns->line->arrived_ns + SIBLING_PATIENCE_NS;
  struct waste *waste = &turns->waste;
  uint64_t work_ns = LOAD(&limits->turns_budget->timed_ns);
  bool could_work = standing->higher_is_busy ? standing->siblings_at_work : !standing->rival_is_ahead;
  uint64_t chance_ns = turns->line && could_work ? minus(now, waste->at_ns) : 0;
  uint64_t used_ns = min64(work_ns - waste->work_ns, SECOND) * 100 / WELL_USED_PERCENT;
  *waste = (struct waste){now, work_ns, minus(waste->ns + chance_ns, used_ns)};
  if (waste->ns <= SLICES_NS) return false;
  waste->ns = 0;
  return true;
}

static bool needs_siblings(struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  if (has_outwaited(turns, limits, now)) turns->outwaited_ns = now;
  uint64_t cause_ns = max64(turns->outwaited_ns, LOAD(&limits->header->overdue_ns));
  return limits->gang || now < cause_ns + SIDE_BY_SIDE_NS || habits_leave_gaps(&turns->habits);
}

// All of the group's processes do, or none: the others would wait for ever for one that does not make way.
static bool spares_higher(const struct turns *turns, const struct compute_limits *limits, bool goes_beside,
                          uint64_t now) {
  if (!turns->standing.has_higher) return false;
  bool is_bursty = turns->habits.burst_ns <= PASSING_BURST_NS;
  if (goes_beside && !is_bursty) STORE(&limits->header->beside_ns, now);
  return fills_queues(turns) && !is_within(LOAD(&limits->header->beside_ns), SIBLING_PATIENCE_NS, now);
}

// The group's count leaves out what was queued out of turn. A job with no cap may begin its turn behind a whole burst
// of that.
static uint64_t group_queued_ns(const struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  uint64_t queued_ns = minus(LOAD(&limits->turns_budget->drains_ns), now);
  bool counts_own = turns->self.has_long_pauses && turns->self.state == TURN_RUNNING;
  uint64_t own_ns = counts_own ? min64(minus(turns->self.due_ns, now), LAST_LAUNCH_NS) : 0;
  return max64(queued_ns <= LAST_LAUNCH_NS ? queued_ns : 0, own_ns);
}

static uint64_t wait_for_others(const struct turns *turns, uint64_t now) {
  const struct standing *standing = &turns->standing;
  uint64_t poll = standing->next_due_ns > now + 2 * NEXT_POLL_NS
                      ? min64(poll_ns(standing->next_due_ns, now), LATEST_NEWS_NS)
                      : NEXT_POLL_NS;
  return max64(standing->groups_ahead > 1 ? LATER_POLL_NS : poll, FRESH_COSTS * turns->readings.cost_ns);
}

struct permit permit_for(struct turns *turns, const struct compute_limits *limits, const struct estimate *estimate,
                         uint64_t rest_ns, uint64_t now) {
  const struct standing *standing = &turns->standing;
  struct habits *habits = &turns->habits;
  if (now > plus(turns->dry_since_ns, PAUSE_NS)) habits_note_pause(habits, now - turns->dry_since_ns, now);
  if (rest_ns || standing->rival_is_ahead) turns->unready_ns = now;
  bool is_kept_out =
      standing->rival_is_ahead || standing->siblings_ahead || sibling_is_behind(standing, turns->spares_higher);
  if (turns->line && !rest_ns && !standing->higher_is_busy && is_kept_out)
    spend_patience(turns, limits, now);
  else
    turns->blocked_ns = 0;
  // A job that has no limit need not be charged exactly, so a guess will do for its short bursts. The others pay for
  // its errors, which are too large if it is mostly at work.
  bool may_guess = !limits->count && !habits_are_busy(habits);
  bool can_pass = may_pass(turns, limits, now) && (estimate->is_predictable || may_guess);
  uint64_t floor_ns = floor_wait(turns, limits, now);
  uint64_t queued_ns = group_queued_ns(turns, limits, now);
  // A few gaps cost a capped job less than the card's slicing would.
  bool is_loose = habits_are_loose(turns, now) && (!limits->count || habits_waste_turns(habits));
  bool goes_beside = needs_siblings(turns, limits, now);
  turns->spares_higher = spares_higher(turns, limits, goes_beside, now);
  struct circumstances launch = {.rests = rest_ns,
                                 .has_floor = !floor_ns,
                                 .has_turn = turns->self.state == TURN_RUNNING,
                                 .is_light = can_pass && !habits_are_serial(habits) &&
                                             habits_are_light(habits, estimate->expected_ns, now),
                                 .is_loose = is_loose && can_pass && estimate->is_predictable,
                                 .wants_timing = !habits->burst_ns && now > turns->clean_ns + CLEAN_WANTED_NS,
                                 .awaits_quiet = awaits_quiet(turns, now),
                                 .distrusts = now < turns->distrusts_until_ns,
                                 .needs_siblings = goes_beside,
                                 .spares_higher = turns->spares_higher,
                                 .is_low = compute_is_low(limits, now),
                                 .queued_ns = queued_ns};
  if (!launch.is_light && !standing->higher_is_busy) habits->is_heavy |= standing->takes_turns;
  if (habits->is_heavy && standing->takes_turns && standing->busy_rivals &&
      compute_bound_savings(limits, MOST_SAVED_NS + standing->longest_ns / 2, turns_save(turns), now))
    turns->unspent_ns = now;

  switch (verdict_of(standing, &launch)) {
  case GO_IN_TURN: return (struct permit){0};
  case GO_PASSING:
    return (struct permit){.is_passing = true, .is_guessed = !estimate->is_predictable && !standing->higher_is_busy};
  case WAIT_FOR_LIMITS: return (struct permit){.wait_ns = rest_ns};
  case WAIT_FOR_HIGHER:
    return (struct permit){.wait_ns = min64(floor_ns, wait_for_others(turns, now)), .is_passing = true};
  case WAIT_FOR_RIVAL: return (struct permit){.wait_ns = wait_for_others(turns, now)};
  case WAIT_FOR_OWN_WORK: return (struct permit){.wait_ns = queued_ns - TURN_QUEUE_NS, .is_early = true};
  default:
    return (struct permit){.wait_ns = standing->siblings_ahead == 1 ? wait_for_others(turns, now) : SIBLING_POLL_NS};
  }
}

uint64_t permit_queue_ns(const struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  const struct standing *standing = &turns->standing;
  if (gang_is_outranked(limits, standing->has_higher, now)) return limits->gang ? LOW_GANG_QUEUE_NS : LOW_QUEUE_NS;
  // What is queued while a capped rival pauses is still there when it goes on.
  if (standing->takes_turns || (standing->has_capped_rival && standing->rival_was_busy)) return PASSING_BURST_NS;
  return limits->count || turns->self.priority < 0 || standing->has_capped_rival ? QUEUE_NS : 0;
}
