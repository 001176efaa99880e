#include "pacing/turns.h"
#include "pacing/pacer.h"
#include "pacing/utilisation.h"
#include "quota/charges.h"

#define TICK_READS_NS (3 * MILLISECOND) // the age of a reading at which the board is read again
#define LAUNCH_READS_NS (10 * MILLISECOND)
enum { ROUTINE_COSTS = 100 }; // or this many times what a reading takes

#define RESTATE_NS (20 * MILLISECOND)
#define RESTATE_PASSED_NS (2 * MILLISECOND)
#define LINGER_NS (3 * MILLISECOND)      // the longest pause through which a turn is kept
#define MOST_LEAD_NS (250 * MILLISECOND) // in service

void turns_look(struct card *card, enum look look, uint64_t now) {
  struct turns *turns = card->turns;
  card_lock(card);
  bool waits = turns->line && (turns->self.state != TURN_WAITING || turns->rests_until_ns <= now);
  bool is_urgent = look == LOOK_NOW || (look == LOOK_FOR_LAUNCH && (turns->standing.has_higher || waits));
  bool is_needed = turns->is_on_board && (look != LOOK_FOR_TICK || turns->self.state != TURN_IDLE);
  card_unlock(card);
  if (is_needed && is_urgent) readings_refresh(&turns->readings, card, FRESH_NS / 2, FRESH_COSTS, now);
  if (is_needed && !is_urgent)
    readings_refresh(&turns->readings, card, look == LOOK_FOR_TICK ? TICK_READS_NS : LAUNCH_READS_NS, ROUTINE_COSTS,
                     now);
}

bool turns_must_look(const struct turns *turns, bool is_passing, uint64_t now) {
  const struct readings *readings = &turns->readings;
  bool begins = !is_passing && turns->self.state != TURN_RUNNING;
  return begins && readings->board->count && now > readings->read_ns + max64(FRESH_NS, FRESH_COSTS * readings->cost_ns);
}

// When the process's work on the card is expected to end, and whether any of it is known not to have ended.
static uint64_t work_ends_ns(const struct card *card, bool *is_queued) {
  uint64_t ends_ns = 0;
  *is_queued = false;
  for (const struct pacer *pacer = card->process->pacers; pacer; pacer = pacer->next)
    if (pacer->card == card && !pacer->is_at_semaphore)
      ends_ns = max64(ends_ns, pacer->drains_ns), *is_queued |= pacer->queued || pacer->opened;
  return ends_ns;
}

static bool others_wait(const struct turns *turns) {
  return turns->standing.has_lower || (turns->standing.takes_turns && turns->self.state == TURN_RUNNING);
}

// How long the state stands once the work has ended. A job that can't pass would lose its turn at each short pause.
static uint64_t linger_ns(const struct turns *turns) {
  if (turns->line) return 0;
  if (!others_wait(turns)) return LINGER_NS;
  return turns->is_heavy && !turns->standing.has_lower ? min64(max64(turns->burst_ns / 2, PAUSE_NS), LINGER_NS)
                                                       : PAUSE_NS;
}

static void update_state(struct card *card, uint64_t now) {
  struct turns *turns = card->turns;
  struct notice_turn *self = &turns->self;
  bool is_queued;
  uint64_t ends_ns = work_ends_ns(card, &is_queued);
  if (!is_queued && now >= ends_ns + linger_ns(turns))
    self->state = turns->line ? TURN_WAITING : TURN_IDLE;
  else if (self->state == TURN_RUNNING &&
           now > turns->launched_ns + LAST_LAUNCH_NS * (1 + turns->standing.other_is_at_work))
    self->state = TURN_PASSING;
  else if (self->state == TURN_IDLE && is_queued) // its semaphore has been signalled
    self->state = TURN_PASSING;
  turns->dry_since_ns = is_queued || turns->line ? UINT64_MAX : ends_ns;
  if (self->state == TURN_IDLE || self->state == TURN_WAITING)
    for (struct pacer *pacer = card->process->pacers; pacer; pacer = pacer->next)
      if (pacer->card == card) pacer->passes = 0;
}

