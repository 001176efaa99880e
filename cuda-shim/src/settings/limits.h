// The limits that one source (the environment, or a .conf file) gives, in HAMi's names.
#pragma once

#include "settings/card_limits.h"
#include "settings/priority.h"
#include "settings/uuid.h"

enum { LIMITS_MAX_CARDS = 64, NO_INDEX = -1 };

struct limits_entry {
  int index; // NVML's, or NO_INDEX where the UUID names the card
  struct uuid uuid;
  card_limits limits;
};

struct limits {
  card_limits general;
  enum priority_setting priority; // on every card
  unsigned count;
  struct limits_entry cards[LIMITS_MAX_CARDS];
};

// `environment` is KEY=VALUE strings, then NULL. The policy variable is folded into the compute limits.
bool limits_from_environment(char *const *environment, struct limits *limits, struct problem *problem);

// An empty path, or a file that does not exist, gives no limits.
bool limits_from_file(const char *path, struct limits *limits, struct problem *problem);

// Replaces the file atomically, making its folders; with no limits, removes it.
bool limits_to_file(const char *path, const struct limits *limits, struct problem *problem);

// The entry for one card, added if new. NULL if there are too many.
struct limits_entry *limits_find_or_add(struct limits *limits, int index, const struct uuid *uuid);

// What is said of this card by UUID or index; and that with the general limits behind it.
card_limits limits_for_card_alone(const struct limits *limits, int index, const struct uuid *uuid);
card_limits limits_for_card(const struct limits *limits, int index, const struct uuid *uuid);

bool limits_empty(const struct limits *limits);

// Whether any of them holds a process back: `none` does not.
bool limits_bind(const struct limits *limits);

// Drops the memory limits if they are all as `before`, and likewise the compute limits and the priority.
void limits_drop_unchanged(struct limits *limits, const struct limits *before);

// The index by which the environment's limits name the card with this index of NVML's. A privileged container sees all
// of the machine's cards, but its limits count only those in NVIDIA_VISIBLE_DEVICES; NO_INDEX for any other.
int limits_index_in_environment(char *const *environment, int index, const struct uuid *uuid, unsigned card_count);

// Equal for equal limits; zero for none.
uint64_t limits_digest(const struct limits *limits);
