// The compute limits on one card, and the budgets that keep them.
#pragma once

#include "ledger/budget.h"
#include "quota/process.h"

// The limits at one moment. A percentage of 100 is no limit.
struct compute_limits {
  // Turns are taken as the innermost group with a limit, or else as the leaf. The ids are as in a notice.
  uint64_t group, capped_group;
  struct ledger_budget *turns_budget;
  uint64_t *service_ns;        // a gang's is that of its first card
  uint64_t lift_gap_ns;        // by how much that card's lifts are above this one's; it wraps
  struct ledger_device *ranks; // that group's devices
  unsigned rank;               // this card's place among them
  uint32_t gang;               // see gang_of

  // Work is timed in the outermost group with a limit, so that what its processes run together is charged once.
  const struct ledger_file *file;
  unsigned device, slot;
  struct ledger_header *header;
  struct ledger_budget *budget;
  struct ledger_timeline *timeline;

  // Every group with a limit, that one first, even if its limit rests while it has the card to itself.
  bool can_rest;
  unsigned count;
  struct compute_level {
    struct ledger_budget *budget;
    uint64_t *lift_ns; // see service.c
    unsigned percent;
  } levels[LEVELS_MAX];
};

// The process's lock must be held.
struct compute_limits compute_limits_of(struct card *card, uint64_t now);

// The innermost level whose budget is empty; or NULL.
const struct compute_level *compute_empty_level(const struct compute_limits *limits, uint64_t now);

// Draws on every budget, or on none: see bucket_draw. With `saves`, each keeps some work back.
uint64_t compute_draw(const struct compute_limits *limits, int64_t work_ns, bool saves, uint64_t now, uint64_t start);
void compute_correct(const struct compute_limits *limits, int64_t work_ns, uint64_t now);

// Lets go of what any budget has saved beyond `most_ns` plus what it keeps back. True if they all had.
bool compute_bound_savings(const struct compute_limits *limits, uint64_t most_ns, bool saves, uint64_t now);

// Whether more than half of the savings are spent.
bool compute_is_low(const struct compute_limits *limits, uint64_t now);

static inline unsigned compute_lowest_percent(const struct compute_limits *limits) {
  unsigned lowest = 100;
  for (unsigned i = 0; i < limits->count; i++) lowest = min64(lowest, limits->levels[i].percent);
  return lowest;
}

// Counts work that is done.
static inline void compute_count(const struct compute_limits *limits, int64_t work_ns) {
  ADD(&limits->budget->timed_ns, work_ns);
  if (limits->turns_budget != limits->budget) ADD(&limits->turns_budget->timed_ns, work_ns);
  for (unsigned i = 0; i < limits->count; i++) ADD(&limits->levels[i].budget->used_ns, work_ns);
}
