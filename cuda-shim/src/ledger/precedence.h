// Which of a group's limits is in force on a card. The shim and every command decide it here.
#pragma once

#include "ledger/layout.h"

enum source { SOURCE_NONE, SOURCE_SET_LIMIT, SOURCE_INSTALLED, SOURCE_ENVIRONMENT };

// What each source says of the card.
struct sources {
  card_limits live, installed, environment;
};

struct resolved_limits {
  card_limits limits;
  enum source memory_source, compute_source;
};

static inline enum source first_source(struct sources sources, card_limits mask, card_limits *limits) {
  const card_limits in_order[] = {sources.live & mask, sources.installed & mask, sources.environment & mask};
  for (unsigned i = 0; i < COUNT(in_order); i++)
    if (in_order[i]) return *limits |= in_order[i], (enum source)(SOURCE_SET_LIMIT + i);
  return SOURCE_NONE;
}

// Each limit is what set-limit last gave the group, or else what it was made with: vgpu.conf, then an environment.
static INLINE struct resolved_limits resolve_limits(struct sources sources) {
  struct resolved_limits resolved = {0, SOURCE_NONE, SOURCE_NONE};
  resolved.memory_source = first_source(sources, MEMORY_BITS, &resolved.limits);
  resolved.compute_source = first_source(sources, COMPUTE_BITS, &resolved.limits);
  return resolved;
}

// Within a source, what is said of the card comes before what is said of every card.
static INLINE struct sources ledger_sources(const struct ledger_header *header, const struct ledger_device *device) {
  return (struct sources){limits_merge(LOAD(&device->live), LOAD(&header->live)), LOAD(&device->installed),
                          limits_merge(LOAD(&device->environment.low), LOAD(&header->environment.low))};
}

static INLINE card_limits ledger_card_limits(const struct ledger_header *header, const struct ledger_device *device) {
  return resolve_limits(ledger_sources(header, device)).limits;
}

// The environment's limits that no other source overrides.
static inline card_limits limits_taken(struct sources sources) {
  return limits_where_unset(sources.environment, limits_merge(sources.live, sources.installed));
}

// What a process offers a card, of the limits that it brings. A general limit that the group took from another process
// covers this card too.
static inline card_limits limits_offered(card_limits own, card_limits own_general, card_limits groups_general) {
  return limits_merge(limits_where_set(limits_where_different(groups_general, own_general), own), own);
}

// Those that it brings and the group has not taken, which need a child group. A pod's processes go on bringing the
// limit that set-limit has `replaced`, and are members all the same.
static inline card_limits limits_left_over(card_limits own, struct sources sources, card_limits replaced) {
  return limits_binding(limits_where_different(limits_where_different(own, limits_taken(sources)), replaced));
}

// The epoch of the environment's limits. A group is busy while a live process has it in its slot.
static inline uint32_t ledger_epoch(struct pair environment) { return environment.high >> 32; }
