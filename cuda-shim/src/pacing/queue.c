#include "pacing/queue.h"
#include "pacing/turns.h"

// A short kernel may turn long at any launch, so where a deep queue gains nothing, or that seems to have happened, the
// launches in it are counted too.
enum { FEW_LAUNCHES = 32 };
#define TURNED_LONG_NS (50 * MILLISECOND)

// Queued work that does not advance may be waiting for the next launch, so each wait for it is bounded.
#define PATIENCE_NS (200 * MILLISECOND)
#define UNPACED_PATIENCE_NS (5 * SECOND)
#define GATED_MEMORY_NS (60 * SECOND) // a job that has had such work is not made to find that out again so soon

enum { AWAITED_LAUNCHES = 3 };
#define SHORT_NS (200 * MICROSECOND)
#define DOUBTFUL_LATE_NS (10 * MILLISECOND)
#define SURELY_LATE_NS (60 * MILLISECOND)

static const struct timing *queued_timing(const struct pacer *pacer, unsigned i) {
  return &pacer->timings[pacer->queue[i]];
}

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

static uint64_t patience_ns(const struct pacer *pacer, const struct backlog *backlog) {
  if (pacer->follows_unpaced) return UNPACED_PATIENCE_NS;
  unsigned untimed = backlog->timings ? queued_timing(pacer, 0)->untimed : 0;
  return backlog->expected_ns + PATIENCE_NS + min64(untimed, FEW_LAUNCHES) * TURNED_LONG_NS;
}

uint64_t queue_wait(struct launch *launch, const struct backlog *backlog, uint64_t depth_ns, uint64_t work_ns,
                    uint64_t now) {
  struct pacer *pacer = launch->pacer;
  uint64_t left_ns = minus(pacer->drains_ns, now), room_ns = max64(depth_ns / 2, minus(depth_ns, work_ns));
  bool is_counted =
      (pacer->card->turns->self.is_at_limit || backlog->is_late) && !is_within(pacer->gated_ns, GATED_MEMORY_NS, now);
  bool is_crowded = backlog->timings >= 2 && (backlog->worst_ns > QUEUE_NS || backlog->timings >= PACER_TIMINGS - 8 ||
                                              (is_counted && backlog->launches >= FEW_LAUNCHES));
  if (!depth_ns || pacer->is_stalled || (!is_crowded && left_ns <= room_ns)) return launch->blocked_ns = 0;
  launch->blocked_ns = max64(launch->blocked_ns ?: now, pacer->settled_ns);
  if (now < launch->blocked_ns + patience_ns(pacer, backlog))
    return max64(is_crowded ? min64(left_ns / 4, MILLISECOND) : (left_ns - room_ns) / 2, 20 * MICROSECOND) +
           minus(now, launch->blocked_ns) / 16;
  pacer->is_stalled = true;
  pacer->gated_ns = now;
  return 0;
}

// How long a kernel may run before it is taken to wait, if that is not simply until it is late. A new one is doubted
// soon, unless new ones have been long, or it was itself let through: a row of new kernels would never be held.
static uint64_t doubt_ns_of(const struct pacer *pacer, const struct timing *first, unsigned launches) {
  bool may_be_short = !pacer->costs.samples || first->expected_ns < DOUBTFUL_LATE_NS / 2;
  if (first->is_first && may_be_short && !first->is_let_through)
    return launches > 1 ? SURELY_LATE_NS : DOUBTFUL_LATE_NS;
  // In a gang it is more likely another rank that is awaited.
  return first->is_ganged ? first->due_ns + DOUBTFUL_LATE_NS : 0;
}

// The late kernel on a lane, if it may be waiting for the launch that is `launches` after it.
static bool is_late_for(const struct pacer *pacer, const struct timing *first, unsigned launches, uint64_t now) {
  uint64_t doubt_ns = doubt_ns_of(pacer, first, launches);
  bool is_late = doubt_ns ? first->seen_running_ns && now > first->seen_running_ns + doubt_ns : first->late_ns;
  // Long kernels that were let through would otherwise let several more through, each time that one is late.
  bool is_long = first->is_let_through && first->expected_ns > DOUBTFUL_LATE_NS;
  return is_late && launches <= (is_long ? 1 : AWAITED_LAUNCHES);
}

// Holding such a launch would keep the card busy, run up the debt, and lengthen the next wait. So a lane with nothing
// queued goes on for a kernel that is late elsewhere, and a late kernel gets the next few launches of other kernels on
// its own lane. An untimed or a lone short one gets the next at once: it costs little to hold the one after that.
enum awaited queue_awaits(const struct launch *launch, uint64_t overdue_ns, bool is_eager, uint64_t now) {
  const struct pacer *pacer = launch->pacer;
  const struct timing *first = NULL;
  unsigned launches = 0;
  is_eager &= launch->arrived_ns == now;
  if (is_eager && pacer->untimed && pacer->untimed_key != launch->key) return AWAITED_ON_LANE;
  for (unsigned i = 0; i < pacer->queued; i++) {
    const struct timing *timing = queued_timing(pacer, i);
    if (timing->lane != launch->lane) continue;
    first = first ?: timing;
    launches += 1 + timing->untimed;
  }
  if (!first) return overdue_ns > max64(launch->arrived_ns, pacer->settled_ns) ? AWAITED_ELSEWHERE : NOT_AWAITED;
  bool is_lone_and_short = launches == 1 && first->expected_ns < SHORT_NS && !first->is_let_through;
  bool is_awaited = (is_eager && is_lone_and_short) || is_late_for(pacer, first, launches, now);
  return is_awaited && first->key != launch->key ? AWAITED_ON_LANE : NOT_AWAITED;
}
