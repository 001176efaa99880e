// Which of a group's limits is in force on a card. The shim and every command decide it here.
#pragma once

#include "ledger/layout.h"

enum source { SOURCE_NONE, SOURCE_SET_LIMIT, SOURCE_INSTALLED, SOURCE_ENVIRONMENT, SOURCES };

// What each source says of the card itself, and of every card.
struct sources {
  card_limits live, general_live, installed, environment, general_environment;
};

struct resolved_limits {
  card_limits limits;
  enum source memory_source, compute_source;
};

// Each limit is what set-limit last gave the group, or else what it was made with: vgpu.conf, then an environment.
// `mask` is MEMORY_BITS or COMPUTE_BITS.
static INLINE card_limits limit_in_force(struct sources sources, card_limits mask, enum source *source) {
  card_limits limit = sources.general_environment;
  if (sources.environment & mask) limit = sources.environment;
  *source = limit & mask ? SOURCE_ENVIRONMENT : SOURCE_NONE;
  if (sources.installed & mask) limit = sources.installed, *source = SOURCE_INSTALLED;
  if (sources.general_live & mask) limit = sources.general_live, *source = SOURCE_SET_LIMIT;
  if (sources.live & mask) limit = sources.live, *source = SOURCE_SET_LIMIT;
  return limit & mask;
}

static INLINE struct resolved_limits resolve_limits(struct sources sources) {
  struct resolved_limits resolved;
  resolved.limits = limit_in_force(sources, MEMORY_BITS, &resolved.memory_source) |
                    limit_in_force(sources, COMPUTE_BITS, &resolved.compute_source);
  return resolved;
}

static INLINE struct sources ledger_sources(const struct ledger_header *header, const struct ledger_device *device) {
  return (struct sources){LOAD(&device->live), LOAD(&header->live), LOAD(&device->installed),
                          LOAD(&device->environment.low), LOAD(&header->environment.low)};
}

static INLINE card_limits ledger_limit(const struct ledger_header *header, const struct ledger_device *device,
                                       card_limits mask) {
  enum source source;
  return limit_in_force(ledger_sources(header, device), mask, &source);
}

// The environment's limits that no other source overrides.
static inline card_limits limits_taken(struct sources sources) {
  struct resolved_limits in_force = resolve_limits(sources);
  return in_force.limits & ((in_force.memory_source == SOURCE_ENVIRONMENT ? MEMORY_BITS : 0) |
                            (in_force.compute_source == SOURCE_ENVIRONMENT ? COMPUTE_BITS : 0));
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
