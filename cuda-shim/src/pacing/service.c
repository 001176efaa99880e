// A group's service is its own word, and the lift of each level whose budget it draws on. The sum is what counts, so
// the words may wrap.
#include "pacing/service.h"
#include "pacing/pacer.h"

#define MOST_LEAD_NS (250 * MILLISECOND)

static uint64_t lift_of(const struct compute_limits *limits) {
  uint64_t lift_ns = 0;
  for (unsigned i = 0; i < limits->count; i++) lift_ns += LOAD(limits->levels[i].lift_ns);
  return lift_ns;
}

uint64_t service_of(const struct compute_limits *limits) { return LOAD(limits->service_ns) + lift_of(limits); }

static void add_service(struct turns *turns, const struct compute_limits *limits, int64_t work_ns) {
  int64_t part_ns = limits->gang ? work_ns / __builtin_popcount(limits->gang) : work_ns;
  for (uint64_t lift_ns = lift_of(limits), seen = LOAD(limits->service_ns);
       !CAS(limits->service_ns, &seen, changed_by(seen + lift_ns, part_ns) - lift_ns);)
    continue;
  turns->self.own_service_ns = changed_by(turns->self.own_service_ns, work_ns);
  turns->habits.burst_ns = changed_by(turns->habits.burst_ns, work_ns);
}

void service_charge(struct turns *turns, const struct compute_limits *limits, int64_t work_ns) {
  add_service(turns, limits, work_ns);
  turns->floor_ns -= work_ns;
}

// A launch that went in turn owes the floor no more, though a higher priority may have come since and stretched it.
void service_correct(struct turns *turns, const struct compute_limits *limits, const struct timing *timing,
                     int64_t more_ns) {
  add_service(turns, limits, more_ns);
  if (timing->is_passing || timing->is_let_through) turns->floor_ns -= more_ns;
}

static uint64_t kept_in_step(uint64_t service_ns, uint64_t least_ns, uint64_t most_lag_ns, uint64_t most_lead_ns) {
  if (least_ns != NO_SERVICE)
    service_ns = min64(max64(service_ns, minus(least_ns, most_lag_ns)), least_ns + most_lead_ns);
  // Only a false notice leads so far. Past it, every group would see the others as behind it, for good.
  return service_ns > MOST_SERVICE_NS ? 0 : service_ns;
}

// Groups that wait for one budget are lifted together, so that the least served of them is still the next to draw on
// it. False if no rival waits for the same budget as this group.
static bool lift_together(const struct standing *standing, const struct compute_limits *limits, uint64_t most_lag_ns,
                          uint64_t now) {
  const struct compute_level *empty = compute_empty_level(limits, now);
  bool is_own = empty && empty != limits->levels && empty->budget == limits->turns_budget;
  if (is_own || standing->least_inside_ns == NO_SERVICE) return false;
  if (!empty || standing->least_outside_ns == NO_SERVICE) return true;
  uint64_t lift_ns = LOAD(empty->lift_ns);
  CAS(empty->lift_ns, &lift_ns, lift_ns + minus(standing->least_outside_ns, service_of(limits) + most_lag_ns));
  return true;
}

// How far a group that takes turns may fall behind. A rival's long launch is made up for, even by a group whose limit
// lets it do so only slowly. So is a rival's passing, if that has kept the group under its limit.
static uint64_t most_lag_ns(const struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  const struct notice_turn *self = &turns->self;
  uint64_t lag_ns = QUANTUM_NS + turns->standing.longest_ns;
  if (self->state == TURN_WAITING && turns->rests_until_ns > now) {
    if (now < turns->unspent_ns + MOST_LEAD_NS) lag_ns += PASSING_BURST_NS;
    return lift_together(&turns->standing, limits, lag_ns, now) ? MOST_LEAD_NS : lag_ns;
  }
  bool is_light = self->state == TURN_IDLE ? !turns->standing.group_is_busy
                                           : self->state == TURN_PASSING && !turns->habits.is_heavy;
  return !is_light ? UINT64_MAX : now < self->held_ns + MOST_LEAD_NS ? MOST_LEAD_NS : lag_ns;
}

void service_keep_in_step(struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  struct notice_turn *self = &turns->self;
  const struct standing *standing = &turns->standing;
  bool starts = self->state == TURN_IDLE, is_new = starts && now > turns->launched_ns + STATE_LAPSES_NS;
  bool joins = !standing->takes_turns || (is_new && !standing->group_is_busy);
  uint64_t lag_ns = joins ? QUANTUM_NS : most_lag_ns(turns, limits, now);
  uint64_t seen = LOAD(limits->service_ns), lift_ns = lift_of(limits);
  uint64_t kept = kept_in_step(seen + lift_ns, standing->least_service_ns, lag_ns, joins ? QUANTUM_NS : MOST_LEAD_NS);
  if (kept != seen + lift_ns) CAS(limits->service_ns, &seen, kept - lift_ns);
  self->service_ns = service_of(limits);

  // One that spares a higher priority is never held until its lead shows.
  bool is_unheld = now > self->held_ns + STATE_LAPSES_NS;
  self->own_service_ns =
      kept_in_step(self->own_service_ns, standing->least_own_service_ns, starts || is_unheld ? QUANTUM_NS : UINT64_MAX,
                   is_unheld && !turns->spares_higher ? QUANTUM_NS : MOST_LEAD_NS);
}
