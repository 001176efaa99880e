// Ranks on several cards whose kernels wait for each other, as collectives do.
//
// A rank that is held while another goes on leaves that one spinning, and charged for it. So once a late kernel on one
// card has needed a launch that was held on another, the group's cards are a *gang* for a while. A gang has one place
// in the turns of all its cards. A rank gets ahead of the others only while none is held, and may always catch up with
// them. All of this needs the process's lock.
#pragma once

#include "pacing/compute_limits.h"

// A bit for each of the ledger's devices in the gang that this rank is in; or zero.
uint32_t gang_of(const struct ledger_rank *rank, uint64_t now);

// Whether it is in one, or has lately been.
bool gang_is_recent(const struct compute_limits *limits, uint64_t now);

// Whether the group has been launching on some other card too, so that it may have need of one.
bool gang_is_possible(const struct compute_limits *limits, uint64_t now);

// A kernel on this card is late. `launches` counts it, and those that were made after it.
void gang_note_late(const struct compute_limits *limits, unsigned launches, uint64_t now);

// A launch on this card has been let through, for a kernel that is late.
void gang_note_call(const struct compute_limits *limits, uint64_t now);

// Breaks the gang up, if its ranks do not behave as one. `work` is the caller's, and zero at first.
struct gang_work {
  uint32_t gang;
  uint64_t overdue_ns, before_ns[LEDGER_DEVICES];
};
void gang_review(const struct compute_limits *limits, struct gang_work *work);

// The longest that any rank's limits hold it, given how long this one's do.
uint64_t gang_rest_ns(const struct compute_limits *limits, uint64_t rest_ns, uint64_t now);

enum gang_verdict { GANG_AS_PERMITTED, GANG_FOLLOWS, GANG_WAITS };

// `is_held` is by this card's limits and turns. `work_ns` is what the launch should take.
enum gang_verdict gang_decide(const struct compute_limits *limits, bool is_held, uint64_t work_ns, uint64_t now);
