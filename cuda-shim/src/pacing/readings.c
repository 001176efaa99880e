#include "pacing/readings.h"
#include "pacing/pacer.h"
#include "pacing/turns.h"
#include "quota/charges.h"

#include <stdlib.h>

// A job with no limit of its own joins the board only once it has seen one that has.
#define NOTICED_NS (1200 * MILLISECOND)

void readings_begin(struct readings *readings) {
  readings->board = &readings->boards[0];
  readings->spare = &readings->boards[1];
}

// The latest of each group first.
static int by_group(const void *a, const void *b) {
  const struct notice_turn *one = &((const struct contender *)a)->turn, *other = &((const struct contender *)b)->turn;
  if (one->group != other->group) return one->group < other->group ? -1 : 1;
  return (one->stated_ns < other->stated_ns) - (one->stated_ns > other->stated_ns);
}

static void put_in_order(struct board *board) {
  for (struct contender *each = board->contenders; each < board->contenders + board->count; each++) {
    each->turn.service_ns = min64(each->turn.service_ns, MOST_SERVICE_NS);
    each->turn.own_service_ns = min64(each->turn.own_service_ns, MOST_SERVICE_NS);
  }
  qsort(board->contenders, board->count, sizeof *board->contenders, by_group);
  for (struct contender *each = board->contenders + 1; each < board->contenders + board->count; each++)
    if (each->turn.group == each[-1].turn.group) each->turn.service_ns = each[-1].turn.service_ns;
}

void readings_note_running(struct readings *readings, bool is_running, uint64_t now) {
  struct run *last = &readings->runs[readings->last_run];
  if (!is_running && last->to_ns == UINT64_MAX) last->to_ns = now;
  if (!is_running || last->to_ns == UINT64_MAX) return;
  if (now > last->to_ns + PAUSE_NS)
    last = &readings->runs[readings->last_run = (readings->last_run + 1) % COUNT(readings->runs)], last->from_ns = now;
  last->to_ns = UINT64_MAX;
}

static uint64_t running_between(const struct readings *readings, uint64_t from_ns, uint64_t to_ns) {
  uint64_t running_ns = 0;
  for (const struct run *run = readings->runs; run < readings->runs + COUNT(readings->runs); run++)
    running_ns += minus(min64(run->to_ns, to_ns), max64(run->from_ns, from_ns));
  return running_ns;
}

// The least of its work that must have been done in our turns: outside them it had at most all of the time, and went at
// most twice as fast.
static uint64_t passed_in_turns(const struct readings *readings, const struct notice_turn *was,
                                const struct notice_turn *is, uint64_t now) {
  uint64_t to_ns = min64(is->passed_at_ns, now), from_ns = min64(was->passed_at_ns, to_ns);
  uint64_t inside_ns = running_between(readings, from_ns, to_ns);
  uint64_t work_ns = minus(is->passed_ns, was->passed_ns), outside_ns = to_ns - from_ns - inside_ns;
  double part = inside_ns / (1.0 + inside_ns + 2 * outside_ns);
  return min64(max64(minus(work_ns, outside_ns), min64(work_ns, SECOND) * part), inside_ns);
}

static void add_passed(struct readings *readings, const struct board *fresh, uint64_t own_group, uint64_t now) {
  const struct board *before = readings->board;
  uint64_t span_ns = running_between(readings, readings->read_ns, now);
  double kept =
      now > readings->read_ns + 2 * PASSED_MEMORY_NS ? 0 : PASSED_MEMORY_NS / (double)(PASSED_MEMORY_NS + span_ns);
  readings->turns_ns = readings->turns_ns * kept + span_ns;
  readings->passed_ns *= kept;
  readings->waited_ns *= kept;
  readings->excused_ns *= kept;
  for (const struct contender *is = fresh->contenders; is < fresh->contenders + fresh->count; is++) {
    if (!is->turn.passed_ns || is->turn.group == own_group) continue;
    for (const struct contender *was = before->contenders; was < before->contenders + before->count; was++) {
      if (was->id != is->id || was->turn.passed_ns == is->turn.passed_ns) continue;
      readings->passed_ns += passed_in_turns(readings, &was->turn, &is->turn, now);
      readings->all_passed_ns += min64(minus(is->turn.passed_ns, was->turn.passed_ns), SECOND);
      readings->company_ns = max64(readings->company_ns, min64(is->turn.passed_at_ns, now));
    }
  }
}

static unsigned count_unpaced(const struct board *board) {
  unsigned count = 0;
  for (unsigned i = 0; i < board->count; i++) count += board->contenders[i].turn.was_unpaced;
  return count;
}

static void note_latecomers(struct readings *readings, const struct board *fresh, uint64_t now) {
  if (now > readings->read_ns + NOTICED_NS) {
    readings->began_ns = now;
  } else if (now < readings->began_ns + NOTICED_NS && fresh->count > readings->board->count) {
    readings->latecomers++;
    if (count_unpaced(fresh) > count_unpaced(readings->board)) readings->hidden_ns = now;
  }
}

void readings_refresh(struct readings *readings, struct card *card, uint64_t age_ns, unsigned costs, uint64_t now) {
  if (now < LOAD(&readings->read_ns) + max64(age_ns, costs * LOAD(&readings->cost_ns))) return;
  if (__atomic_exchange_n(&readings->is_reading, true, __ATOMIC_ACQUIRE)) return;
  struct board *fresh = readings->spare;
  uint64_t began_ns = machine_now_ns();
  board_read(card, fresh);
  put_in_order(fresh);
  uint64_t cost_ns = machine_now_ns() - began_ns;

  card_lock(card);
  if (!card->turns->is_on_board) fresh->count = 0; // it has just left, and no later reading would replace this one
  note_latecomers(readings, fresh, now);
  if (card->turns->standing.other_is_at_work) readings->shared_ns += minus(now, readings->read_ns);
  add_passed(readings, fresh, card->turns->self.group, now);
  readings->spare = readings->board;
  readings->board = fresh;
  STORE(&readings->read_ns, now);
  STORE(&readings->cost_ns, min64(cost_ns, readings->last_cost_ns));
  readings->last_cost_ns = cost_ns;
  card_unlock(card);
  STORE(&readings->is_reading, false);
}
