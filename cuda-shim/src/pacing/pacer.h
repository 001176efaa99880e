// Pacing one context's launches by the time that they take.
//
// Some launches are timed, by a pair of marks on their own stream: they are paid for beforehand, at what their kernel
// has lately taken, and settled when the marks are reached. Short ones between them are paid for a moment later. The
// process's lock guards a pacer, and is never held in the driver. Instants are those of machine_now_ns.
#pragma once

#include "pacing/costs.h"
#include "pacing/timer.h"

#define QUEUE_NS (200 * MILLISECOND) // the most work that a capped job may have queued: a launch can't be recalled
#define PAUSE_NS (300 * MICROSECOND) // a longer gap in a job's work is a pause
#define RETURN_NS (3 * MILLISECOND)  // until a process has the card again, after another's slice
#define SLICES_NS (20 * MILLISECOND) // how long other groups' work may keep a kernel off the card
#define SWITCH_MEMORY_NS SECOND      // see switched_ns

struct card;
struct compute_limits;

enum timing_state { TIMING_FREE, TIMING_OPEN, TIMING_QUEUED };

struct timing {
  void *start, *end; // marks, which stay with the entry; NULL until a hook makes them
  enum timing_state state;
  bool may_wait;       // see struct launch
  bool is_passing;     // it went out of turn
  bool is_guessed;     // and nothing told what it would take
  bool is_let_through; // it went ahead of what held it
  bool is_called;      // and that for a kernel on another lane
  bool is_ganged;      // its card was in a gang at its launch
  bool is_followed;    // the launch at `released_ns` was on its own lane
  bool is_suspect;     // its kernel has seldom been timed
  bool is_first;       // of its kernel, which the driver may load first
  uint64_t key, lane;
  uint64_t expected_ns, due_ns; // how long it should take, and how long would be too long
  uint64_t steady_ns;           // see overdue_steady_ns
  uint64_t longest_ns;          // that its kernel has lately taken
  uint64_t drawn_ns, margin_ns; // the budgets gave both; the group's service counts only the first
  uint64_t untimed_ns;          // expected of the untimed launches since the timed one before it
  unsigned untimed;             // how many those are
  uint32_t launches_before;     // by the process on this card
  uint64_t worst_ns;
  uint64_t launched_ns, returned_ns, seen_pending_ns;
  uint64_t seen_running_ns, seen_started_ns; // the first counts the untimed launches before it
  uint64_t had_card_ns;                      // since seen_running_ns, at a low estimate: slices may be unequal
  uint64_t siblings_ns;                      // for how long siblings were at work meanwhile, summed over them
  uint64_t shared_before_ns;                 // the readings' shared_ns, when it was seen running
  uint64_t passed_before_ns, passed_read_ns; // their all_passed_ns, and their instant, a little later
  uint64_t late_ns;                          // when it was first seen to have run for longer than it should; or zero
  uint64_t released_ns; // when, after its launch, a launch that it may have waited for was last let go
};

// How many of the group's processes had work on the card while it ran, on average.
static inline double timing_sharers(const struct timing *timing) {
  return 1 + timing->siblings_ns / (1.0 + minus(timing->seen_pending_ns, timing->seen_running_ns));
}

enum { PACER_TIMINGS = 256, PACER_SPANS = 32 };

struct pacer {
  struct pacer *next;
  struct card *card;
  const struct timer *timer;
  void *owner;
  bool is_asynchronous; // as the timer said
  unsigned life;        // how many owners it has outlived
  unsigned queued;      // timings; may be read without the lock
  unsigned opened;      // timings whose launches are being made

  // Untimed launches.
  unsigned passes;          // how many more may go
  uint64_t passes_until_ns; // and by when their work must be expected to end
  unsigned untimed;         // since the last timed one
  uint64_t untimed_ns;      // expected of those
  uint64_t untimed_key;     // of the last of them
  uint64_t passed_at_ns;    // when the last of them was launched, and how long it should take
  uint64_t dry_ns;          // how long the card had no work of ours between them, since they were last paid for
  uint64_t unpaid_ns;       // of all untimed work, what the ledger has not been told of
  unsigned unpaid;          // how many launches that is

