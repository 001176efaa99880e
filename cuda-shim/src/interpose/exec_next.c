#include "interpose/exec_next.h"
#include "base/libc.h"

static const char names[NEXT_FUNCTIONS][16] = {
    [NEXT_EXECVE] = "execve",           [NEXT_EXECVPE] = "execvpe",
    [NEXT_FEXECVE] = "fexecve",         [NEXT_EXECVEAT] = "execveat",
    [NEXT_POSIX_SPAWN] = "posix_spawn", [NEXT_POSIX_SPAWNP] = "posix_spawnp",
    [NEXT_SYSTEM] = "system",           [NEXT_POPEN] = "popen",
};

static void *functions[NEXT_FUNCTIONS];
static bool found;

// At load, so that it need not be done in a signal handler or after vfork.
__attribute__((constructor(200))) static void find_functions(void) {
  for (unsigned i = 0; i < NEXT_FUNCTIONS; i++) STORE(&functions[i], libc_next(names[i]));
  STORE(&found, true);
}

void *exec_next(enum exec_function function) {
  if (UNLIKELY(!LOAD(&found))) find_functions(); // called by a constructor that runs before ours
  return LOAD(&functions[function]);
}
