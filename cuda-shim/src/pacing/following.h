// How a gang's ranks stop together: a rank gets ahead only while no rank on another card is held, and one that is held
// may still *follow* the others as far as they have gone. All of this needs the process's lock.
//
// How far that is goes by time: a rank launches what would run beside the work that another card has. That needs no
// likeness between the ranks' launches. But where ranks share a card, times say too little, so they stop after the same
// number of launches.
#pragma once

#include "pacing/gang.h"

struct follower {
  uint64_t work_ns;   // what the launch should take
  uint64_t drains_ns; // when its context's earlier work is expected to have ended, or did
  bool is_idle;       // none of that is left
  bool is_late;       // some of it is late
  bool is_outranked;  // a higher priority is on this card
  bool is_held;       // by this card's limits and turns
};

enum following { AS_PERMITTED, FOLLOWS, WAITS_FOR_RANK };

enum following following_decide(const struct compute_limits *limits, struct gang_member *member,
                                const struct follower *launch, uint64_t now);

// For a rank in a gang. `drains_ns` is when its work is expected to have ended; or zero.
void following_state(const struct compute_limits *limits, uint64_t drains_ns, bool has_siblings);

// Whether some rank has work, or has just had, so that this one may have to follow at any moment.
bool following_is_likely(const struct compute_limits *limits, uint64_t now);
