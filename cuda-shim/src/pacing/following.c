#include "pacing/following.h"
#include "pacing/ranks.h"

#define HOLD_LAPSES_NS (20 * MILLISECOND)
#define MOST_FOLLOWED_NS (100 * MILLISECOND) // of work at a stretch, in case the ranks do not wait for each other
#define IN_TIME_NS MILLISECOND               // a rank follows with no more than this queued, since lengths may be wrong
#define APART_NS (400 * MICROSECOND)         // and an eighth of a launch, between ends that are not one
#define BELIEVED_NS (10 * SECOND)            // an end that is further off may be an old one that has wrapped
#define OUTRANKED_LAG_NS MILLISECOND         // so that it is the other rank that spins, if either does
#define JUST_ENDED_NS (10 * MILLISECOND)

// Most of the launch would run beside the other's work; or that work has outlasted ours, and may be waiting for it.
// Kernels that wait for each other end together, so the ranks come to rest after those.
static bool keeps_up_with(const struct ledger_rank *other, const struct follower *launch, uint64_t now) {
  if (!is_near(&other->drains, now, BELIEVED_NS) || launch->is_late || launch->drains_ns > now + IN_TIME_NS)
    return false;
  uint64_t middle_ns = max64(launch->drains_ns, now) + launch->work_ns / 2;
  if (later_by(&other->drains, middle_ns + (launch->is_outranked ? OUTRANKED_LAG_NS : 0)) > 0) return true;
  uint64_t apart_ns = max64(launch->drains_ns + launch->work_ns / 8 + APART_NS, minus(now, SECOND));
  return launch->is_idle && now > apart_ns && later_by(&other->drains, apart_ns) > 0;
}

enum following following_decide(const struct compute_limits *limits, struct gang_member *member,
                                const struct follower *launch, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  bool other_is_held = false, goes_by_steps = false, keeps_up = false;
  int32_t behind = 0;
  EACH_DEVICE(i, limits->gang) {
    const struct ledger_rank *rank = rank_at(limits, i);
    int32_t lead = LOAD(&rank->step) - gang_step(member);
    if (lead > behind) behind = lead;
    goes_by_steps |= (LOAD(&rank->flags) & RANK_HAS_SIBLINGS) && is_near(&rank->drains, now, BELIEVED_NS);
    other_is_held |= rank != own && is_near(&rank->held, now, HOLD_LAPSES_NS);
    bool leads = !(LOAD(&rank->flags) & RANK_TRAILS) || lead > 0;
    keeps_up |= rank != own && leads && keeps_up_with(rank, launch, now);
  }
  STORE(&own->held, shortened(launch->is_held ? now : now - SECOND));

  bool follows = goes_by_steps ? behind : keeps_up;
  if (!launch->is_held) member->followed_ns = 0;
  if (follows && member->followed_ns > MOST_FOLLOWED_NS) member->offset += behind, follows = false;
  if (follows && launch->is_held) member->followed_ns += launch->work_ns;
  if (follows && goes_by_steps && behind == 1) member->followed_ns = 0;
  // For when the gang has lapsed.
  if (limits->service_ns != &limits->turns_budget->service_ns)
    STORE(&limits->turns_budget->service_ns, LOAD(limits->service_ns) + limits->lift_gap_ns);
  return follows ? FOLLOWS : other_is_held ? WAITS_FOR_RANK : AS_PERMITTED;
}

void following_state(const struct compute_limits *limits, const struct rank_state *state, uint64_t now) {
  struct ledger_rank *own = rank_at(limits, limits->rank);
  STORE(&own->flags, state->has_siblings * RANK_HAS_SIBLINGS | state->trails * RANK_TRAILS);
  if (state->drains_ns) STORE(&own->drains, shortened(state->drains_ns));
  if (state->awaits_floor) STORE(&own->held, shortened(now));
}

bool following_is_likely(const struct compute_limits *limits, uint64_t now) {
  uint64_t middle_ns = now - JUST_ENDED_NS + BELIEVED_NS / 2;
  EACH_DEVICE(i, limits->gang) if (is_near(&rank_at(limits, i)->drains, middle_ns, BELIEVED_NS / 2)) return true;
  return false;
}