  uint64_t drains_ns;     // when all that has been launched is expected to have ended
  uint64_t ended_ns;      // when the last launch to be settled ended
  uint64_t settled_ns;    // and when that was seen
  uint64_t lane;          // of the last launch
  bool switched;          // the launches have gone from one stream or process to another
  uint64_t switched_ns;   // when they last did
  uint64_t surprised_ns;  // when untimed work last took much longer than expected
  uint64_t overlapped_ns; // when two of its launches last ran together
  unsigned long_cuts;     // how many long launches in a row may have waited for one that we held
  uint64_t distrusted_ns; // when its costs were last distrusted, once in a run of readings
  unsigned latecomers;    // of the readings', how many its costs allow for
  bool is_stalled;        // the queue has been waited on in vain, and has not moved since
  uint64_t gated_ns;      // when that last was
  bool is_at_semaphore;   // the first launch in the queue waits for one, so none of it needs the card
  bool follows_unpaced;   // work that was launched before the pacing began may still be queued
  uint64_t released_lane, released_ns;

  uint8_t queue[PACER_TIMINGS]; // the timings that are queued, oldest first

  // For the thread that collects timings. Marks are placed on one axis, in nanoseconds from an arbitrary start, so
  // that work that overlaps is charged once.
  void *anchor;
  int64_t anchor_ns, host_offset_ns;
  struct span {
    int64_t start_ns, end_ns;
  } spans[PACER_SPANS];
  unsigned span_count;

  struct timing timings[PACER_TIMINGS];
  struct costs costs;
};

// One launch, on its way through.
struct launch {
  uint64_t key;  // not zero
  uint64_t lane; // tells streams apart; each thread has a per-thread stream of its own
  bool may_wait; // for a semaphore, before its start is marked. Only for a pacer that has one lane
  struct pacer *pacer;
  struct card *card; // these two are the pacer's, as they were when it arrived
  unsigned life;
  struct timing *timing; // if it is being timed
  uint64_t arrived_ns, blocked_ns;
  bool was_held;       // by more than its own group's queue
  struct launch *next; // in the line
};

// Whether its context has gone since it arrived. The pacer may by now be another's, on another card.
static inline bool launch_is_orphan(const struct launch *launch) {
  return launch->life != launch->pacer->life || launch->card != launch->pacer->card;
}

static inline void pacer_note_lane(struct pacer *pacer, uint64_t lane) {
  pacer->switched |= pacer->lane != lane;
  pacer->lane = lane;
}

// The fast path: a short kernel that is known, soon after a timed launch. With the lock held.
static inline bool pacer_pass(struct pacer *pacer, uint64_t key, uint64_t lane, uint64_t now) {
  struct cost *cost = cost_of(&pacer->costs, key);
  uint64_t starts_ns = max64(pacer->drains_ns, now), drains_ns = starts_ns + cost->mean_ns;
  if (cost->key != key || !cost->untimed || !pacer->passes || drains_ns > pacer->passes_until_ns ||
      now > pacer->drains_ns + PAUSE_NS)
    return false;
  cost->untimed--;
  pacer->passes--;
  pacer->untimed++;
  pacer->unpaid++;
  pacer->untimed_key = key;
  pacer->untimed_ns += cost->mean_ns;
  pacer->unpaid_ns += cost->mean_ns;
  pacer->passed_at_ns = now + cost->mean_ns;
  pacer->dry_ns += starts_ns - pacer->drains_ns;
  pacer->drains_ns = drains_ns;
  pacer_note_lane(pacer, lane);
  return true;
}

// Zero if the launch may go now. Else how long to sleep before asking again. It never blocks.
uint64_t pacer_admit(struct launch *launch, uint64_t now);

// For a launch that was given a timing, once it has been made or has failed.
enum launch_end { LAUNCH_TIMED, LAUNCH_UNTIMED, LAUNCH_FAILED };
void pacer_end(struct launch *launch, enum launch_end end, uint64_t now);

// Settles the timings that are complete. For one thread of the process at a time.
void pacer_collect_timings(struct pacer *pacer, uint64_t now);

// These need the lock. The first pays or refunds the difference from what was drawn, and frees the timing.
void pacer_close_timing(struct pacer *pacer, const struct compute_limits *limits, struct timing *timing,
                        uint64_t work_ns, uint64_t now);
void pacer_pay_untimed(struct pacer *pacer, const struct compute_limits *limits, uint64_t now);

// The context has gone, and its marks with it. With the lock held, and pacing paused.
void pacer_forget(struct pacer *pacer);
