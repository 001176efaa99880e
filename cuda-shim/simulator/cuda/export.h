// How the driver's functions are defined.
#pragma once

#include "../machine/state.h"
#include "api.h"

// What cuGetProcAddress knows of a function. `since` is the first CUDA version whose callers get it.
struct symbol {
  const char *name;
  void *address;
  int since;
};

#define CUDA(since, name, ...)                                                                                         \
  EXPORT CUresult name(__VA_ARGS__);                                                                                   \
  static const struct symbol symbol_##name = {#name, (void *)name, since};                                             \
  __attribute__((used, section("symbols"))) static const struct symbol *const listed_##name = &symbol_##name;          \
  EXPORT CUresult name(__VA_ARGS__)

extern _Atomic bool initialized;
extern __thread struct planned_failure {
  unsigned calls_left;
  int code;
} planned_failure;

// A process that is locked for a checkpoint is not `initialized`, so that calls pay for one test only.
bool is_checkpoint_locked(void);
CUresult wait_for_driver(void);

// Opens an export that needs cuInit.
#define ENTER()                                                                                                        \
  if (!atomic_load_explicit(&initialized, memory_order_acquire)) TRY(wait_for_driver());                               \
  if (planned_failure.calls_left && !--planned_failure.calls_left) return planned_failure.code;                        \
  INJECT_FAULTS()

// An export that is one expression.
#define FORWARD(since, name, expression, ...)                                                                          \
  CUDA(since, name, __VA_ARGS__) {                                                                                     \
    ENTER();                                                                                                           \
    return expression;                                                                                                 \
  }

// The same, with its _ptsz form. The stream's parameter must be named `handle`.
#define WITH_PTSZ(since, name, expression, ...)                                                                        \
  FORWARD(since, name, expression, __VA_ARGS__)                                                                        \
  FORWARD(since < 7000 ? 7000 : since, name##_ptsz, (handle = handle ? handle : CU_STREAM_PER_THREAD, expression),     \
          __VA_ARGS__)

#define REQUIRE(condition)                                                                                             \
  if (!(condition)) return CUDA_ERROR_INVALID_VALUE

// Stores an answer, or says that there is nowhere to put it.
#define ANSWER(output, value) ((output) ? (*(output) = (value), CUDA_SUCCESS) : CUDA_ERROR_INVALID_VALUE)

// One lock covers a process's objects. It is dropped for every wait.
extern atomic_bool locked;
void lock_slowly(void);
static inline bool lock(void) {
  if (atomic_exchange_explicit(&locked, true, memory_order_acquire)) lock_slowly();
  return true;
}
static inline void unlock(const bool *unused) { atomic_store_explicit(&locked, false, memory_order_release); }
#define LOCK() __attribute__((cleanup(unlock))) const bool holding = lock()
void sleep_unlocked(uint64_t duration_ns);
