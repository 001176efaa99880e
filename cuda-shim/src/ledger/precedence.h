// Which of a card's limits is in force.
#pragma once

#include "ledger/layout.h"

enum source { SOURCE_NONE, SOURCE_SET_LIMIT, SOURCE_INSTALLED, SOURCE_ENVIRONMENT };

struct resolved_limits {
  card_limits limits;
  enum source memory_source, compute_source;
};

static inline enum source first_source(bool live, bool installed, bool environment) {
  return live ? SOURCE_SET_LIMIT : installed ? SOURCE_INSTALLED : environment ? SOURCE_ENVIRONMENT : SOURCE_NONE;
}

// Each limit comes from the first source that sets it: set-limit, then vgpu.conf, then the environment.
static inline struct resolved_limits resolve_limits(card_limits live, card_limits installed, card_limits environment) {
  return (struct resolved_limits){
      limits_merge(live, limits_merge(installed, environment)),
      first_source(limits_memory(live), limits_memory(installed), limits_memory(environment)),
      first_source(limits_compute(live), limits_compute(installed), limits_compute(environment))};
}

static inline card_limits ledger_live_card_limits(const struct ledger_header *header,
                                                  const struct ledger_device *device) {
  return limits_merge(LOAD(&device->live), LOAD(&header->live));
}

static inline card_limits ledger_card_limits(const struct ledger_header *header, const struct ledger_device *device) {
  card_limits live = ledger_live_card_limits(header, device);
  return resolve_limits(live, LOAD(&device->installed), LOAD(&device->environment.low)).limits;
}

// The same for memory alone, as every allocation asks it.
static inline memory_limit ledger_memory_limit(const struct ledger_header *header, const struct ledger_device *device) {
  const card_limits *sources[] = {&device->live, &header->live, &device->installed};
  for (unsigned i = 0; i < COUNT(sources); i++) {
    memory_limit limit = limits_memory(LOAD(sources[i]));
    if (limit) return limit;
  }
  return limits_memory(LOAD(&device->environment.low));
}

// The epoch of the environment's limits. A group is busy while a live process has it in its account.
static inline uint32_t ledger_epoch(struct pair environment) { return environment.high >> 32; }
