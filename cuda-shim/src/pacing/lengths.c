#include "pacing/lengths.h"

#define ENOUGH_NS (10 * MILLISECOND) // of spans that agree, if there are at least two
#define NOISE_NS (60 * MILLISECOND)  // in what others state
enum { ENOUGH_SAMPLES = 16, MOST_RESTARTS = 4, RECHECK_S = 3, MEMORY_S = 20 };

// Spans agree within this part of the length. In company they may be so much over it, for switches, or under it.
enum { AGREEMENT = 32, SWITCHES = 8, UNDER = 16 };

// How many spans that agree are undone by a longer one. Even alone it may have had company that had yet to say so.
enum { DOUBT_ALONE = 4, DOUBT_IN_COMPANY = 1 };

static unsigned age_s(const struct known_length *length, uint64_t now) {
  return (uint16_t)(now / SECOND - length->at_s);
}

bool length_is_known(const struct known_length *length, uint64_t now) {
  // A kernel that varies will have two spans that agree, sooner or later.
  unsigned fewest = 2 + length->restarts / 2;
  bool has_enough = length->samples >= ENOUGH_SAMPLES ||
                    (length->samples >= fewest && (uint64_t)length->samples * length->ns >= ENOUGH_NS);
  return has_enough && age_s(length, now) < MEMORY_S;
}

static uint64_t error_ns(const struct known_length *length) { return length->ns / AGREEMENT + MARK_ERROR_NS; }

bool length_is_to_be_learnt(const struct known_length *length, uint64_t now) {
  return (!length_is_known(length, now) || age_s(length, now) >= RECHECK_S) && length->restarts < MOST_RESTARTS;
}

bool length_is_passed(const struct known_length *length, uint64_t span_ns, uint64_t now) {
  return length_is_known(length, now) && span_ns > length->ns + error_ns(length);
}

static uint64_t most_allowance_ns(const struct known_length *length) {
  return min64(length->ns + NOISE_NS, 2 * ENOUGH_SAMPLES * (uint64_t)length->ns);
}

static void add_sample(struct known_length *length, uint64_t span_ns, unsigned doubt, uint64_t now) {
  if (span_ns + error_ns(length) >= length->ns && span_ns <= length->ns + error_ns(length)) {
    length->samples = min64(length->samples + 1, 2 * ENOUGH_SAMPLES);
    length->ns += ((int64_t)span_ns - length->ns) / length->samples;
    length->at_s = now / SECOND;
  } else if (span_ns > length->ns && length->samples > doubt) {
    length->samples -= doubt;
  } else {
    *length = (struct known_length){
        .ns = min64(span_ns, SECOND), .samples = 1, .restarts = min64(length->restarts + 1, MOST_RESTARTS)};
  }
}

void length_note_alone(struct known_length *length, uint64_t span_ns, uint64_t now) {
  add_sample(length, span_ns, DOUBT_ALONE, now);
  length->allowance_ns = most_allowance_ns(length);
  length->shortfall_ns = 0;
  if (length_is_known(length, now) && length->samples >= ENOUGH_SAMPLES / 2) length->restarts = 0;
}

// A span in company tells the length only if it is too short to have been broken and holds no wait for the card, or is
// shorter than was thought.
uint64_t length_in_company(struct known_length *length, uint64_t span_ns, uint64_t own_ns, bool may_have_waited,
                           uint64_t now) {
  if ((span_ns <= UNBROKEN_NS && !may_have_waited) || span_ns + error_ns(length) < length->ns)
    add_sample(length, span_ns, DOUBT_IN_COMPANY, now);
  if (!length_is_known(length, now)) return own_ns;
  if (!length_is_passed(length, span_ns, now)) own_ns = length->ns;
  int64_t left_ns = (int64_t)length->allowance_ns + length->ns + (length->ns + span_ns) / SWITCHES - own_ns;
  length->shortfall_ns = minus(length->shortfall_ns + length->ns - length->ns / UNDER, own_ns);
  if (left_ns < 0 || length->shortfall_ns > most_allowance_ns(length) / 2)
    return *length = (struct known_length){0}, own_ns;
  length->allowance_ns = min64(left_ns, most_allowance_ns(length));
  return length->ns;
}
