// One process's part in the turns on a card. The process's lock guards it, and is needed unless said otherwise.
//
// While a capped group is busy, the groups of its priority take turns, so that each one's marks time its own work. A
// job that works in short bursts would lose more by waiting than it takes, so it *passes*: it launches out of turn, is
// charged what its kernels took when they last had the card, and states that figure for the others to take off theirs.
// One that has no limit may state a guess.
#pragma once

#include "pacing/company.h"
#include "pacing/gang.h"
#include "pacing/habits.h"
#include "pacing/readings.h"

#define LAST_LAUNCH_NS (80 * MILLISECOND) // a turn ends this long after its last launch, even if that still runs
#define LATEST_NEWS_NS (MILLISECOND / 4)  // how late the end of a turn may be seen, at either end

// A reading of the board is fresh for this long, or for so many times what it takes.
#define FRESH_NS (80 * MICROSECOND)
enum { FRESH_COSTS = 4 };

struct turns {
  bool is_on_board; // the others can see this process
  struct notice_turn self, stated;
  struct standing standing; // as of the last update
  struct launch *line;      // the launches that wait for a limit or a turn, in order of arrival
  uint64_t rests_until_ns;  // when the limits will let them go
  uint64_t unready_ns;      // when they, or a rival that was ahead, last held one
  uint64_t unspent_ns;      // when the budgets last had more saved than they may keep
  bool has_run_out;         // the budgets have lately held a launch of the group's
  uint64_t launched_ns;     // when one last went the slow way
  uint64_t clean_ns;        // when one was last timed in our turn
  uint64_t guessed_ns;      // when one last passed at a guess
  uint64_t overdue_ns;      // when one last called for another
  uint64_t dry_since_ns;    // when its work ended, if none is queued or held

  uint64_t blocked_ns; // since when rivals have been ahead; or zero
  uint64_t blocked_work_ns, patience_ns;
  uint64_t distrusts_until_ns;
  uint64_t outwaited_ns;   // when a launch had last waited too long to let its siblings go first
  uint64_t next_update_ns; // when the tick should look again, as others wait for our work to end; or zero

  bool spares_higher; // see struct circumstances

  // Time in which a launch waited for siblings, and the group left the card unused.
  struct waste {
    uint64_t at_ns, work_ns; // when that was last worked out, and the group's work by then
    uint64_t ns;
  } waste;

  // The floor: work that may go while a higher priority is busy.
  int64_t floor_ns;
  uint64_t floor_at_ns;
  bool spends_floor;

  struct habits habits;
  struct quiet quiet;
  struct gang_member member;
  struct readings readings;
};

// Whether its budgets keep work back, to spend when a rival pauses. Spent in that rival's burst, it would lengthen the
// burst and leave the card idle in the pause. They keep none beside a lower priority, which might take it.
static inline bool turns_save(const struct turns *turns) {
  return turns->self.capped_group && turns->standing.rival_will_pause && !turns->standing.has_lower;
}

// Reads the board, if the last reading is too old for the purpose. The lock must not be held.
enum look { LOOK_FOR_TICK, LOOK_FOR_LAUNCH, LOOK_NOW };
void turns_look(struct card *card, enum look look, uint64_t now);

// Whether a launch that is permitted would begin a turn on an old reading.
bool turns_must_look(const struct turns *turns, bool is_passing, uint64_t now);

// Brings the state and the standing up to date.
void turns_update(struct card *card, const struct compute_limits *limits, uint64_t now);

// A launch joins the line, or leaves it and goes. `rest_ns` is how long the limits hold it.
void turns_hold(struct turns *turns, struct launch *launch, uint64_t rest_ns, uint64_t now);
void turns_go(struct turns *turns, struct launch *launch, bool is_passing, uint64_t now);
void turns_leave_line(struct turns *turns, struct launch *launch);

// Adds work to what the group has queued in its turn; and allows for work that has taken more or less than that. Work
// `is_past` if it went untimed, a moment ago.
void turns_queue(const struct turns *turns, const struct compute_limits *limits, uint64_t work_ns, bool is_past,
                 uint64_t now);
void turns_correct_queue(const struct turns *turns, const struct compute_limits *limits, int64_t more_ns, uint64_t now);

// Tells the others, if there is news.
void turns_state(struct card *card, const struct compute_limits *limits, uint64_t now);

// Looks, updates and states, and gives the limits that it went by. The lock must not be held.
struct compute_limits turns_tick(struct card *card, uint64_t now);

// How long to sleep before looking again for something that is expected at this instant.
static inline uint64_t poll_ns(uint64_t due_ns, uint64_t now) {
  return min64(max64(due_ns > now ? (due_ns - now) / 2 : (now - due_ns) / 4, 50 * MICROSECOND), 2 * MILLISECOND);
}