static uint64_t kept_in_step(uint64_t service_ns, uint64_t least_ns, uint64_t most_lag_ns, uint64_t most_lead_ns) {
  if (least_ns == NO_SERVICE) return service_ns;
  return min64(max64(service_ns, minus(least_ns, most_lag_ns)), least_ns + most_lead_ns);
}

// Service is not saved up while a group has no use for it, and a newcomer's past does not count.
static void keep_in_step(struct turns *turns, const struct compute_limits *limits, uint64_t now) {
  struct notice_turn *self = &turns->self;
  const struct standing *standing = &turns->standing;
  bool starts = self->state == TURN_IDLE, is_new = starts && now > turns->launched_ns + STATE_LAPSES_NS;
  bool rests = self->state == TURN_WAITING && turns->rests_until_ns > now;
  bool joins = !standing->takes_turns || (is_new && !standing->group_is_busy);
  bool has_no_use = rests || self->state == TURN_PASSING || (starts && !standing->group_is_busy);
  uint64_t lead_ns = joins ? QUANTUM_NS : MOST_LEAD_NS;
  // A rival's long launch is made up for, even by a group whose limit lets it do so only slowly.
  uint64_t lag_ns = joins ? QUANTUM_NS : has_no_use ? QUANTUM_NS + standing->longest_ns : UINT64_MAX;
  uint64_t service_ns = kept_in_step(self->service_ns, standing->least_service_ns, lag_ns, lead_ns);
  // Groups that wait for one budget are carried along together, each as far ahead of the others as it was.
  if (!rests) turns->inside_lead_ns = min64(minus(self->service_ns, standing->least_inside_ns), MOST_LEAD_NS);
  if (rests && standing->least_inside_ns != NO_SERVICE && standing->least_outside_ns != NO_SERVICE)
    service_ns = max64(kept_in_step(self->service_ns, standing->least_inside_ns, lag_ns, lead_ns),
                       minus(standing->least_outside_ns, lag_ns) + turns->inside_lead_ns);
  // Only a false notice leads so far. Past it, every group would see the others as behind it, for good.
  if (service_ns > MOST_SERVICE_NS) service_ns = 0;
  if (service_ns != self->service_ns) CAS(limits->service_ns, &self->service_ns, service_ns);
  self->service_ns = LOAD(limits->service_ns);
  bool is_unheld = now > self->held_ns + STATE_LAPSES_NS;
  self->own_service_ns =
      kept_in_step(self->own_service_ns, standing->least_own_service_ns, starts || is_unheld ? QUANTUM_NS : UINT64_MAX,
                   is_unheld ? QUANTUM_NS : MOST_LEAD_NS);
  if (self->own_service_ns > MOST_SERVICE_NS) self->own_service_ns = 0;
}

static void update_standing(struct turns *turns, uint64_t now) {
  const struct board *board = turns->readings.board;
  turns->standing = standing_of(&turns->self, board->contenders, board->count, now);
}

void turns_update(struct card *card, const struct compute_limits *limits, uint64_t now) {
  struct turns *turns = card->turns;
  struct notice_turn *self = &turns->self;
  self->group = limits->group;
  self->capped_group = limits->capped_group;
  self->longest_ns = budget_longest(limits->budget, now);
  self->priority = LOAD(&card->process->priority);
  uint64_t service_ns = self->service_ns = LOAD(limits->service_ns), own_service_ns = self->own_service_ns;
  update_state(card, now);
  update_standing(turns, now);
  keep_in_step(turns, limits, now);
  if (self->service_ns != service_ns || self->own_service_ns != own_service_ns) update_standing(turns, now);
  gang_review(limits, &turns->gang_work);
  bool is_current = turns->is_on_board && now < turns->readings.read_ns + STATE_LAPSES_NS;
  if (limits->count && is_current) note_neighbour(limits->budget, turns->standing.has_neighbour, now);
}

// The line's end, if the launch is not in it.
static struct launch **place_in_line(struct turns *turns, const struct launch *launch) {
  struct launch **place = &turns->line;
  while (*place && *place != launch) place = &(*place)->next;
  return place;
}

void turns_hold(struct turns *turns, struct launch *launch, uint64_t rest_ns, uint64_t now) {
  *place_in_line(turns, launch) = launch;
  turns->self.held_ns = now;
  turns->rests_until_ns = now + rest_ns;
  turns->is_heavy |= rest_ns > 0;
}

