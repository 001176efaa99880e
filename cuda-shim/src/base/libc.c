// musl refuses to start a program if a preloaded library needs a symbol that it lacks. So whatever only glibc has is
// weak here, or is defined here.
#include "base/libc.h"
#include "base/elf.h"

#include <dlfcn.h>
#include <stdarg.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

#pragma weak dlvsym

void *libc_next_version(const char *name, const char *version) {
  void *volatile found = dlvsym ? dlvsym(RTLD_NEXT, name, version) : NULL; // a tail call would change what is next
  return found;
}

// musl's handle for the program is the head of its list of libraries.
static COLD void *musl_dlsym(void) {
  for (const struct link_map *library = dlopen(NULL, RTLD_LAZY); library; library = library->l_next) {
    struct elf elf = {.base = library->l_addr, .dynamic = library->l_ld};
    const ElfW(Sym) *symbol = elf_function(&elf, "dlsym");
    if (symbol && elf_function(&elf, "__libc_start_main")) return elf_address(&elf, symbol);
  }
  __builtin_trap();
}

dlsym_function *libc_dlsym(void) {
  static dlsym_function *found;
  if (UNLIKELY(!LOAD(&found))) {
    void *function = libc_next_version("dlsym", FIRST_GLIBC);
    STORE(&found, (dlsym_function *)(function ? function : musl_dlsym()));
  }
  return LOAD(&found);
}

// glibc's pthread_atfork is linked in statically, and makes this call.
typedef void fork_handler(void);
int __register_atfork(fork_handler *, fork_handler *, fork_handler *, void *library) __attribute__((weak));

HIDDEN int pthread_atfork(fork_handler *before, fork_handler *in_parent, fork_handler *in_child) {
  __typeof__(&pthread_atfork) own = __register_atfork ? NULL : libc_dlsym()(RTLD_NEXT, "pthread_atfork");
  return own ? own(before, in_parent, in_child) : __register_atfork(before, in_parent, in_child, NULL);
}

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
