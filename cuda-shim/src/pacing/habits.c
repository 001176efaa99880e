#include "pacing/habits.h"
#include "pacing/pacer.h"
#include "pacing/turns.h"

enum { FULL_PERCENT = 92, WASTEFUL_PERCENT = 70 }; // of its turn
enum { SERIAL_LAUNCHES = 16, USUAL_BURSTS = 16, BURST_PER_PAUSE = 8, BURST_PER_LONG_PAUSE = 6 };

#define LONG_BURST_NS (20 * MILLISECOND)
#define LONG_PAUSE_NS (8 * MILLISECOND)

void habits_note_pause(struct habits *habits, uint64_t pause_ns, uint64_t now) {
  if (habits->burst_ns) {
    int64_t change_ns = min64(habits->burst_ns, PASSING_BURST_NS) - habits->usual_burst_ns;
    habits->usual_burst_ns += change_ns / USUAL_BURSTS;
    habits->busy = habits->burst_ns > pause_ns ? min64(habits->busy + 1, 2 * USUAL_BURSTS) : minus(habits->busy, 1);
  }
  // A job that can keep its turn through such a pause loses nothing by taking turns.
  if (habits->burst_ns) habits->is_heavy = pause_ns <= min64(LINGER_NS, habits->burst_ns / BURST_PER_PAUSE);
  if (habits->burst_ns >= LONG_BURST_NS && pause_ns >= max64(LONG_PAUSE_NS, habits->burst_ns / BURST_PER_LONG_PAUSE))
    habits->long_pause_ns = now;
  habits->burst_ns = 0;
  habits->resumed_ns = now;
}

bool habits_are_busy(const struct habits *habits) { return habits->busy >= USUAL_BURSTS; }

bool habits_have_long_pauses(const struct habits *habits, uint64_t now) {
  return is_within(habits->long_pause_ns, SECOND, now);
}

void habits_note_work(struct turns *turns, uint64_t work_ns, uint64_t dry_ns) {
  if (turns->self.state != TURN_RUNNING || turns->standing.other_is_at_work) return;
  turns->habits.fill.work_ns += work_ns;
  turns->habits.fill.dry_ns += dry_ns;
}

// On a card that it has to itself, a job with a slow host finds its last launch ended too.
void habits_note_precedent(struct turns *turns, enum precedent precedent) {
  unsigned *serial = &turns->habits.serial;
  if (precedent == AFTER_QUEUED || precedent == AFTER_PAUSE) *serial = minus(*serial, 2);
  bool is_shared = turns->standing.other_is_at_work || turns->standing.siblings_at_work;
  if (precedent == AFTER_ENDED && is_shared) *serial = min64(*serial + 1, 2 * SERIAL_LAUNCHES);
}

bool habits_are_serial(const struct habits *habits) { return habits->serial >= SERIAL_LAUNCHES; }

bool habits_waste_turns(const struct habits *habits) {
  return habits_are_serial(habits) || (habits->fill.percent && habits->fill.percent < WASTEFUL_PERCENT);
}

bool habits_leave_gaps(const struct habits *habits) {
  return habits->fill.percent && habits->fill.percent < FULL_PERCENT;
}

bool habits_are_light(const struct habits *habits, uint64_t work_ns, uint64_t now) {
  return !habits->is_heavy && now < habits->resumed_ns + PASSING_BURST_NS &&
         habits->burst_ns + work_ns <= PASSING_BURST_NS;
}

bool habits_are_loose(struct turns *turns, uint64_t now) {
  struct fill *fill = &turns->habits.fill;
  if (fill->work_ns + fill->dry_ns > QUANTUM_NS / 2) {
    // It rises slowly, since any job fills the card while it works off a backlog.
    unsigned percent = 1 + 99 * fill->work_ns / (fill->work_ns + fill->dry_ns);
    fill->percent = fill->percent && percent > fill->percent ? (7 * fill->percent + percent + 7) / 8 : percent;
    fill->work_ns = fill->dry_ns = 0;
  }
  bool is_trial = turns->self.state == TURN_PASSING && turns->habits.is_heavy;
  bool is_over = is_trial && now > fill->passing_ns + QUANTUM_NS;
  uint64_t in_turn_ns = (now - fill->passing_ns) * fill->percent / 100 / (1 + turns->standing.busy_rivals);
  if (is_over && turns->self.passed_ns - fill->passed_ns < in_turn_ns / 2) fill->failed_ns = now;
  if (is_over || !is_trial) fill->passing_ns = now, fill->passed_ns = turns->self.passed_ns;
  // What one process leaves idle, its siblings may fill.
  return !turns->standing.busy_siblings && habits_leave_gaps(&turns->habits) &&
         !is_within(fill->failed_ns, CLEAN_NEEDED_NS, now);
}

// A job that can't pass would lose its turn at each short pause. It leaves the card idle for at most a third of that.
uint64_t habits_linger_ns(const struct habits *habits) {
  uint64_t burst_ns = habits->is_heavy ? max64(habits->burst_ns, habits->usual_burst_ns) : 0;
  return min64(max64(burst_ns / 2, PAUSE_NS), LINGER_NS);
}
