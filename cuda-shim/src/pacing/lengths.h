// How long a steady kernel takes with the card to itself.
//
// Beside a job that passes, a span less that job's stated work still holds the card's switches, which no mark shows.
// So a kernel whose length is known is charged that length, for as long as its spans bear that out.
#pragma once

#include "base/clock.h"

#define UNBROKEN_NS (MILLISECOND / 2) // less than a slice
#define MARK_ERROR_NS (2 * MICROSECOND)

struct known_length {
  uint32_t ns;
  uint32_t allowance_ns; // how much more than that its spans may yet be let off
  uint32_t shortfall_ns; // by how much they have been under it
  uint16_t at_s;         // when a span last agreed with it; it wraps
  uint8_t samples;       // that did
  uint8_t restarts;      // how often one has not, since it was last well known
};

bool length_is_known(const struct known_length *length, uint64_t now);

// Whether it is not, or no span has lately agreed with it: in company, a little growth looks like switches. False for a
// kernel that has shown that it has no steady length.
bool length_is_to_be_learnt(const struct known_length *length, uint64_t now);

// Whether it is known, and this span is longer.
bool length_is_passed(const struct known_length *length, uint64_t span_ns, uint64_t now);

// For a span in which no other group was at work.
void length_note_alone(struct known_length *length, uint64_t span_ns, uint64_t now);

// For any other. `own_ns` is the part of it that the others' statements leave. Gives what to charge.
uint64_t length_in_company(struct known_length *length, uint64_t span_ns, uint64_t own_ns, bool may_have_waited,
                           uint64_t now);