void turns_leave_line(struct turns *turns, struct launch *launch) {
  struct launch **place = place_in_line(turns, launch);
  if (*place) *place = launch->next;
}

void turns_go(struct turns *turns, struct launch *launch, bool is_passing, uint64_t now) {
  turns_leave_line(turns, launch);
  if (turns->self.state != TURN_PASSING) turns->self.passed_at_ns = now;
  turns->self.state = is_passing ? TURN_PASSING : TURN_RUNNING;
  turns->launched_ns = now;
}

void turns_queue(const struct turns *turns, const struct compute_limits *limits, int64_t work_ns, uint64_t now) {
  uint64_t *drains_ns = &limits->turns_budget->drains_ns;
  if (!turns->standing.takes_turns || turns->self.state != TURN_RUNNING) return;
  for (uint64_t seen = LOAD(drains_ns);;) {
    uint64_t from_ns = seen > now + LAST_LAUNCH_NS ? now : max64(seen, now);
    if (CAS(drains_ns, &seen, min64(changed_by(from_ns, work_ns), now + LAST_LAUNCH_NS))) return;
  }
}

void turns_charge(struct turns *turns, const struct compute_limits *limits, int64_t work_ns) {
  int64_t part_ns = limits->gang ? work_ns / __builtin_popcount(limits->gang) : work_ns;
  for (uint64_t seen = LOAD(limits->service_ns); !CAS(limits->service_ns, &seen, changed_by(seen, part_ns));) continue;
  turns->self.own_service_ns = changed_by(turns->self.own_service_ns, work_ns);
  turns->burst_ns = changed_by(turns->burst_ns, work_ns);
  turns->floor_ns -= work_ns;
}

static bool differs(uint64_t a, uint64_t b, uint64_t by) { return max64(a, b) - min64(a, b) > by; }

static bool has_news(const struct turns *turns, uint64_t now) {
  const struct notice_turn *self = &turns->self, *stated = &turns->stated;
  if (self->state != stated->state || self->group != stated->group || self->capped_group != stated->capped_group ||
      self->priority != stated->priority)
    return true;
  uint64_t age_ns = now - stated->stated_ns;
  if (self->passed_ns != stated->passed_ns && age_ns > RESTATE_PASSED_NS) return true;
  if (self->state == TURN_IDLE || age_ns > RESTATE_NS) return self->state != TURN_IDLE;
  if (!turns->readings.board->count) return false;
  bool is_exact = self->state == TURN_WAITING || turns->line;
  return self->service_ns / QUANTUM_NS != stated->service_ns / QUANTUM_NS ||
         (is_exact && differs(max64(self->due_ns, now), max64(stated->due_ns, now), MILLISECOND / 2));
}

void turns_state(struct card *card, const struct compute_limits *limits, uint64_t now) {
  struct turns *turns = card->turns;
  struct notice_turn *self = &turns->self;
  bool is_queued;
  update_state(card, now);
  uint64_t ends_ns = work_ends_ns(card, &is_queued);
  self->service_ns = LOAD(limits->service_ns);
  self->due_ns = self->state == TURN_WAITING ? turns->rests_until_ns : ends_ns;
  bool is_at_work = self->state == TURN_RUNNING || self->state == TURN_PASSING;
  STORE(&turns->next_update_ns,
        is_at_work && others_wait(turns) && !turns->line
            ? now + max64(poll_ns(ends_ns + linger_ns(turns), now), min64(turns->burst_ns / 64, LATEST_NEWS_NS))
            : 0);
  readings_note_running(&turns->readings, self->state == TURN_RUNNING || turns->standing.sibling_runs, now);
  if (!has_news(turns, now)) return;
  // One that has only come or changed its settings is no busy neighbour.
  if (self->state != TURN_IDLE || turns->stated.state != TURN_IDLE) self->stated_ns = now;
  turns->stated = *self;
  if (turns->is_on_board) board_state(card, self);
}

struct compute_limits turns_tick(struct card *card, uint64_t now) {
  turns_look(card, LOOK_FOR_TICK, now);
  card_lock(card);
  struct compute_limits limits = compute_limits_of(card, now);
  turns_update(card, &limits, now);
  turns_state(card, &limits, now);
  card_unlock(card);
  return limits;
}
