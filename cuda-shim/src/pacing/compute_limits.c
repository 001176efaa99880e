#include "pacing/compute_limits.h"
#include "quota/charges.h"

static unsigned in_force(compute_limit limit, bool alone) {
  unsigned percent = compute_percent(limit);
  return !percent || percent > 100 || (alone && !(limit & COMPUTE_STRICT)) ? 100 : percent;
}

struct compute_limits compute_limits_of(struct card *card, uint64_t now) {
  struct ledger_device *device = card->entry.device;
  compute_limit group = limits_compute(group_limits(card)), own = limits_compute(card->own),
                cap = limits_compute(card->process->cap);
  if (own == limits_compute(LOAD(&device->replaced))) own = 0;
  bool alone = now < LOAD(&device->budget.alone_until_ns);
  struct compute_limits limits = {
      .limited = min64(in_force(group, false), min64(in_force(own, false), in_force(cap, false))) < 100,
      .group_percent = in_force(group, alone),
      .own_percent = min64(in_force(own, alone), in_force(cap, alone)),
      .header = &card->entry.member->ledger.file->header,
      .budget = &device->budget,
      .timeline = &card->entry.member->ledger.file->timelines[card->entry.index],
      .own_bucket = &card->own_bucket,
  };
  if (limits.own_percent >= limits.group_percent) limits.own_percent = 100;
  return limits;
}

uint64_t compute_draw(const struct compute_limits *limits, int64_t work_ns, uint64_t now, uint64_t start) {
  unsigned own = limits->own_percent, group = limits->group_percent;
  uint64_t wait = own < 100 ? bucket_draw(limits->own_bucket, own, work_ns, now, start) : 0;
  if (wait || group == 100) return wait;
  wait = bucket_draw(&limits->budget->bucket, group, work_ns, now, start);
  if (wait && own < 100) bucket_correct(limits->own_bucket, own, -work_ns, now);
  return wait;
}

void compute_correct(const struct compute_limits *limits, int64_t work_ns, uint64_t now) {
  if (limits->own_percent < 100) bucket_correct(limits->own_bucket, limits->own_percent, work_ns, now);
  if (limits->group_percent < 100) bucket_correct(&limits->budget->bucket, limits->group_percent, work_ns, now);
}

static bool is_low(const token_bucket *word, unsigned percent, uint64_t now) {
  return percent < 100 && LOAD(word) + time_to_earn(BUCKET_CAPACITY_NS / 2, percent) > now;
}

bool compute_is_low(const struct compute_limits *limits, uint64_t now) {
  return is_low(&limits->budget->bucket, limits->group_percent, now) ||
         is_low(limits->own_bucket, limits->own_percent, now);
}
