// Time on a card. Nothing runs: whoever looks works out what must have happened since the last look, with the
// processes that have work taking a slice each in turn.
//
// A schedule is never changed in place. A process writes a new one into a buffer of its own, and swaps the card's word,
// which holds a version above a buffer's number.
#include "state.h"

#include <string.h>

enum { BUFFER_BITS = 16, HEADER_WORDS = offsetof(struct schedule, runners) / 8 };

// A private copy, and what to do with each turn that it passes.
struct draft {
  unsigned card;
  uint64_t word;
  bool record;          // write turns to the card's history
  uint64_t *by_slot_ns; // or add up who ran...
  uint64_t from_ns;     // ...since this time
  union {
    struct schedule schedule;
    uint64_t words[sizeof(struct schedule) / 8];
  };
};

static unsigned buffer_of(uint64_t word) { return word & ((1 << BUFFER_BITS) - 1); }
static unsigned words_in(uint64_t runners) {
  return HEADER_WORDS + min64(runners, RUNNERS) * sizeof(struct runner) / 8;
}

static void record_turn(const struct draft *draft) {
  const struct schedule *schedule = &draft->schedule;
  struct turn *turn = &machine->cards[draft->card].turns[(schedule->turns - 1) % TURNS];
  POKE(turn->start_ns, schedule->turn_start_ns);
  POKE(turn->served_ns, schedule->turn_served_ns);
  POKE(turn->who, schedule->count ? schedule->runners[0].who : 0);
}

static void load(struct draft *draft, unsigned card, bool record) {
  draft->card = card;
  draft->record = record;
  draft->by_slot_ns = NULL;
  do {
    draft->word = machine->cards[card].schedule;
    const shared64 *from = machine->schedules[card][buffer_of(draft->word)];
    for (unsigned i = 0; i < HEADER_WORDS; i++) draft->words[i] = draft->word ? from[i] : 0;
    for (unsigned i = HEADER_WORDS; i < words_in(draft->schedule.count); i++) draft->words[i] = from[i];
  } while (machine->cards[card].schedule != draft->word);
  if (draft->schedule.turns) record_turn(draft);
}

static bool publish(struct draft *draft, process_id who) {
  unsigned buffer = slot_of(who) * 2 + (buffer_of(draft->word) == slot_of(who) * 2);
  shared64 *to = machine->schedules[draft->card][buffer];
  for (unsigned i = 0; i < words_in(draft->schedule.count); i++)
    atomic_store_explicit(&to[i], draft->words[i], memory_order_release);
  uint64_t next = ((draft->word >> BUFFER_BITS) + 1) << BUFFER_BITS | buffer;
  return atomic_compare_exchange_strong(&machine->cards[draft->card].schedule, &draft->word, next);
}

static uint64_t slice_ns(void) { return max64(PEEK(machine->knobs.slice_us), 1) * 1000; }

static void begin_turn(struct schedule *schedule) {
  schedule->turns++;
  schedule->turn_start_ns = schedule->now_ns;
  schedule->turn_served_ns = schedule->count ? schedule->runners[0].served_ns : 0;
  schedule->slice_end_ns = schedule->now_ns + slice_ns();
}

static void add_busy_time(struct draft *draft, process_id who, uint64_t start_ns, uint64_t end_ns) {
  if (draft->by_slot_ns && who && end_ns > max64(start_ns, draft->from_ns))
    draft->by_slot_ns[slot_of(who)] += end_ns - max64(start_ns, draft->from_ns);
}

static void advance(struct draft *draft, uint64_t until_ns) {
  struct schedule *schedule = &draft->schedule;
  while (schedule->count && schedule->now_ns < until_ns) {
    struct runner *first = &schedule->runners[0];
    if (!is_alive(first->who)) first->demand_ns = first->served_ns;
    uint64_t end_ns = min64(until_ns, schedule->now_ns + first->demand_ns - first->served_ns);
    if (schedule->count > 1) end_ns = min64(end_ns, schedule->slice_end_ns);
    add_busy_time(draft, first->who, schedule->now_ns, end_ns);
    first->served_ns += end_ns - schedule->now_ns;
    schedule->busy_ns += end_ns - schedule->now_ns;
    schedule->now_ns = end_ns;

    bool done = first->served_ns == first->demand_ns;
    if (done || (schedule->count > 1 && end_ns == schedule->slice_end_ns)) {
      struct runner leaving = *first;
      memmove(first, first + 1, --schedule->count * sizeof *first);
      if (!done) schedule->runners[schedule->count++] = leaving;
      begin_turn(schedule);
      // An outdated copy must not write the history.
      if (draft->record && machine->cards[draft->card].schedule == draft->word) record_turn(draft);
    } else if (end_ns > schedule->slice_end_ns) {
      schedule->slice_end_ns += round_up(end_ns - schedule->slice_end_ns, slice_ns());
    }
  }
  schedule->now_ns = max64(schedule->now_ns, until_ns);
}

