// Whose turn it is on a card: pure functions of what the processes there have stated.
//
// Of the groups that are ready, the one that has had the least service goes, until it has had a quantum more than the
// next. Its processes divide that turn in the same way. Each process works all this out for itself, so nothing is
// handed over and nobody holds anything.
#pragma once

#include "base/clock.h"
#include "machine/notice.h"

#define QUANTUM_NS (20 * MILLISECOND)
#define TURN_QUEUE_NS (QUANTUM_NS / 2)     // a group launches only with less than this queued, so that its turn can end
#define STATE_LAPSES_NS (90 * MILLISECOND) // unless it is stated again
#define MOST_SERVICE_NS (UINT64_MAX / 4)   // that is believed, so that no sum with a stranger's figure wraps
#define NO_SERVICE UINT64_MAX

// A process on the card. Its instants are on our clock, and its group's service is the latest that the group stated.
struct contender {
  uint64_t id;
  struct notice_turn turn;
};

// What the others mean to one process.
struct standing {
  bool has_higher, has_lower; // some process of such a priority is on the card
  bool has_rivals;            // some other group of the same priority is
  bool has_capped_rival;      // and has a cap, so that turns may begin at any moment
  bool has_neighbour;         // some process outside our capped group is busy
  bool takes_turns;           // a capped group of our priority is busy, and there are rivals

  bool higher_is_busy;
  bool rival_is_ahead;    // some other group is at work in its turn, or has the next
  bool rivals_lead;       // all of them, by two turns and their queued work
  bool rival_wants_quiet; // some other group that is ready does
  bool rival_is_deprived; // some other group waits, and not for its limits
  bool rival_is_sated;    // some other group waits that has had less, since its limits keep it so
  bool rival_will_pause;  // some other group is in a burst, and has long pauses
  bool rival_was_busy;    // some other group has lately been busy
  bool rival_is_guessing; // some other group that has lately been busy is
  uint64_t next_due_ns;   // the latest that any of those expects to make way
  unsigned groups_ahead;
  unsigned siblings_ahead; // that are at work in the group's turn, or come before this process in it

  bool sibling_runs, sibling_waits; // in the group's turn, or for it
  unsigned processes_at_work;       // that have work on the card, besides this one
  unsigned siblings_at_work;        // those of our group
  bool other_is_at_work;            // some of them is of another
  bool group_is_busy;               // by some other process
  bool sibling_was_busy;            // lately
  unsigned busy_siblings;           // of our priority
  unsigned busy_rivals;             // groups
  uint64_t longest_ns;              // of the busy rivals' launches
  uint64_t least_service_ns;        // of the rivals that are ready, or else of those that rest; or NO_SERVICE
  uint64_t least_inside_ns;         // of the busy rivals in our capped group; or NO_SERVICE
  uint64_t least_outside_ns;        // and of the others
  uint64_t least_own_service_ns;    // of the busy siblings; or NO_SERVICE
  uint64_t own_lead_ns;             // over the least served of those that have been held back
};

// `others` are in order of their groups.
struct standing standing_of(const struct notice_turn *self, const struct contender *others, unsigned count,
                            uint64_t now);

// What a process knows of itself, at a launch.
struct circumstances {
  bool rests;          // its limits hold it
  bool has_floor;      // it may go though a higher priority is busy
  bool has_turn;       // it is at work in its group's turn
  bool is_light;       // it works in short bursts, and may pass
  bool is_loose;       // its kernels are known, and it would leave the card idle in its turn
  bool wants_timing;   // it has not timed a kernel in its turn for a while
  bool awaits_quiet;   // it has asked the others not to pass, and they may not all have stopped
  bool distrusts;      // the others have been ahead for longer than they can honestly be
  bool needs_siblings; // it leaves gaps that they can fill, or a kernel of the group may have waited for one of them
  bool spares_higher;  // it goes singly, so that a higher priority waits behind one queue and not one for each sibling
  bool is_low;         // its budgets have little left
  uint64_t queued_ns;  // by the whole group
};

enum verdict {
  GO_IN_TURN,
  GO_PASSING,
  WAIT_FOR_LIMITS,
  WAIT_FOR_HIGHER,
  WAIT_FOR_RIVAL,
  WAIT_FOR_OWN_WORK,
  WAIT_FOR_SIBLING
};

// Whether another process of the group has been held back, and has had much less than this one.
bool sibling_is_behind(const struct standing *standing, bool spares_higher);

enum verdict verdict_of(const struct standing *standing, const struct circumstances *launch);
