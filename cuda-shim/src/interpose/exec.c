// Every form of exec and posix_spawn, so that a launcher that rewrites the environment does not shed the limit. glibc's
// own forms call each other directly, so each needs its hook. All are async-signal-safe, and safe after vfork.
#include "base/libc.h"
#include "interpose/exec_environment.h"
#include "interpose/exec_next.h"

#include <errno.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

// The headers of glibc 2.17 are older than this system call.
#ifdef __x86_64__
enum { SYS_EXECVEAT = 322 };
#else
enum { SYS_EXECVEAT = 281 };
#endif

// The new environment lies on the stack up to the first size, which holds about 200 variables. Where the limit on
// address space allows no mapping, it does so up to the second: Linux maps 128 KiB of a stack at the start, for the
// old list as well.
enum { STACK_BYTES = 2 * KiB, MOST_STACK_BYTES = 40 * KiB };

// A call of any form, less its environment.
struct launch {
  enum exec_function function;
  const char *path;
  char *const *arguments;
  int descriptor, flags;
  pid_t *pid;
  const posix_spawn_file_actions_t *actions;
  const posix_spawnattr_t *attributes;
};

static int call_next(const struct launch *l, char *const *environment) {
  void *next = exec_next(l->function);
  switch (l->function) {
  case NEXT_FEXECVE: return ((__typeof__(&fexecve))next)(l->descriptor, l->arguments, environment);
  case NEXT_EXECVEAT:
    if (!next) return syscall(SYS_EXECVEAT, l->descriptor, l->path, l->arguments, environment, l->flags);
    return ((int (*)(int, const char *, char *const *, char *const *, int))next)(l->descriptor, l->path, l->arguments,
                                                                                 environment, l->flags);
  case NEXT_POSIX_SPAWN:
  case NEXT_POSIX_SPAWNP:
    return ((__typeof__(&posix_spawn))next)(l->pid, l->path, l->actions, l->attributes, l->arguments, environment);
  default: return ((__typeof__(&execve))next)(l->path, l->arguments, environment);
  }
}

// A child of vfork that execs leaves its mapping in the parent. It shares this variable too, so the thread clears up at
// its next call, or when it ends.
static __thread struct mapping {
  void *address;
  size_t bytes;
  pid_t maker;
} last_mapping;

static pthread_key_t thread_end;
static bool watches_threads;

static void unmap_last(void *unused) {
  (void)unused;
  if (last_mapping.address) munmap(last_mapping.address, last_mapping.bytes);
  last_mapping.address = NULL;
}

// At load, because setting one of the first 32 keys takes no memory, and so is safe after vfork once the
// function has been found.
__attribute__((constructor(200))) static void watch_threads(void) {
  watches_threads = libc_has_threads() && !pthread_key_create(&thread_end, unmap_last) && thread_end < 32 &&
                    !pthread_setspecific(thread_end, NULL);
}

static NOT_INLINE int launch_from_stack(const struct launch *launch, const struct repair *repair, size_t bytes) {
  char *memory[bytes / sizeof(char *) + 1];
  return call_next(launch, repair_apply(repair, memory));
}

static COLD int launch_with_mapping(const struct launch *launch, const struct repair *repair, size_t bytes) {
  pid_t self = getpid();
  if (last_mapping.maker != self) unmap_last(NULL);
  void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED && bytes <= MOST_STACK_BYTES) return launch_from_stack(launch, repair, bytes);
  // Fail the exec, since the child would otherwise run without its limit.
  if (memory == MAP_FAILED)
    return launch->function == NEXT_POSIX_SPAWN || launch->function == NEXT_POSIX_SPAWNP ? errno : -1;
  last_mapping = (struct mapping){memory, bytes, self};
  if (watches_threads) pthread_setspecific(thread_end, memory);
  int result = call_next(launch, repair_apply(repair, memory));
  last_mapping.address = NULL;
  munmap(memory, bytes);
  return result;
}

static int start(struct launch launch, char *const *environment) {
  struct repair repair;
  if (!repair_plan(environment, &repair)) return call_next(&launch, environment);
  size_t bytes = repair_bytes(&repair);
  return (bytes > STACK_BYTES ? launch_with_mapping : launch_from_stack)(&launch, &repair, bytes);
}

static int start_file(enum exec_function function, const char *path, char *const *arguments, char *const *environment) {
  return start((struct launch){.function = function, .path = path, .arguments = arguments}, environment);
}

static int start_listed(enum exec_function function, const char *path, const char *first, va_list rest,
                        bool has_environment) {
  size_t count = 0;
  va_list counting;
  va_copy(counting, rest);
  for (const char *argument = first; argument; argument = va_arg(counting, const char *)) count++;
  va_end(counting);
  char *arguments[count + 1];
  arguments[0] = (char *)first;
  for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(rest, char *);
  return start_file(function, path, arguments, has_environment ? va_arg(rest, char *const *) : environ);
}

#define LISTED_FORM(name, function, has_environment)                                                                   \
  EXPORT int name(const char *path, const char *first, ...) {                                                          \
    va_list rest;                                                                                                      \
    va_start(rest, first);                                                                                             \
    int result = start_listed(function, path, first, rest, has_environment);                                           \
    va_end(rest);                                                                                                      \
    return result;                                                                                                     \
  }

#define SPAWN_FORM(name, next)                                                                                         \
  EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,                             \
                  const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) {           \
    return start((struct launch){next, path, arguments, .pid = pid, .actions = actions, .attributes = attributes},     \
                 environment);                                                                                         \
  }

LISTED_FORM(execl, NEXT_EXECVE, false)
LISTED_FORM(execle, NEXT_EXECVE, true)
LISTED_FORM(execlp, NEXT_EXECVPE, false)
SPAWN_FORM(posix_spawn, NEXT_POSIX_SPAWN)
SPAWN_FORM(posix_spawnp, NEXT_POSIX_SPAWNP)

EXPORT int execve(const char *path, char *const arguments[], char *const environment[]) {
  return start_file(NEXT_EXECVE, path, arguments, environment);
}

EXPORT int execv(const char *path, char *const arguments[]) {
  return start_file(NEXT_EXECVE, path, arguments, environ);
}

EXPORT int execvpe(const char *file, char *const arguments[], char *const environment[]) {
  return start_file(NEXT_EXECVPE, file, arguments, environment);
}

EXPORT int execvp(const char *file, char *const arguments[]) {
  return start_file(NEXT_EXECVPE, file, arguments, environ);
}

EXPORT int fexecve(int descriptor, char *const arguments[], char *const environment[]) {
  return start((struct launch){NEXT_FEXECVE, .arguments = arguments, .descriptor = descriptor}, environment);
}

EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const environment[], int flags) {
  return start((struct launch){NEXT_EXECVEAT, path, arguments, .descriptor = folder, .flags = flags}, environment);
}
