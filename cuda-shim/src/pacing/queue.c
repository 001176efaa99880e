#include "pacing/queue.h"
#include "pacing/turns.h"

// A short kernel may turn long at any launch, so where a deep queue gains nothing, or that seems to have happened, the
// launches in it are counted too.
enum { FEW_LAUNCHES = 32 };
#define TURNED_LONG_NS (50 * MILLISECOND)

// Queued work that does not advance may be waiting for the next launch, so each wait for it is bounded.
#define PATIENCE_NS (200 * MILLISECOND)
enum { MOST_AT_WORK = 16 };
#define UNPACED_PATIENCE_NS (5 * SECOND)
#define GATED_MEMORY_NS (60 * SECOND) // a job that has had such work is not made to find that out again so soon

struct backlog backlog_of(const struct pacer *pacer) {
  struct backlog backlog = {.timings = pacer->queued, .launches = pacer->untimed};
  for (unsigned i = 0; i < pacer->queued; i++) {
    const struct timing *timing = queued_timing(pacer, i);
    backlog.launches += 1 + timing->untimed;
    backlog.expected_ns += timing->expected_ns + timing->untimed_ns;
    backlog.margin_ns += timing->margin_ns;
    backlog.worst_ns += timing->worst_ns;
    backlog.is_running |= timing->seen_running_ns != 0;
    backlog.is_late |= timing->late_ns != 0;
  }
  return backlog;
}

uint32_t queue_oldest(const struct pacer *pacer) {
  if (!pacer->queued) return pacer->card->turns->member.launches;
  const struct timing *first = queued_timing(pacer, 0);
  return first->launches_before - (first->seen_started_ns ? 0 : first->untimed);
}

static bool was_gated(const struct pacer *pacer, uint64_t now) {
  return is_within(pacer->gated_ns, GATED_MEMORY_NS, now);
}

// The untimed launches may have turned long, and then share the card with every other process at work.
static uint64_t patience_ns(const struct pacer *pacer, const struct backlog *backlog, uint64_t now) {
  if (pacer->follows_unpaced) return UNPACED_PATIENCE_NS;
  unsigned untimed = backlog->timings ? queued_timing(pacer, 0)->untimed : 0;
  unsigned others = was_gated(pacer, now) ? 0 : pacer->card->turns->standing.processes_at_work;
  uint64_t turned_ns = min64(untimed, FEW_LAUNCHES) * TURNED_LONG_NS;
  return backlog->expected_ns + PATIENCE_NS + turned_ns + min64(others, MOST_AT_WORK) * (turned_ns + PATIENCE_NS);
}

uint64_t queue_wait(struct launch *launch, const struct backlog *backlog, uint64_t depth_ns, uint64_t work_ns,
                    uint64_t now) {
  struct pacer *pacer = launch->pacer;
  uint64_t left_ns = minus(pacer->drains_ns, now), room_ns = max64(depth_ns / 2, minus(depth_ns, work_ns));
  bool is_counted = (pacer->card->turns->has_run_out || backlog->is_late) && !was_gated(pacer, now);
  bool is_crowded = backlog->timings >= 2 && (backlog->worst_ns > QUEUE_NS || backlog->timings >= PACER_TIMINGS - 8 ||
                                              (is_counted && backlog->launches >= FEW_LAUNCHES));
  if (!depth_ns || pacer->is_stalled || (!is_crowded && left_ns <= room_ns)) return launch->blocked_ns = 0;
  launch->blocked_ns = max64(launch->blocked_ns ?: now, pacer->settled_ns);
  if (now < launch->blocked_ns + patience_ns(pacer, backlog, now))
    return max64(is_crowded ? min64(left_ns / 4, MILLISECOND) : (left_ns - room_ns) / 2, 20 * MICROSECOND) +
           minus(now, launch->blocked_ns) / 16;
  pacer->is_stalled = true;
  pacer->gated_ns = now;
  return 0;
}

bool queue_runs_alone(const struct pacer *pacer, const struct timing *timing) {
  return !pacer->card->turns->standing.processes_at_work && timing == queued_timing(pacer, 0);
}
