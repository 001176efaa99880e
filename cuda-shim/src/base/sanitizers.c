#include "base/sanitizers.h"
#include "base/elf.h"
#include "base/libc.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>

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

void __msan_init(void) __attribute__((weak, visibility("default")));

struct detour {
  struct elf checker;
  void *libc;
};

// The heap stays the checker's, since the C library allocates from that too. So does the order of exit handlers.
static void *past_checker(const char *name, void *argument) {
  const struct detour *detour = argument;
  bool stays = strstr(name, "alloc") || !strcmp(name, "free") || strstr(name, "memalign") || strstr(name, "atexit");
  return !stays && elf_function(&detour->checker, name) ? libc_dlsym()(detour->libc, name) : NULL;
}

// MemorySanitizer does not see our stores, so it takes what we pass to the C library for uninitialised. Our calls
// therefore go past it.
__attribute__((constructor(101))) static void avoid_memory_checker(void) {
  if (LIKELY(!__msan_init)) return;
  struct elf shim = elf_around(&order);
  struct detour detour = {elf_around(__msan_init), dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD)};
  if (detour.libc) elf_redirect_imports(&shim, past_checker, &detour);
  dlerror();
}
