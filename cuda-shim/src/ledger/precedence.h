// Which of a card's limits is in force.
#pragma once

#include "ledger/layout.h"

static inline terms ledger_live_terms(const struct ledger_header *header, const struct ledger_device *device) {
  return terms_merge(LOAD(&device->live), LOAD(&header->live));
}

static inline terms ledger_terms(const struct ledger_header *header, const struct ledger_device *device) {
  return terms_merge(ledger_live_terms(header, device),
                     terms_merge(LOAD(&device->installed), LOAD(&device->environment.low)));
}

// The same for memory alone, as every allocation asks it.
static inline memory_limit ledger_memory_limit(const struct ledger_header *header, const struct ledger_device *device) {
  const terms *sources[] = {&device->live, &header->live, &device->installed};
  for (unsigned i = 0; i < COUNT(sources); i++) {
    memory_limit limit = terms_memory(LOAD(sources[i]));
    if (limit) return limit;
  }
  return terms_memory(LOAD(&device->environment.low));
}

// The epoch of the environment's terms. A group is busy while a live process has it in its account.
static inline uint32_t ledger_epoch(struct pair environment) { return environment.high >> 32; }
