#include "pacing/allowance.h"
#include "quota/books.h"

static unsigned in_force(compute_limit limit, bool alone) {
  unsigned percent = compute_percent(limit);
  return !percent || percent > 100 || (alone && !(limit & COMPUTE_STRICT)) ? 100 : percent;
}

struct allowance allowance_of(struct card *card, uint64_t now) {
  struct ledger_device *device = card->seat.device;
  compute_limit group = terms_compute(group_terms(card)), own = terms_compute(card->own),
                cap = terms_compute(card->process->cap);
  if (own == terms_compute(LOAD(&device->replaced))) own = 0;
  bool alone = now < LOAD(&device->budget.alone_until_ns);
  struct allowance allowance = {
      .limited = min64(in_force(group, false), min64(in_force(own, false), in_force(cap, false))) < 100,
      .group_percent = in_force(group, alone),
      .own_percent = min64(in_force(own, alone), in_force(cap, alone)),
      .header = &card->seat.member->ledger.file->header,
      .budget = &device->budget,
      .timeline = &card->seat.member->ledger.file->timelines[card->seat.index],
      .own_purse = &card->own_purse,
  };
  if (allowance.own_percent >= allowance.group_percent) allowance.own_percent = 100;
  return allowance;
}

uint64_t allowance_draw(const struct allowance *allowance, int64_t work_ns, uint64_t now, uint64_t start) {
  unsigned own = allowance->own_percent, group = allowance->group_percent;
  uint64_t wait = own < 100 ? purse_draw(allowance->own_purse, own, work_ns, now, start) : 0;
  if (wait || group == 100) return wait;
  wait = purse_draw(&allowance->budget->purse, group, work_ns, now, start);
  if (wait && own < 100) purse_correct(allowance->own_purse, own, -work_ns, now);
  return wait;
}

void allowance_correct(const struct allowance *allowance, int64_t work_ns, uint64_t now) {
  if (allowance->own_percent < 100) purse_correct(allowance->own_purse, allowance->own_percent, work_ns, now);
  if (allowance->group_percent < 100) purse_correct(&allowance->budget->purse, allowance->group_percent, work_ns, now);
}

static bool is_low(const purse *word, unsigned percent, uint64_t now) {
  return percent < 100 && LOAD(word) + time_to_earn(PURSE_SAVINGS_NS / 2, percent) > now;
}

bool allowance_is_low(const struct allowance *allowance, uint64_t now) {
  return is_low(&allowance->budget->purse, allowance->group_percent, now) ||
         is_low(allowance->own_purse, allowance->own_percent, now);
}
