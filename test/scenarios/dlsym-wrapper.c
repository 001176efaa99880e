// Wraps dlsym as overlays and tracers do: it takes glibc's own, past any other wrapper, and answers one name itself.
#include <dlfcn.h>
#include <string.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static int overlay(void) { return 42; }

void *dlsym(void *handle, const char *name) {
  if (!strcmp(name, "overlay")) return overlay;
  __typeof__(&dlsym) real = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC);
  return real(handle, name);
}
