#include "pacing/gang.h"

// Kernels may be late by chance, so a gang lasts only briefly at first, and longer each time that it is needed again.
enum { FIRST_SPAN_MS = 2000, LONGEST_SPAN_MS = 64000 };
#define MEMORY_NS (30 * SECOND) // of a gang that has lapsed
// Ranks that wait for each other are busy for equally long. A quarter more, and this, shows that they are not such.
#define UNEQUAL_NS (100 * MILLISECOND)
#define CALL_LAPSES_NS (10 * MILLISECOND)
#define HOLD_LAPSES_NS (20 * MILLISECOND)
#define MOST_FOLLOWED_NS (100 * MILLISECOND) // of work at a stretch, in case the ranks' launches don't match

#define EACH_DEVICE(number, devices)                                                                                   \
  for (uint32_t left = (devices), number; left && (number = __builtin_ctz(left), true); left &= left - 1)

static struct ledger_rank *rank_at(const struct compute_limits *limits, unsigned device) {
  return &limits->ranks[device].rank;
}

uint32_t gang_of(const struct ledger_rank *rank, uint64_t now) {
  return LOAD(&rank->ganged_until_ns) > now ? LOAD(&rank->gang) & ((1u << LEDGER_DEVICES) - 1) : 0;
}

bool gang_is_recent(const struct compute_limits *limits, uint64_t now) {
  return gang_of(rank_at(limits, limits->rank), minus(now, MEMORY_NS));
}

bool gang_is_possible(const struct compute_limits *limits, uint64_t now) {
  for (unsigned i = 0; i < LEDGER_DEVICES; i++)
    if (i != limits->rank && LOAD(&rank_at(limits, i)->rests_until_ns) + SECOND > now) return true;
  return false;
}

static void form(const struct compute_limits *limits, uint32_t joiners, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  uint32_t former = gang_of(own, minus(now, MEMORY_NS)), gang = former | joiners | 1u << limits->rank;
  uint32_t span_ms = !former ? FIRST_SPAN_MS : min64(LOAD(&own->span_ms) * (limits->gang ? 1 : 4), LONGEST_SPAN_MS);
  EACH_DEVICE(i, gang) {
    struct ledger_rank *rank = rank_at(limits, i);
    if (!(limits->gang >> i & 1)) STORE(&rank->launches, LOAD(&own->launches));
    STORE(&rank->span_ms, span_ms);
    STORE(&rank->gang, gang);
    STORE(&rank->ganged_until_ns, now + span_ms * MILLISECOND);
  }
}

void gang_note_late(const struct compute_limits *limits, unsigned launches, uint64_t now) {
  STORE(&rank_at(limits, limits->rank)->overdue_launches, launches);
  STORE(&rank_at(limits, limits->rank)->overdue_ns, now);
  if (!limits->gang && gang_is_recent(limits, now)) form(limits, 0, now);
}

// The caller is ahead by at least what it has queued.
void gang_note_call(const struct compute_limits *limits, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) {
    const struct ledger_rank *caller = rank_at(limits, i);
    if (caller == own || LOAD(&caller->overdue_ns) + CALL_LAPSES_NS <= now) continue;
    form(limits, 1u << i, now);
    return STORE(&own->launches, LOAD(&caller->launches) - LOAD(&caller->overdue_launches));
  }
}

uint64_t gang_rest_ns(const struct compute_limits *limits, uint64_t rest_ns, uint64_t now) {
  STORE(&rank_at(limits, limits->rank)->rests_until_ns, now + min64(rest_ns, SECOND));
  EACH_DEVICE(i, limits->gang) rest_ns = max64(rest_ns, minus(LOAD(&rank_at(limits, i)->rests_until_ns), now));
  return rest_ns;
}

static bool are_unequal(const struct compute_limits *limits, struct gang_work *work) {
  uint64_t least_ns = UINT64_MAX, most_ns = 0;
  EACH_DEVICE(i, limits->gang) {
    uint64_t since_ns = LOAD(&limits->ranks[i].budget.timed_ns) - work->before_ns[i];
    least_ns = min64(least_ns, since_ns), most_ns = max64(most_ns, since_ns);
  }
  // While a kernel is late, the ranks have yet to be brought into step.
  bool is_same_gang = work->gang == limits->gang && work->overdue_ns == LOAD(&limits->header->overdue_ns);
  if (!is_same_gang || least_ns > SECOND) {
    EACH_DEVICE(i, limits->gang) work->before_ns[i] = LOAD(&limits->ranks[i].budget.timed_ns);
    work->gang = limits->gang;
    work->overdue_ns = LOAD(&limits->header->overdue_ns);
  }
  return is_same_gang && most_ns > least_ns + least_ns / 4 + UNEQUAL_NS;
}

void gang_review(const struct compute_limits *limits, struct gang_work *work) {
  if (!limits->gang) work->gang = 0;
  if (!limits->gang || !are_unequal(limits, work)) return;
  EACH_DEVICE(i, limits->gang) STORE(&rank_at(limits, i)->ganged_until_ns, 0);
}

enum gang_verdict gang_decide(const struct compute_limits *limits, bool is_held, uint64_t work_ns, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  int32_t behind = 0;
  bool other_is_held = false;
  EACH_DEVICE(i, limits->gang & ~(1u << limits->rank)) {
    int32_t lead = LOAD(&rank_at(limits, i)->launches) - LOAD(&own->launches);
    if (lead > behind) behind = lead;
    other_is_held |= LOAD(&rank_at(limits, i)->held_until_ns) > now;
  }
  STORE(&own->held_until_ns, is_held ? now + HOLD_LAPSES_NS : 0);
  if (!is_held) STORE(&own->followed_ns, 0);
  if (behind && is_held && ADD(&own->followed_ns, work_ns) > MOST_FOLLOWED_NS + work_ns)
    ADD(&own->launches, behind), behind = 0;
  // For when the gang has lapsed.
  if (limits->service_ns != &limits->turns_budget->service_ns)
    STORE(&limits->turns_budget->service_ns, LOAD(limits->service_ns) + limits->lift_gap_ns);
  return behind ? GANG_FOLLOWS : other_is_held ? GANG_WAITS : GANG_AS_PERMITTED;
}
