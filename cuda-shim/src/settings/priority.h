// A group's priority on the cards, as a value: how it is written, held and combined.
#pragma once

#include "base/base.h"

enum priority_setting { PRIORITY_UNSET, PRIORITY_SET_LOW, PRIORITY_SET_NORMAL, PRIORITY_SET_HIGH };

// `high`, `normal` or `low`; and as HAMi numbers them, where a lower number goes first. An empty text is unset.
bool priority_parse(const char *text, enum priority_setting *priority, struct problem *problem);
bool priority_parse_task(const char *text, enum priority_setting *priority, struct problem *problem);

// Empty if unset.
const char *priority_name(enum priority_setting priority);

// A child's priority never passes its parent's, and one that is unset is the parent's.
static inline enum priority_setting priority_inside(enum priority_setting parent, enum priority_setting child) {
  return parent && (!child || parent < child) ? parent : child;
}

// -1 for low, 0 for normal or unset, 1 for high.
static inline int priority_rank(enum priority_setting priority) {
  return priority ? (int)priority - PRIORITY_SET_NORMAL : 0;
}
