#include "pacing/compute_limits.h"
#include "quota/charges.h"

static unsigned in_force(compute_limit limit, bool alone) {
  unsigned percent = compute_percent(limit);
  return !percent || percent > 100 || (alone && !(limit & COMPUTE_STRICT)) ? 100 : percent;
}

struct compute_limits compute_limits_of(struct card *card, uint64_t now) {
  struct compute_limits limits;
  limits.count = 0;
  const struct ledger_entry *timed = card->entries_end - 1;
  EACH_ENTRY (entry, card) {
    compute_limit limit = limits_compute(ledger_limit(&entry->file->header, entry->device, COMPUTE_BITS));
    if (in_force(limit, false) == 100) continue;
    if (!limits.count) timed = entry;
    bool alone = now < LOAD(&timed->device->budget.alone_until_ns);
    limits.levels[limits.count++] = (struct compute_level){&entry->device->budget, in_force(limit, alone)};
  }
  limits.limited = limits.count;
  limits.file = timed->file;
  limits.device = timed->index;
  limits.slot = timed->slot;
  limits.header = &timed->file->header;
  limits.budget = &timed->device->budget;
  limits.timeline = &timed->file->timelines[timed->index];
  return limits;
}

static void correct_from(const struct compute_limits *limits, unsigned first, int64_t work_ns, uint64_t now) {
  for (const struct compute_level *level = &limits->levels[first]; level < &limits->levels[limits->count]; level++)
    if (level->percent < 100) bucket_correct(&level->budget->bucket, level->percent, work_ns, now);
}

uint64_t compute_draw(const struct compute_limits *limits, int64_t work_ns, uint64_t now, uint64_t start) {
  for (unsigned i = limits->count; i--;) {
    const struct compute_level *level = &limits->levels[i];
    uint64_t wait = level->percent < 100 ? bucket_draw(&level->budget->bucket, level->percent, work_ns, now, start) : 0;
    if (wait) return correct_from(limits, i + 1, -work_ns, now), wait;
  }
  return 0;
}

void compute_correct(const struct compute_limits *limits, int64_t work_ns, uint64_t now) {
  correct_from(limits, 0, work_ns, now);
}

bool compute_is_low(const struct compute_limits *limits, uint64_t now) {
  for (const struct compute_level *level = limits->levels; level < &limits->levels[limits->count]; level++)
    if (level->percent < 100 &&
        LOAD(&level->budget->bucket) + time_to_earn(BUCKET_CAPACITY_NS / 2, level->percent) > now)
      return true;
  return false;
}
