// The compute limits on one card, and the budgets that keep them.
#pragma once

#include "ledger/budget.h"
#include "quota/process.h"

// The limits at one moment. A percentage of 100 is no limit.
struct allowance {
  bool limited; // some limit is set, even if it rests while the group has the card to itself
  unsigned group_percent, own_percent;
  struct ledger_header *header;
  struct ledger_budget *budget;
  struct ledger_timeline *timeline;
  purse *own_purse;
};

// The process's lock must be held.
struct allowance allowance_of(struct card *card, uint64_t now);

// Draws on both budgets, or on neither: see purse_draw.
uint64_t allowance_draw(const struct allowance *allowance, int64_t work_ns, uint64_t now, uint64_t start);
void allowance_correct(const struct allowance *allowance, int64_t work_ns, uint64_t now);

// Whether more than half of the savings are spent.
bool allowance_is_low(const struct allowance *allowance, uint64_t now);

static inline unsigned allowance_percent(const struct allowance *allowance) {
  return min64(allowance->group_percent, allowance->own_percent);
}

// Counts work that is done, and gives what it is charged.
static inline int64_t allowance_count(const struct allowance *allowance, int64_t timed_ns) {
  int64_t used_ns = budget_scaled(allowance->budget, timed_ns);
  ADD(&allowance->budget->timed_ns, timed_ns);
  ADD(&allowance->budget->used_ns, used_ns);
  return used_ns;
}
