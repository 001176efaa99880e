#include "pacing/gang.h"
#include "pacing/ranks.h"

// Kernels may be late by chance, so a gang lasts only briefly at first, and longer each time that it is needed again.
enum { FIRST_SPAN_S = 2, LONGEST_SPAN_S = 64 };
#define MEMORY_NS (30 * SECOND) // of a gang that has lapsed
// Ranks that wait for each other are busy for equally long. Twice as long, and this, shows that they are not such.
#define UNEQUAL_NS (100 * MILLISECOND)
enum { SETTLING_KERNELS = 4 }; // of the group's longest, by when a late one has ended
enum { MOST_APART = 1024 };    // steps, between ranks whose own counts are believed
#define CALL_LAPSES_NS (10 * MILLISECOND)

// Long launches that end together on two cards, though they began apart, have met. That is also so by chance, so it
// counts only if it is often so.
#define LONG_NS (8 * MILLISECOND)
enum { SAME_END_PARTS = 50, SAME_START_PARTS = 16 }; // of the span
enum { MEETING_WEIGHT = 8, ENOUGH_MEETINGS = 20 };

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

static void form(const struct compute_limits *limits, unsigned caller, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank), *first = rank_at(limits, caller);
  uint32_t former = gang_of(own, minus(now, MEMORY_NS)), gang = former | 1u << caller | 1u << limits->rank;
  unsigned span_s = !former ? FIRST_SPAN_S : min64(LOAD(&own->span_s) * (limits->gang ? 1 : 4), LONGEST_SPAN_S);
  EACH_DEVICE(i, gang & ~gang_of(first, now)) STORE(&rank_at(limits, i)->step, LOAD(&first->step));
  EACH_DEVICE(i, gang & ~limits->gang) STORE(&rank_at(limits, i)->drains, shortened(now));
  EACH_DEVICE(i, gang) {
    struct ledger_rank *rank = rank_at(limits, i);
    STORE(&rank->span_s, span_s);
    STORE(&rank->gang, gang);
    STORE(&rank->ganged_until_ns, now + span_s * SECOND);
  }
}

// Ranks of one program mostly make the same launches, and those that were in step before still are. A rank whose count
// is far from the others' can only take itself to be as far on as any, until it is called for.
static void join(const struct compute_limits *limits, struct gang_member *member) {
  int32_t behind = LOAD(&rank_at(limits, limits->rank)->step) - gang_step(member);
  if (behind > MOST_APART || behind < -MOST_APART) member->offset += behind;
  member->has_joined = true;
  gang_note_launches(limits, member, 0);
}

void gang_note_launches(const struct compute_limits *limits, struct gang_member *member, unsigned launches) {
  uint32_t *furthest = &rank_at(limits, limits->rank)->step, seen = LOAD(furthest);
  member->launches += launches;
  while (member->has_joined && (int32_t)(gang_step(member) - seen) > 0 && !CAS(furthest, &seen, gang_step(member)))
    continue;
}

void gang_note_late(const struct compute_limits *limits, const struct gang_member *member, uint32_t oldest,
                    bool is_stuck, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  if (!limits->gang) STORE(&own->step, gang_step(member));
  STORE(&own->overdue_step, oldest + member->offset);
  STORE(&own->overdue_ns, now);
  if (is_stuck) STORE(&own->calls_siblings, shortened(now));
  if (!limits->gang && gang_is_recent(limits, now)) form(limits, limits->rank, now);
}

// A rank that the caller waits for has got no further than the caller has. It may be further behind, and is then called
// again.
void gang_note_call(const struct compute_limits *limits, struct gang_member *member, uint32_t oldest, uint64_t now) {
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) {
    const struct ledger_rank *caller = rank_at(limits, i);
    if (i == limits->rank ? !is_near(&caller->calls_siblings, now, CALL_LAPSES_NS)
                          : !is_within(LOAD(&caller->overdue_ns), CALL_LAPSES_NS, now))
      continue;
    form(limits, i, now);
    if (!member->has_joined) join(limits, member);
    int32_t too_far = oldest + member->offset - LOAD(&caller->overdue_step);
    if (too_far > 0) member->offset -= too_far;
    return;
  }
}

void gang_note_span(const struct compute_limits *limits, struct gang_member *member, uint64_t began_ns,
                    uint64_t ended_ns, uint64_t now) {
  if (limits->gang || ended_ns < began_ns + LONG_NS) return;
  STORE(&rank_at(limits, limits->rank)->began, shortened(began_ns));
  STORE(&rank_at(limits, limits->rank)->ended, shortened(ended_ns));
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) {
    const struct ledger_rank *other = rank_at(limits, i);
    if (i == limits->rank || !is_near(&other->ended, ended_ns, (ended_ns - began_ns) / SAME_END_PARTS)) continue;
    if (is_near(&other->began, began_ns, (ended_ns - began_ns) / SAME_START_PARTS)) return;
    member->meetings = min64(member->meetings + MEETING_WEIGHT, ENOUGH_MEETINGS);
    if (member->meetings == ENOUGH_MEETINGS) form(limits, i, now);
    return;
  }
  member->meetings = minus(member->meetings, 1);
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
  return is_same_gang && most_ns > 2 * least_ns + UNEQUAL_NS;
}

void gang_review(const struct compute_limits *limits, struct gang_member *member, uint64_t now) {
  if (limits->gang && !member->has_joined) join(limits, member);
  member->has_joined = limits->gang;
  if (!limits->gang && member->gang && !gang_is_recent(limits, now)) member->meetings = 0; // it was broken up
  if (!limits->gang) member->gang = 0;
  if (!limits->gang || !are_unequal(limits, member, now)) return;
  EACH_DEVICE(i, limits->gang) STORE(&rank_at(limits, i)->ganged_until_ns, 0);
}
