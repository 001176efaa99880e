#include "pacing/policy.h"

static bool is_recent(uint64_t instant_ns, uint64_t within_ns, uint64_t now) {
  return instant_ns - (now - within_ns) < 2 * within_ns;
}

static bool is_busy(const struct notice_turn *turn, uint64_t now) {
  return turn->state != TURN_IDLE && is_recent(turn->stated_ns, STATE_LAPSES_NS, now);
}

static bool is_resting(const struct notice_turn *turn, uint64_t now) {
  return turn->state == TURN_WAITING && turn->due_ns > now;
}

static bool comes_before(const struct notice_turn *one, const struct notice_turn *other) {
  uint64_t round = one->service_ns / QUANTUM_NS, other_round = other->service_ns / QUANTUM_NS;
  return round != other_round ? round < other_round : one->group < other->group;
}

static void wait_for(struct standing *standing, const struct notice_turn *turn) {
  if (turn->state != TURN_WAITING) standing->next_due_ns = max64(standing->next_due_ns, turn->due_ns);
}

static void add_sibling(struct standing *standing, const struct notice_turn *self, const struct notice_turn *turn,
                        uint64_t now) {
  standing->busy_siblings++;
  standing->least_own_service_ns = min64(standing->least_own_service_ns, turn->own_service_ns);
  bool is_hungry = turn->state == TURN_WAITING || is_recent(turn->held_ns, QUANTUM_NS, now);
  if (is_hungry)
    standing->own_lead_ns = max64(standing->own_lead_ns, minus(self->own_service_ns, turn->own_service_ns));
  standing->sibling_waits |= turn->state == TURN_WAITING;
  bool has_had_less = turn->own_service_ns < self->own_service_ns, runs = self->state == TURN_RUNNING;
  bool is_ready = turn->state == TURN_WAITING && !is_resting(turn, now);
  if (turn->state == TURN_RUNNING ? has_had_less || !runs : is_ready && has_had_less && !runs)
    standing->siblings_ahead++, wait_for(standing, turn);
}

