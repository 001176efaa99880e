// Limits as values: how they are written, held and combined.
#pragma once

#include "base/base.h"

// A memory limit fits 56 bits: its form, and a 48-bit amount. Zero is unset.
typedef uint64_t memory_limit;
enum memory_form { MEMORY_UNSET, MEMORY_NONE, MEMORY_BYTES, MEMORY_PERCENT }; // `deny` is zero bytes
#define MEMORY_MAX_BYTES (UINT64_C(1) << 43)                                  // 8 TiB
#define PERCENT_SCALE 10000                                                   // amounts per percent
#define UNLIMITED UINT64_MAX

static inline memory_limit memory_of(enum memory_form form, uint64_t amount) { return (uint64_t)form << 48 | amount; }
static inline enum memory_form memory_form(memory_limit limit) { return (enum memory_form)(limit >> 48); }
static inline uint64_t memory_amount(memory_limit limit) { return limit & ((UINT64_C(1) << 48) - 1); }

// The limit in bytes on a card of this size, or UNLIMITED.
static inline uint64_t memory_bytes(memory_limit limit, uint64_t card_bytes) {
  if (LIKELY(memory_form(limit) == MEMORY_BYTES)) return memory_amount(limit);
  if (memory_form(limit) == MEMORY_PERCENT) return card_bytes * memory_amount(limit) / (100 * PERCENT_SCALE);
  return UNLIMITED;
}

// A compute limit fits 8 bits: a percentage (0 is unset, 100 no limit), and whether it holds on an idle card too.
typedef uint8_t compute_limit;
enum { COMPUTE_NONE = 100, COMPUTE_STRICT = 0x80 };
static inline unsigned compute_percent(compute_limit limit) { return limit & ~COMPUTE_STRICT; }

// What one source says about one card. Both limits share a word, so that it can be swapped whole.
typedef uint64_t card_limits;
static inline card_limits limits_of(memory_limit memory, compute_limit compute) { return memory << 8 | compute; }
static inline memory_limit limits_memory(card_limits both) { return both >> 8; }
static inline compute_limit limits_compute(card_limits both) { return (compute_limit)both; }

// Each limit of `first`, or where that is unset, of `second`.
static inline card_limits limits_merge(card_limits first, card_limits second) {
  return limits_of(limits_memory(first) ? limits_memory(first) : limits_memory(second),
                   limits_compute(first) ? limits_compute(first) : limits_compute(second));
}

#define COMPUTE_BITS UINT64_C(0xff)
#define MEMORY_BITS (~COMPUTE_BITS)

// The limits of `both` that `other` also sets; and those that it does not have as well.
static inline card_limits limits_where_set(card_limits both, card_limits other) {
  return both & ((other & MEMORY_BITS ? MEMORY_BITS : 0) | (other & COMPUTE_BITS ? COMPUTE_BITS : 0));
}
static inline card_limits limits_where_different(card_limits both, card_limits other) {
  return limits_where_set(both, both ^ other);
}

// Those that hold a process back: all but `none`.
static inline card_limits limits_binding(card_limits both) {
  return limits_where_different(both, limits_of(memory_of(MEMORY_NONE, 0), COMPUTE_NONE));
}

enum dialect {
  DIALECT_ENVIRONMENT, // and files: a bare number is bytes; zero is unset
  DIALECT_COMMAND,     // a size needs a unit, and zero needs a word
};

// On failure the problem says what is wrong with the value; the caller says where it came from.
bool memory_parse(const char *text, enum dialect dialect, memory_limit *limit, struct problem *problem);

// A whole percentage, with or without `%`. DIALECT_COMMAND gives a strict limit, and reads 0 and `none` as 100.
bool compute_parse(const char *text, enum dialect dialect, compute_limit *limit, struct problem *problem);

// Text that memory_parse reads back as the same limit; empty if unset.
enum { MEMORY_TEXT = 32 };
void memory_format(memory_limit limit, char text[MEMORY_TEXT]);
