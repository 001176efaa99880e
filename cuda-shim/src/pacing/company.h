// What a launch in our turn is charged, when other groups may have been at work during it: its known length, or else
// its span less what they have stated. All of this needs the process's lock.
#pragma once

#include "pacing/pacer.h"

struct turns;

// A process that has steady kernels of unknown length asks the others not to pass, until it has timed them alone.
struct quiet {
  uint64_t asked_ns, interval_ns; // when it last did, and how long until it may again
  uint64_t left_ns;               // how much more work it would time
};

bool company_wants_quiet(const struct quiet *quiet, uint64_t now);

// Whether the context's streams have lately had work on the card together.
bool company_overlaps(const struct pacer *pacer, uint64_t now);

// Before a span is learnt from: forgets what may have been timed beside a job that had yet to join the board.
void company_review(struct pacer *pacer, uint64_t now);

// `new_ns` is the part of the launch's span that the group's other work did not cover.
uint64_t company_own_work(struct pacer *pacer, const struct timing *timing, struct span span, uint64_t new_ns,
                          uint64_t now);

// Likewise for a delay before the launch, which is put down to untimed ones.
uint64_t company_own_surprise(struct pacer *pacer, const struct timing *timing, uint64_t span_ns, uint64_t now);

// For a launch out of turn: its part of its span, if it had equal slices with its siblings and one other process.
uint64_t company_guess(const struct turns *turns, const struct timing *timing, uint64_t span_ns, uint64_t now);
