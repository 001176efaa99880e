#include "pacing/gang.h"

// Kernels may be late by chance, so a gang lasts only briefly at first, and longer each time that it is needed again.
enum { FIRST_SPAN_MS = 2000, LONGEST_SPAN_MS = 64000 };
#define MEMORY_NS (30 * SECOND) // of a gang that has lapsed
// Ranks that wait for each other are busy for equally long. A quarter more, and this, shows that they are not such.
#define UNEQUAL_NS (100 * MILLISECOND)
enum { SETTLING_KERNELS = 4 }; // of the group's longest, by when a late one has ended
enum { MOST_APART = 1024 };    // steps, between ranks whose own counts are believed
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

bool gang_has_lapsed(const struct compute_limits *limits, uint64_t now) {
  return !limits->gang && gang_is_recent(limits, now);
}

bool gang_is_possible(const struct compute_limits *limits, uint64_t now) {
  for (unsigned i = 0; i < LEDGER_DEVICES; i++)
    if (i != limits->rank && LOAD(&rank_at(limits, i)->rests_until_ns) + SECOND > now) return true;
  return false;
}

static void form(const struct compute_limits *limits, unsigned caller, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank), *first = rank_at(limits, caller);
  uint32_t former = gang_of(own, minus(now, MEMORY_NS)), gang = former | 1u << caller | 1u << limits->rank;
  uint32_t span_ms = !former ? FIRST_SPAN_MS : min64(LOAD(&own->span_ms) * (limits->gang ? 1 : 4), LONGEST_SPAN_MS);
  EACH_DEVICE(i, gang & ~gang_of(first, now)) STORE(&rank_at(limits, i)->step, LOAD(&first->step));
  EACH_DEVICE(i, gang) {
    struct ledger_rank *rank = rank_at(limits, i);
    STORE(&rank->span_ms, span_ms);
    STORE(&rank->gang, gang);
    STORE(&rank->ganged_until_ns, now + span_ms * MILLISECOND);
  }
}

static uint32_t step_of(const struct gang_member *member) { return member->launches + member->offset; }

// Ranks of one program mostly make the same launches, and those that were in step before still are. A rank whose count
// is far from the others' can only take itself to be as far on as any, until it is called for.
static void join(const struct compute_limits *limits, struct gang_member *member) {
  int32_t behind = LOAD(&rank_at(limits, limits->rank)->step) - step_of(member);
  if (behind > MOST_APART || behind < -MOST_APART) member->offset += behind;
  member->has_joined = true;
  gang_note_launches(limits, member, 0);
}

void gang_note_launches(const struct compute_limits *limits, struct gang_member *member, unsigned launches) {
  uint32_t *furthest = &rank_at(limits, limits->rank)->step, seen = LOAD(furthest);
  member->launches += launches;
  while (member->has_joined && (int32_t)(step_of(member) - seen) > 0 && !CAS(furthest, &seen, step_of(member)))
    continue;
}

void gang_note_late(const struct compute_limits *limits, const struct gang_member *member, uint32_t oldest,
                    bool is_stuck, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  if (!limits->gang) STORE(&own->step, step_of(member));
  STORE(&own->overdue_step, oldest + member->offset);
  STORE(&own->overdue_ns, now);
  if (is_stuck) STORE(&own->calls_siblings_ns, now);
  if (gang_has_lapsed(limits, now)) form(limits, limits->rank, now);
}

// A rank that the caller waits for has got no further than the caller has. It may be further behind, and is then called
// again.
void gang_note_call(const struct compute_limits *limits, struct gang_member *member, uint32_t oldest, uint64_t now) {
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) {
    const struct ledger_rank *caller = rank_at(limits, i);
    if (!is_within(LOAD(i == limits->rank ? &caller->calls_siblings_ns : &caller->overdue_ns), CALL_LAPSES_NS, now))
      continue;
    form(limits, i, now);
    if (!member->has_joined) join(limits, member);
    int32_t too_far = oldest + member->offset - LOAD(&caller->overdue_step);
    if (too_far > 0) member->offset -= too_far;
    return;
  }
}

