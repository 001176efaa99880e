// The shim needs libc.so.6 alone, and nothing of it that is newer than 2.17, whichever glibc it is built with. A second
// library would slow the start of every process, and a missing symbol or version would stop it. So the other functions
// are defined here, for the shim's own use, and find the real ones at their first call.
#include "base/libc.h"
#include "base/elf.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// Where each loader tells debuggers of its libraries: glibc's, and musl's.
#pragma weak _r_debug
extern struct r_debug *_dl_debug_addr __attribute__((weak));

static const struct link_map *first_library(void) { return (&_r_debug ? &_r_debug : _dl_debug_addr)->r_map; }

static void *function_in(const struct link_map *library, const char *name) {
  struct elf elf = {.base = library->l_addr, .dynamic = library->l_ld};
  const Elf64_Sym *symbol = elf_function(&elf, name);
  return symbol ? elf_address(&elf, symbol) : NULL;
}

// It and those before it came with the program, and never go, so this much of the list can be read without a lock.
static const struct link_map *c_library(void) {
  static const struct link_map *found;
  const struct link_map *library = LOAD(&found);
  if (library) return library;
  for (library = first_library(); !function_in(library, "gnu_get_libc_version") && !function_in(library, "__dls3");)
    library = library->l_next;
  STORE(&found, library);
  return library;
}

static void *first_from(const struct link_map *library, const char *name) {
  for (;; library = library->l_next) {
    void *function = function_in(library, name);
    if (function || library == c_library()) return function;
  }
}

void *libc_next(const char *name) {
  const struct link_map *library = first_library();
  while (library != c_library() && library->l_ld != _DYNAMIC) library = library->l_next;
  return first_from(library == c_library() ? library : library->l_next, name);
}

static const struct link_map *library_with(const char *name) {
  const struct link_map *library = first_library();
  while (library && !function_in(library, name)) library = library->l_next;
  return library;
}

// Before 2.34, glibc keeps these functions in libraries of their own, and has a way to load those without libdl. A
// program that has libdl keeps it, and may call dlsym before the loader could be used.
static void *in_own_library(const char *name) {
  const struct link_map *(*open_library)(const char *, int) = function_in(c_library(), "__libc_dlopen_mode");
  const struct link_map *library = *name == 'd' ? library_with("dladdr1") : NULL;
  if (!library) library = open_library(*name == 'd' ? "libdl.so.2" : "libpthread.so.0", RTLD_LAZY);
  if (!library) __builtin_trap();
  return function_in(library, name);
}

// A sanitizer's or a tool's function is taken, if there is one, as the loader would have.
static COLD void *find(void **cache, const struct link_map *from, const char *name) {
  void *function = first_from(from, name);
  STORE(cache, function ? function : in_own_library(name));
  return LOAD(cache);
}

dlsym_function *libc_dlsym(void) {
  static void *found;
  return LIKELY(LOAD(&found)) ? LOAD(&found) : find(&found, c_library(), "dlsym");
}

bool libc_has_threads(void) { return library_with("pthread_key_create"); }

#define FORWARD(type, name, parameters, ...)                                                                           \
  HIDDEN type name parameters {                                                                                        \
    static void *found;                                                                                                \
    __typeof__(&name) real = LIKELY(LOAD(&found)) ? LOAD(&found) : find(&found, first_library(), #name);               \
    return real(__VA_ARGS__);                                                                                          \
  }

// clang-format off
FORWARD(void *, dlopen, (const char *file, int flags), file, flags)
FORWARD(int, dlclose, (void *handle), handle)
FORWARD(char *, dlerror, (void))
FORWARD(int, dladdr, (const void *address, Dl_info *info), address, info)
FORWARD(int, pthread_create, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument), thread, how, run, argument)
FORWARD(int, pthread_detach, (pthread_t thread), thread)
FORWARD(int, pthread_attr_setstacksize, (pthread_attr_t *attributes, size_t bytes), attributes, bytes)
FORWARD(int, pthread_once, (pthread_once_t *once, void (*run)(void)), once, run)
FORWARD(int, pthread_key_create, (pthread_key_t *key, void (*destroy)(void *)), key, destroy)
FORWARD(int, pthread_setspecific, (pthread_key_t key, const void *value), key, value)
FORWARD(int, sem_init, (sem_t *semaphore, int shared, unsigned value), semaphore, shared, value)
FORWARD(int, sem_post, (sem_t *semaphore), semaphore)
FORWARD(int, sem_trywait, (sem_t *semaphore), semaphore)
// clang-format on

// On Linux the two do the same.
HIDDEN int pthread_sigmask(int how, const sigset_t *set, sigset_t *before) {
  return sigprocmask(how, set, before) ? errno : 0;
}

// glibc's pthread_atfork is linked in statically, and makes a call that musl lacks.
typedef void fork_handler(void);
HIDDEN int pthread_atfork(fork_handler *before, fork_handler *in_parent, fork_handler *in_child) {
  int (*add)(fork_handler *, fork_handler *, fork_handler *, void *library) = libc_next("__register_atfork");
  if (!add) add = libc_next("pthread_atfork");
  return add(before, in_parent, in_child, NULL);
}

// libgcc's atomics ask under this name, which musl lacks.
#ifdef __aarch64__
HIDDEN unsigned long __getauxval(unsigned long type) { return getauxval(type); }
#endif

// Before 2.33 these were inline. On both architectures the kernel's structure is glibc's.
#if __GLIBC_PREREQ(2, 33)
HIDDEN int fstatat(int folder, const char *path, struct stat *found, int flags) {
  return syscall(SYS_newfstatat, folder, path, found, flags);
}
HIDDEN int stat(const char *path, struct stat *found) { return fstatat(AT_FDCWD, path, found, 0); }
HIDDEN int lstat(const char *path, struct stat *found) { return fstatat(AT_FDCWD, path, found, AT_SYMLINK_NOFOLLOW); }
HIDDEN int fstat(int fd, struct stat *found) { return syscall(SYS_fstat, fd, found); }
#endif

// From glibc 2.38, the headers turn these calls into forms that also read binary numbers.
#if __GLIBC_PREREQ(2, 38)
#define OLDER_FORM(type, name)                                                                                         \
  type older_##name(const char *, char **, int) __asm__(#name);                                                        \
  HIDDEN type __isoc23_##name(const char *text, char **end, int base) { return older_##name(text, end, base); }
OLDER_FORM(long, strtol)
OLDER_FORM(long long, strtoll)
OLDER_FORM(unsigned long, strtoul)
OLDER_FORM(unsigned long long, strtoull)

int __isoc99_vsscanf(const char *text, const char *format, va_list arguments);
HIDDEN int __isoc23_sscanf(const char *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int count = __isoc99_vsscanf(text, format, arguments);
  va_end(arguments);
  return count;
}
#endif
