// The few macros and types that every part of the shim uses.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LIKELY(x) __builtin_expect(!!(x), 1)
#define UNLIKELY(x) __builtin_expect(!!(x), 0)
#define EXPORT __attribute__((visibility("default")))
#define HIDDEN __attribute__((visibility("hidden"))) // on a declaration, so that the data is reached directly
#define FLAT __attribute__((flatten)) // for a fast path: all that it calls in its file is inlined, but for what is COLD
#define COLD __attribute__((cold, noinline))
#define NOT_INLINE __attribute__((noinline))
#define INLINE inline __attribute__((always_inline))
#define PRINTF(text, first) __attribute__((format(printf, text, first)))
#define COUNT(array) (sizeof(array) / sizeof *(array))

#define LOAD(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define STORE(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
#define ADD(p, value) __atomic_add_fetch(p, value, __ATOMIC_SEQ_CST)
#define CAS(p, expected, value)                                                                                        \
  __atomic_compare_exchange_n(p, expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

// States an invariant. It is checked in the builds that the stress tests and the sanitizers use, and not in a release.
#ifdef VGPU_ASSERTIONS
#undef NDEBUG
#include <assert.h>
#define ASSERT(condition) assert(condition)
#else
#define ASSERT(condition) ((void)sizeof(condition))
#endif

#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)

// In place of a size that the driver can't give.
#define NO_FIGURE UINT64_MAX

static inline uint64_t min64(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t max64(uint64_t a, uint64_t b) { return a > b ? a : b; }

// Sizes come from the application, so arithmetic on them saturates instead of wrapping.
static inline uint64_t minus(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }
static inline uint64_t plus(uint64_t a, uint64_t b) { return a + b < a ? UINT64_MAX : a + b; }
static inline uint64_t changed_by(uint64_t a, int64_t b) { return b < 0 ? minus(a, -b) : plus(a, b); }
static inline uint64_t times(uint64_t a, uint64_t b) { return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a; }
static inline uint64_t round_up(uint64_t n, uint64_t power_of_two) {
  return plus(n, power_of_two - 1) & ~(power_of_two - 1);
}
static inline uint64_t round_down(uint64_t n, uint64_t power_of_two) { return n & ~(power_of_two - 1); }
static inline uint64_t common_divisor(uint64_t a, uint64_t b) { return b ? common_divisor(b, a % b) : a; }

// One line for the user, naming the cause and the fix.
struct problem {
  char text[512];
};

// Fills in the problem and returns false.
bool fail(struct problem *problem, const char *format, ...) PRINTF(2, 3);