uint64_t gang_rest_ns(const struct compute_limits *limits, uint64_t rest_ns, uint64_t now) {
  STORE(&rank_at(limits, limits->rank)->rests_until_ns, now + min64(rest_ns, SECOND));
  EACH_DEVICE(i, limits->gang) rest_ns = max64(rest_ns, minus(LOAD(&rank_at(limits, i)->rests_until_ns), now));
  return rest_ns;
}

bool gang_is_outranked(const struct compute_limits *limits, bool has_higher, uint64_t now) {
  if (!gang_is_recent(limits, now)) return has_higher;
  if (has_higher) STORE(&limits->header->outranked_ns, now);
  return has_higher || is_within(LOAD(&limits->header->outranked_ns), SECOND, now);
}

static bool are_unequal(const struct compute_limits *limits, struct gang_member *member, uint64_t now) {
  uint64_t least_ns = UINT64_MAX, most_ns = 0;
  EACH_DEVICE(i, limits->gang) {
    uint64_t since_ns = LOAD(&limits->ranks[i].budget.timed_ns) - member->before_ns[i];
    least_ns = min64(least_ns, since_ns), most_ns = max64(most_ns, since_ns);
  }
  // While a kernel is late the ranks have yet to be brought into step, and its wait is counted only when it ends.
  uint64_t overdue_ns = LOAD(&limits->header->overdue_ns);
  uint64_t settling_ns = min64(SETTLING_KERNELS * budget_longest(limits->budget, now), SECOND);
  bool is_same_gang =
      member->gang == limits->gang && member->overdue_ns == overdue_ns && !is_within(overdue_ns, settling_ns, now);
  if (!is_same_gang || least_ns > SECOND) {
    EACH_DEVICE(i, limits->gang) member->before_ns[i] = LOAD(&limits->ranks[i].budget.timed_ns);
    member->gang = limits->gang;
    member->overdue_ns = overdue_ns;
  }
  return is_same_gang && most_ns > least_ns + least_ns / 4 + UNEQUAL_NS;
}

void gang_review(const struct compute_limits *limits, struct gang_member *member, uint64_t now) {
  if (limits->gang && !member->has_joined) join(limits, member);
  member->has_joined = limits->gang;
  if (!limits->gang) member->gang = 0;
  if (!limits->gang || !are_unequal(limits, member, now)) return;
  EACH_DEVICE(i, limits->gang) STORE(&rank_at(limits, i)->ganged_until_ns, 0);
}

enum gang_verdict gang_decide(const struct compute_limits *limits, struct gang_member *member, bool is_held,
                              uint64_t work_ns, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  int32_t behind = 0;
  bool other_is_held = false;
  EACH_DEVICE(i, limits->gang) {
    int32_t lead = LOAD(&rank_at(limits, i)->step) - step_of(member);
    if (lead > behind) behind = lead;
    other_is_held |= i != limits->rank && LOAD(&rank_at(limits, i)->held_until_ns) > now;
  }
  STORE(&own->held_until_ns, is_held ? now + HOLD_LAPSES_NS : 0);
  if (!is_held) member->followed_ns = 0;
  if (behind && is_held && (member->followed_ns += work_ns) > MOST_FOLLOWED_NS + work_ns)
    member->offset += behind, behind = 0;
  if (behind == 1) member->followed_ns = 0;
  // For when the gang has lapsed.
  if (limits->service_ns != &limits->turns_budget->service_ns)
    STORE(&limits->turns_budget->service_ns, LOAD(limits->service_ns) + limits->lift_gap_ns);
  return behind ? GANG_FOLLOWS : other_is_held ? GANG_WAITS : GANG_AS_PERMITTED;
}
