#include "pacing/turns.h"
#include "pacing/following.h"
#include "pacing/pacer.h"
#include "pacing/service.h"
#include "pacing/utilisation.h"
#include "quota/charges.h"

#define TICK_READS_NS (3 * MILLISECOND) // the age of a reading at which the board is read again
#define LAUNCH_READS_NS (10 * MILLISECOND)
enum { ROUTINE_COSTS = 100 }; // or this many times what a reading takes

#define LIMIT_MEMORY_NS (SECOND / 2)
#define RESTATE_NS (20 * MILLISECOND)
#define RESTATE_PASSED_NS (2 * MILLISECOND)

void turns_look(struct card *card, enum look look, uint64_t now) {
  struct turns *turns = card->turns;
  card_lock(card);
  bool waits = turns->line && (turns->self.state != TURN_WAITING || turns->rests_until_ns <= now || turns_save(turns));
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
  const struct standing *standing = &turns->standing;
  bool has_followers = standing->takes_turns || (standing->has_higher && standing->sibling_waits);
  return standing->has_lower || (has_followers && turns->self.state == TURN_RUNNING);
}

// How long the state stands once the work has ended. A rival that will have its share anyway had best have it in our
// pause.
static uint64_t linger_ns(const struct turns *turns) {
  const struct standing *standing = &turns->standing;
  if (turns->line) return 0;
  if (!others_wait(turns)) return LINGER_NS;
  bool lends_pause = !turns->self.capped_group && standing->rival_is_sated && !standing->rival_is_deprived;
  bool makes_way = standing->has_lower || standing->sibling_waits || lends_pause;
  return makes_way ? PAUSE_NS : habits_linger_ns(&turns->habits);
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
  self->was_unpaced = card->was_unpaced;
  uint64_t service_ns = self->service_ns = service_of(limits), own_service_ns = self->own_service_ns;
  turns->has_run_out = is_within(LOAD(&limits->budget->emptied_ns), LIMIT_MEMORY_NS, now);
  // A long kernel empties a budget for a moment, even in a group that can't spend all that it earns.
  self->is_at_limit = turns->has_run_out && !is_within(turns->unspent_ns, LIMIT_MEMORY_NS, now);
  self->wants_quiet = company_wants_quiet(&turns->quiet, now);
  self->has_long_pauses = !limits->count && habits_have_long_pauses(&turns->habits, now);
  self->is_guessing &= now < turns->guessed_ns + SECOND;
  update_state(card, now);
  update_standing(turns, now);
  if (turns->standing.other_is_at_work)
    turns->readings.company_ns = max64(turns->readings.company_ns, turns->readings.read_ns);
  if (turns->standing.siblings_at_work) turns->readings.sibling_ns = turns->readings.read_ns;
  service_keep_in_step(turns, limits, now);
  if (self->service_ns != service_ns || self->own_service_ns != own_service_ns) update_standing(turns, now);
  gang_review(limits, &turns->member, now);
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
  turns->habits.is_heavy |= rest_ns > 0;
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

static bool differs(uint64_t a, uint64_t b, uint64_t by) { return max64(a, b) - min64(a, b) > by; }

// Where others pass, their slices would look like gaps too.
static bool switches_within(const struct turns *turns) {
  return turns->standing.sibling_runs && turns->readings.passed_ns < MILLISECOND;
}

static bool has_gaps(const struct turns *turns) {
  return habits_are_serial(&turns->habits) || habits_leave_gaps(&turns->habits) || switches_within(turns);
}

// The card does nobody's work while a job in its turn waits for its host, or while it switches between the group's
// processes. That time counts as service too, or the job would hold the card for most of the time. If a rival could
// have used it, it is also drawn from the budgets, or a small cap would take more than its part from that rival.
void turns_queue(const struct turns *turns, const struct compute_limits *limits, uint64_t work_ns, bool is_past,
                 uint64_t now) {
  uint64_t *drains_ns = &limits->turns_budget->drains_ns, seen = LOAD(drains_ns), from_ns;
  if (!turns->standing.takes_turns || turns->self.state != TURN_RUNNING) return;
  bool wastes = has_gaps(turns) && turns->standing.busy_rivals;
  // Nothing is queued in a lone process of that kind, so a gap below zero is real too: it makes up for one that was
  // not.
  uint64_t most_ns = now + (wastes && !turns->standing.busy_siblings ? 0 : LAST_LAUNCH_NS);
  do from_ns = seen > most_ns ? now : max64(seen, now);
  while (!CAS(drains_ns, &seen, min64(from_ns + work_ns, now + LAST_LAUNCH_NS)));
  if (!wastes || differs(from_ns, seen, LINGER_NS) || turns->standing.other_is_at_work) return;
  if (habits_waste_turns(&turns->habits) || switches_within(turns)) ADD(limits->service_ns, from_ns - seen);
  // Between siblings that queue ahead, past work may have filled the gap.
  bool is_sure = !is_past || !turns->standing.busy_siblings || habits_are_serial(&turns->habits);
  if (turns->standing.rival_is_deprived)
    compute_correct(limits, is_sure ? from_ns - seen : minus(from_ns - seen, work_ns), now);
}

// Work that has overrun has ended by now, so that matters only where it would be taken for a gap.
void turns_correct_queue(const struct turns *turns, const struct compute_limits *limits, int64_t more_ns,
                         uint64_t now) {
  uint64_t *drains_ns = &limits->turns_budget->drains_ns, seen = LOAD(drains_ns);
  if (!turns->standing.takes_turns || turns->self.state != TURN_RUNNING) return;
  if (more_ns > 0 && !has_gaps(turns)) return;
  while (!CAS(drains_ns, &seen, min64(changed_by(seen, more_ns), max64(seen, now + LINGER_NS)))) continue;
}

static bool has_news(const struct turns *turns, uint64_t now) {
  const struct notice_turn *self = &turns->self, *stated = &turns->stated;
  if (self->state != stated->state || self->group != stated->group || self->capped_group != stated->capped_group ||
      self->priority != stated->priority || self->wants_quiet != stated->wants_quiet ||
      self->is_guessing != stated->is_guessing || self->has_long_pauses != stated->has_long_pauses)
    return true;
  uint64_t age_ns = now - stated->stated_ns;
  if (self->passed_ns != stated->passed_ns && age_ns > RESTATE_PASSED_NS) return true;
  if (self->state == TURN_IDLE || age_ns > RESTATE_NS) return self->state != TURN_IDLE;
  if (!turns->readings.board->count) return false;
  bool is_exact = self->state == TURN_WAITING || turns->line;
  if (self->state == TURN_WAITING && self->own_service_ns != stated->own_service_ns) return true;
  return self->service_ns / QUANTUM_NS != stated->service_ns / QUANTUM_NS ||
         (is_exact && differs(max64(self->due_ns, now), max64(stated->due_ns, now), MILLISECOND / 2));
}

static void state_rank(const struct turns *turns, const struct compute_limits *limits, uint64_t ends_ns, uint64_t now) {
  const struct standing *standing = &turns->standing;
  struct rank_state state = {.drains_ns = ends_ns,
                             .has_siblings = standing->sibling_was_busy,
                             .trails = turns->member.trails && gang_is_outranked(limits, standing->has_higher, now),
                             .awaits_floor =
                                 standing->higher_is_busy && (!turns->spends_floor || turns->floor_ns <= 0)};
  following_state(limits, &state, now);
}

void turns_state(struct card *card, const struct compute_limits *limits, uint64_t now) {
  struct turns *turns = card->turns;
  struct notice_turn *self = &turns->self;
  bool is_queued;
  update_state(card, now);
  uint64_t ends_ns = work_ends_ns(card, &is_queued);
  if (limits->gang && self->state != TURN_IDLE) state_rank(turns, limits, ends_ns, now);
  self->service_ns = service_of(limits);
  self->due_ns = self->state == TURN_WAITING ? turns->rests_until_ns : ends_ns;
  bool is_at_work = self->state == TURN_RUNNING || self->state == TURN_PASSING;
  STORE(&turns->next_update_ns,
        is_at_work && others_wait(turns) && !turns->line
            ? now + max64(poll_ns(ends_ns + linger_ns(turns), now), min64(turns->habits.burst_ns / 64, LATEST_NEWS_NS))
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
