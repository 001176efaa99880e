// How a gang's ranks stop together: a rank gets ahead only while no rank on another card is held, and one that is held
// may still *follow* the others as far as they have gone. All of this needs the process's lock.
//
// How far that is goes by time: a rank launches what would run beside the work that another card has. That needs no
// likeness between the ranks' launches. But where ranks share a card, times say too little, so they stop after the same
// number of launches.
//
// A higher priority stretches a rank's work, which then seems to be ahead of the others'. So beside one, a rank that
// *trails*, as it only followed or was let through, is followed only by ranks that have made fewer launches. Else each
// would follow the other, far past the floor.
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

struct rank_state {
  uint64_t drains_ns; // when its work is expected to have ended; or zero
  bool has_siblings;
  bool trails;
  bool awaits_floor; // its next launch will be held, whenever that comes
};

// For a rank in a gang.
void following_state(const struct compute_limits *limits, const struct rank_state *state, uint64_t now);

// Whether some rank has work, or has just had, so that this one may have to follow at any moment.
bool following_is_likely(const struct compute_limits *limits, uint64_t now);
