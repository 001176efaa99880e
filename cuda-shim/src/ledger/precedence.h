// Which of a card's limits is in force.
#pragma once

#include "ledger/layout.h"

static inline card_limits ledger_live_card_limits(const struct ledger_header *header,
                                                  const struct ledger_device *device) {
  return limits_merge(LOAD(&device->live), LOAD(&header->live));
}

static inline card_limits ledger_card_limits(const struct ledger_header *header, const struct ledger_device *device) {
  return limits_merge(ledger_live_card_limits(header, device),
                      limits_merge(LOAD(&device->installed), LOAD(&device->environment.low)));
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

// The epoch of the environment's terms. A group is busy while a live process has it in its account.
static inline uint32_t ledger_epoch(struct pair environment) { return environment.high >> 32; }