static unsigned place_of(const struct schedule *view, process_id who) {
  unsigned place = 0;
  while (place < view->count && view->runners[place].who != who) place++;
  return place;
}

uint64_t schedule_served(const struct schedule *view, unsigned card, process_id who) {
  unsigned place = place_of(view, who);
  return place < view->count ? view->runners[place].served_ns : machine->slots[slot_of(who)].usage[card].demand_ns;
}

struct progress schedule_poll(unsigned card, process_id who) {
  struct draft draft;
  uint64_t turns;
  do {
    load(&draft, card, true);
    turns = draft.schedule.turns;
    advance(&draft, now_ns());
  } while (draft.schedule.turns != turns && !publish(&draft, who));
  return (struct progress){draft.schedule.now_ns, schedule_served(&draft.schedule, card, who), draft.schedule.turns};
}

uint64_t schedule_submit(unsigned card, process_id who, uint64_t after_ns, uint64_t duration_ns) {
  for (;;) {
    struct draft draft;
    load(&draft, card, true);
    advance(&draft, now_ns());
    unsigned place = place_of(&draft.schedule, who);
    if (place == RUNNERS) {
      sleep_ns(MS);
      continue;
    }
    uint64_t served_ns = schedule_served(&draft.schedule, card, who), end_ns = max64(after_ns, served_ns) + duration_ns;
    struct runner *runner = &draft.schedule.runners[place];
    if (place == draft.schedule.count) {
      *runner = (struct runner){served_ns, served_ns, who};
      // Several may find the card idle at once, so this turn is recorded only by those that load it once published.
      if (draft.schedule.count++ == 0) begin_turn(&draft.schedule);
    }
    runner->demand_ns = max64(runner->demand_ns, end_ns);
    if (!publish(&draft, who)) continue;
    POKE(machine->slots[slot_of(who)].usage[card].demand_ns, runner->demand_ns);
    return end_ns;
  }
}

// When the process's clock reached `served_ns`, which it did in one of the given turns.
uint64_t schedule_time_of(unsigned card, process_id who, uint64_t served_ns, uint64_t first_turn, uint64_t turns) {
  const struct turn *history = machine->cards[card].turns;
  if (turns - first_turn > TURNS / 2) first_turn = turns - TURNS / 2;
  uint64_t time_ns = history[first_turn % TURNS].start_ns; // the best guess if history has been overwritten
  for (uint64_t number = first_turn; number < turns; number++) {
    const struct turn *turn = &history[number % TURNS];
    if (turn->who != who) continue;
    if (turn->served_ns >= served_ns) break;
    time_ns = turn->start_ns + served_ns - turn->served_ns;
    if (number + 1 < turns && time_ns <= history[(number + 1) % TURNS].start_ns) break;
  }
  return time_ns;
}

void schedule_view(unsigned card, struct schedule *view) {
  struct draft draft;
  load(&draft, card, false);
  advance(&draft, now_ns());
  memcpy(view, &draft.schedule, words_in(draft.schedule.count) * 8);
}

// How long the card was busy in the last `window_ns`, in all and for each slot.
uint64_t schedule_busy(unsigned card, uint64_t window_ns, uint64_t by_slot_ns[SLOTS]) {
  struct draft draft;
  load(&draft, card, false);
  uint64_t until_ns = now_ns(), end_ns = draft.schedule.now_ns, busy_ns = 0;
  draft.by_slot_ns = memset(by_slot_ns, 0, SLOTS * sizeof *by_slot_ns);
  draft.from_ns = until_ns - min64(window_ns, until_ns);
  for (uint64_t back = 1; back <= min64(draft.schedule.turns, TURNS / 2) && end_ns > draft.from_ns; back++) {
    const struct turn *turn = &machine->cards[card].turns[(draft.schedule.turns - back) % TURNS];
    add_busy_time(&draft, turn->who, turn->start_ns, end_ns);
    end_ns = turn->start_ns;
  }
  advance(&draft, until_ns);
  for (unsigned slot = 0; slot < SLOTS; slot++) busy_ns += by_slot_ns[slot];
  return busy_ns;
}
