#include "pacing/compute_limits.h"
#include "pacing/gang.h"
#include "quota/charges.h"
#include "settings/text.h"

#define KEPT_NS (25 * MILLISECOND) // of work, for a rival's pause
#define LONGEST_SAVING_NS (64 * MILLISECOND)

static unsigned in_force(compute_limit limit, bool alone) {
  unsigned percent = compute_percent(limit);
  return !percent || percent > 100 || (alone && !(limit & COMPUTE_STRICT)) ? 100 : percent;
}

static uint64_t id_of(const struct ledger_entry *entry) { return hash_mix(0, entry->identity) | 1; }

// Each ledger has its own order of cards.
static uint64_t *lift_on(const struct ledger_entry *entry, const struct ledger_device *card) {
  struct ledger_device *devices = entry->file->header.devices;
  for (struct ledger_device *each = devices; each < devices + LEDGER_DEVICES; each++)
    if (LOAD(&each->uuid.low) == LOAD(&card->uuid.low) && LOAD(&each->uuid.high) == LOAD(&card->uuid.high))
      return &each->lift_ns;
  return &entry->device->lift_ns;
}

struct compute_limits compute_limits_of(struct card *card, uint64_t now) {
  struct compute_limits limits;
  limits.count = limits.can_rest = 0;
  const struct ledger_entry *timed = card->entries_end - 1, *innermost = timed, *capped[LEVELS_MAX];
  EACH_ENTRY (entry, card) {
    compute_limit limit = limits_compute(ledger_limit(&entry->file->header, entry->device, COMPUTE_BITS));
    if (in_force(limit, false) == 100) continue;
    if (!limits.count) timed = entry;
    innermost = capped[limits.count] = entry;
    unsigned percent = in_force(limit, now < LOAD(&timed->device->budget.alone_until_ns));
    if (percent < 100) budget_set_percent(&entry->device->budget, percent, now);
    limits.levels[limits.count++] = (struct compute_level){&entry->device->budget, &entry->device->lift_ns, percent};
    limits.can_rest |= !(limit & COMPUTE_STRICT);
  }
  limits.group = id_of(innermost);
  limits.capped_group = limits.count ? id_of(timed) : 0;
  limits.turns_budget = &innermost->device->budget;
  limits.gang = gang_of(&innermost->device->rank, now);
  limits.ranks = innermost->file->header.devices;
  limits.rank = innermost->index;
  // A gang's ranks all have the service of the first, with its lifts, so that they take their turns together.
  struct ledger_device *first = limits.gang ? &limits.ranks[__builtin_ctz(limits.gang)] : innermost->device;
  limits.service_ns = &first->budget.service_ns;
  limits.lift_gap_ns = 0;
  for (unsigned i = 0; i < limits.count && first != innermost->device; i++) {
    limits.levels[i].lift_ns = lift_on(capped[i], first);
    limits.lift_gap_ns += LOAD(limits.levels[i].lift_ns) - LOAD(&capped[i]->device->lift_ns);
  }
  limits.file = timed->file;
  limits.device = timed->index;
  limits.slot = timed->slot;
  limits.header = &timed->file->header;
  limits.budget = &timed->device->budget;
  limits.timeline = &timed->file->timelines[timed->index];
  return limits;
}

const struct compute_level *compute_empty_level(const struct compute_limits *limits, uint64_t now) {
  for (const struct compute_level *level = &limits->levels[limits->count]; level-- > limits->levels;)
    if (level->percent < 100 && bucket_wait(LOAD(&level->budget->bucket), level->percent, now)) return level;
  return NULL;
}

static void correct_from(const struct compute_limits *limits, unsigned first, int64_t work_ns, uint64_t now) {
  for (const struct compute_level *level = &limits->levels[first]; level < &limits->levels[limits->count]; level++)
    if (level->percent < 100) bucket_correct(&level->budget->bucket, level->percent, work_ns, now);
}

// How long a budget takes to earn what it keeps back. That goes by its own share alone, so that no group that draws on
// it is ahead of another. A share of half of the card or more needs all of its turns.
static uint64_t saving_ns(const struct compute_level *level, bool saves) {
  return saves && level->percent < 50 ? min64(time_to_earn(KEPT_NS, level->percent), LONGEST_SAVING_NS) : 0;
}

uint64_t compute_draw(const struct compute_limits *limits, int64_t work_ns, bool saves, uint64_t now, uint64_t start) {
  for (unsigned i = limits->count; i--;) {
    const struct compute_level *level = &limits->levels[i];
    if (level->percent == 100) continue;
    uint64_t earned_by = minus(start, saving_ns(level, saves));
    uint64_t wait = bucket_draw(&level->budget->bucket, level->percent, work_ns, now, earned_by);
    if (wait) return correct_from(limits, i + 1, -work_ns, now), wait;
  }
  return 0;
}

void compute_correct(const struct compute_limits *limits, int64_t work_ns, uint64_t now) {
  correct_from(limits, 0, work_ns, now);
}

bool compute_bound_savings(const struct compute_limits *limits, uint64_t most_ns, bool saves, uint64_t now) {
  bool had_more = true;
  for (const struct compute_level *level = limits->levels; level < &limits->levels[limits->count]; level++) {
    token_bucket seen = LOAD(&level->budget->bucket);
    token_bucket least = minus(now, time_to_earn(most_ns, level->percent) + saving_ns(level, saves)) & ~1;
    if (level->percent < 100 && seen < least) CAS(&level->budget->bucket, &seen, least);
    had_more &= level->percent == 100 || seen < least;
  }
  return had_more;
}

bool compute_is_low(const struct compute_limits *limits, uint64_t now) {
  for (const struct compute_level *level = limits->levels; level < &limits->levels[limits->count]; level++)
    if (level->percent < 100 &&
        LOAD(&level->budget->bucket) + time_to_earn(BUCKET_CAPACITY_NS / 2, level->percent) > now)
      return true;
  return false;
}
