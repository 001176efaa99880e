// The functions that our exec hooks stand in front of: the next preloaded library's, or glibc's.
#pragma once

enum exec_function {
  NEXT_EXECVE,
  NEXT_EXECVPE,
  NEXT_FEXECVE,
  NEXT_EXECVEAT, // NULL before glibc 2.34
  NEXT_POSIX_SPAWN,
  NEXT_POSIX_SPAWNP,
  NEXT_SYSTEM,
  NEXT_POPEN,
  NEXT_FUNCTIONS
};

// Async-signal-safe once the library's constructors have run.
void *exec_next(enum exec_function function);
