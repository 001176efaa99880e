#include "interpose/exec_next.h"
#include "base/libc.h"

#include <dlfcn.h>

static const char names[NEXT_FUNCTIONS][16] = {
    [NEXT_EXECVE] = "execve",           [NEXT_EXECVPE] = "execvpe",
    [NEXT_FEXECVE] = "fexecve",         [NEXT_EXECVEAT] = "execveat",
    [NEXT_POSIX_SPAWN] = "posix_spawn", [NEXT_POSIX_SPAWNP] = "posix_spawnp",
    [NEXT_SYSTEM] = "system",           [NEXT_POPEN] = "popen",
};

static void *functions[NEXT_FUNCTIONS];
static bool found;

// Before glibc 2.36, RTLD_NEXT gives a function's oldest version, and the posix_spawn of before 2.15 hands a file that
// it can't run to the shell.
static void *newest_spawn(const char *name, void *function) {
#ifdef __x86_64__
  if (function == libc_next_version(name, "GLIBC_2.2.5")) return libc_next_version(name, "GLIBC_2.15");
#endif
  (void)name;
  return function;
}

// At load, because dlsym is not safe in a signal handler or after vfork.
__attribute__((constructor(200))) static void find_functions(void) {
  for (unsigned i = 0; i < NEXT_FUNCTIONS; i++) {
    void *function = libc_dlsym()(RTLD_NEXT, names[i]);
    if (i == NEXT_POSIX_SPAWN || i == NEXT_POSIX_SPAWNP) function = newest_spawn(names[i], function);
    STORE(&functions[i], function);
  }
  STORE(&found, true);
}

void *exec_next(enum exec_function function) {
  if (UNLIKELY(!LOAD(&found))) find_functions(); // called by a constructor that runs before ours
  return LOAD(&functions[function]);
}
