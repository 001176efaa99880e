// Ranks whose kernels wait for each other, as collectives do. A rank is one process's work on one card.
//
// A rank that is held while another goes on leaves that one spinning, and charged for it. So once a late kernel has
// needed another rank's launch, or long kernels keep ending together, the group's ranks on their cards are a *gang* for
// a while. A gang has one place in the turns of all its cards, and its ranks stop together: see following.h. A rank's
// *steps* are its launches, on a scale that the gang shares. All of this needs the process's lock.
#pragma once

#include "pacing/compute_limits.h"

// One rank's own part. Zero at first. The counts wrap.
struct gang_member {
  uint32_t launches;
  uint32_t offset;      // from its launches to its steps
  uint64_t followed_ns; // work that it has launched while it was held, and has yet to catch up by
  bool trails;          // its last launch went though it was held

  unsigned meetings; // rises while its long launches end with another card's

  // As of the last review.
  bool has_joined;
  uint32_t gang;
  uint64_t overdue_ns, before_ns[LEDGER_DEVICES];
};

static inline uint32_t gang_step(const struct gang_member *member) { return member->launches + member->offset; }

// A bit for each of the ledger's devices in the gang that this card is in; or zero.
uint32_t gang_of(const struct ledger_rank *rank, uint64_t now);

// Whether it is in one, or has lately been.
bool gang_is_recent(const struct compute_limits *limits, uint64_t now);

// Whether the group has been launching on some other card too, so that it may have need of one.
bool gang_is_possible(const struct compute_limits *limits, uint64_t now);

// Joins or leaves the gang, and breaks it up if its ranks do not behave as one.
void gang_review(const struct compute_limits *limits, struct gang_member *member, uint64_t now);

void gang_note_launches(const struct compute_limits *limits, struct gang_member *member, unsigned launches);

// In these two, `oldest` is the rank's count of launches before the first that has not ended.

// A kernel is late. Only one that `is_stuck` makes a gang of the ranks on its own card.
void gang_note_late(const struct compute_limits *limits, const struct gang_member *member, uint32_t oldest,
                    bool is_stuck, uint64_t now);

// A launch has been let through, for a kernel that is late.
void gang_note_call(const struct compute_limits *limits, struct gang_member *member, uint32_t oldest, uint64_t now);

// A timed launch has ended.
void gang_note_span(const struct compute_limits *limits, struct gang_member *member, uint64_t began_ns,
                    uint64_t ended_ns, uint64_t now);

// The longest that any rank's limits hold it, given how long this one's do.
uint64_t gang_rest_ns(const struct compute_limits *limits, uint64_t rest_ns, uint64_t now);

// Whether a higher priority is on any rank's card, given whether one is on this. What a rank queues, the others must
// match.
bool gang_is_outranked(const struct compute_limits *limits, bool has_higher, uint64_t now);
