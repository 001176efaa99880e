#include "base/sanitizers.h"
#include "base/elf.h"

#include <semaphore.h>
#include <stdlib.h>

bool has_race_checker;
static sem_t order;

void *__libc_malloc(size_t bytes) __attribute__((weak));

// Through variables, or the compiler would take two names for two addresses.
bool malloc_is_replaced(void) {
  void *volatile in_use = malloc, *volatile own = __libc_malloc;
  return in_use != own;
}

// A shim that is itself built with the thread sanitizer is there to have its atomics checked.
void race_checker_find(void) {
#ifndef __SANITIZE_THREAD__
  static bool has_looked;
  if (!malloc_is_replaced() || __atomic_exchange_n(&has_looked, true, __ATOMIC_RELAXED)) return;
  struct elf allocator = elf_around(malloc);
  if (elf_function(&allocator, "sem_post") && !sem_init(&order, 0, 0)) STORE(&has_race_checker, true);
#endif
}

// Unlike a mutex, it can't be left held by a fork.
COLD void race_checker_pass(void) {
  sem_post(&order);
  sem_trywait(&order);
}