struct standing standing_of(const struct notice_turn *self, const struct contender *others, unsigned count,
                            uint64_t now) {
  struct standing standing = {.least_service_ns = NO_SERVICE,
                              .least_inside_ns = NO_SERVICE,
                              .least_outside_ns = NO_SERVICE,
                              .least_own_service_ns = NO_SERVICE};
  bool has_cap = self->capped_group;
  uint64_t least_resting_ns = NO_SERVICE, last_busy = 0, last_ahead = 0;
  for (const struct contender *other = others; other < others + count; other++) {
    const struct notice_turn *turn = &other->turn;
    bool is_equal = turn->priority == self->priority, is_ours = turn->group == self->group;
    standing.has_higher |= turn->priority > self->priority;
    standing.has_lower |= turn->priority < self->priority;
    standing.has_rivals |= is_equal && !is_ours;
    standing.has_capped_rival |= is_equal && !is_ours && turn->capped_group;
    standing.has_neighbour |=
        turn->capped_group != self->capped_group && is_recent(turn->stated_ns, STATE_LAPSES_NS, now);
    if (is_equal && !is_ours && is_recent(turn->stated_ns, SECOND, now))
      standing.rival_was_busy = true, standing.rival_is_guessing |= turn->is_guessing;
    standing.sibling_was_busy |= is_ours && is_recent(turn->stated_ns, SECOND, now);
    if (!is_busy(turn, now)) continue;
    standing.sibling_runs |= is_ours && turn->state == TURN_RUNNING;
    standing.group_is_busy |= is_ours;
    standing.other_is_at_work |= !is_ours && turn->state != TURN_WAITING;
    standing.siblings_at_work += is_ours && turn->state != TURN_WAITING;
    standing.processes_at_work += turn->state != TURN_WAITING;
    if (turn->priority > self->priority && !is_resting(turn, now))
      standing.higher_is_busy = true, wait_for(&standing, turn);
    if (is_equal && is_ours) add_sibling(&standing, self, turn, now);
    if (!is_equal || is_ours) continue;

    has_cap |= turn->capped_group != 0;
    standing.rival_will_pause |= turn->has_long_pauses;
    standing.busy_rivals += turn->group != last_busy;
    last_busy = turn->group;
    standing.longest_ns = max64(standing.longest_ns, min64(turn->longest_ns, STATE_LAPSES_NS));
    uint64_t *least_ns = self->capped_group && turn->capped_group == self->capped_group ? &standing.least_inside_ns
                                                                                        : &standing.least_outside_ns;
    *least_ns = min64(*least_ns, turn->service_ns);
    if (turn->state == TURN_PASSING || is_resting(turn, now)) {
      least_resting_ns = min64(least_resting_ns, turn->service_ns);
      continue;
    }
    standing.least_service_ns = min64(standing.least_service_ns, turn->service_ns);
    standing.rival_is_deprived |= turn->state == TURN_WAITING && !turn->is_at_limit;
    standing.rival_is_sated |= turn->state == TURN_WAITING && turn->is_at_limit && turn->service_ns < self->service_ns;
    standing.rival_wants_quiet |= turn->wants_quiet;
    if (!comes_before(turn, self) && turn->state != TURN_RUNNING) continue;
    standing.groups_ahead += turn->group != last_ahead;
    last_ahead = turn->group;
    wait_for(&standing, turn);
  }
  if (standing.least_service_ns == NO_SERVICE) standing.least_service_ns = least_resting_ns;
  standing.takes_turns = has_cap && standing.has_rivals;
  standing.rival_is_ahead = standing.takes_turns && standing.groups_ahead;
  standing.rivals_lead = standing.least_service_ns != NO_SERVICE &&
                         standing.least_service_ns > self->service_ns + 2 * (QUANTUM_NS + standing.longest_ns);
  return standing;
}

// Beside a higher priority no patience ends a sibling's wait, so many of them have shorter turns.
bool sibling_is_behind(const struct standing *standing, bool spares_higher) {
  enum { MOST_PARTS = 4 };
  uint64_t parts = spares_higher ? min64(1 + standing->busy_siblings / MOST_PARTS, MOST_PARTS) : 1;
  return standing->own_lead_ns > QUANTUM_NS / parts;
}

enum verdict verdict_of(const struct standing *standing, const struct circumstances *launch) {
  if (launch->rests) return WAIT_FOR_LIMITS;
  if (standing->higher_is_busy) return launch->has_floor ? GO_PASSING : WAIT_FOR_HIGHER;
  bool is_our_turn = launch->has_turn || (standing->sibling_runs && !standing->rival_is_ahead);
  if (launch->is_light)
    return is_our_turn || (launch->wants_timing && !standing->rival_is_ahead) ? GO_IN_TURN : GO_PASSING;
  if (standing->rival_is_ahead && launch->is_loose && !standing->rivals_lead) return GO_PASSING;
  if (standing->rival_is_ahead && !launch->distrusts) return WAIT_FOR_RIVAL;
  if (launch->awaits_quiet && standing->other_is_at_work && !launch->distrusts) return WAIT_FOR_RIVAL;
  bool goes_singly = launch->spares_higher || (standing->takes_turns && standing->rival_was_busy);
  if (goes_singly && standing->siblings_ahead && !launch->needs_siblings && !launch->distrusts) return WAIT_FOR_SIBLING;
  if (standing->takes_turns && standing->busy_rivals && launch->queued_ns > TURN_QUEUE_NS) return WAIT_FOR_OWN_WORK;
  if (sibling_is_behind(standing, launch->spares_higher) && !launch->distrusts &&
      (goes_singly || standing->busy_rivals || launch->is_low))
    return WAIT_FOR_SIBLING;
  return GO_IN_TURN;
}
