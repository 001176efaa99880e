#include "hooks/graphics/wrapper.h"
#include "base/log.h"
#include "settings/text.h"

#include <dlfcn.h>
#include <string.h>

// Octal numbers. A driver needs seven at most, and a desktop has about a dozen drivers.
#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n)                                                                                               \
  EIGHT(X, n##0)                                                                                                       \
  EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define FOR_EACH_WRAPPER(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01)

static struct wrapper wrappers[0200];

// Both ABIs pass these in registers, so a function that takes or returns less is none the worse for it.
typedef void *any_hook(const struct wrapper *, void *, void *, void *, void *, void *);

#define STAND_IN(n)                                                                                                    \
  static void *stand_in_##n(void *a, void *b, void *c, void *d, void *e) {                                             \
    return ((any_hook *)LOAD(&wrappers[n].hook))(&wrappers[n], a, b, c, d, e);                                         \
  }
FOR_EACH_WRAPPER(STAND_IN)

// Code and not an array: pointers in data would cost every process their relocations.
static void *stand_in(unsigned index) {
#define ADDRESS(n)                                                                                                     \
  if (index == n) return (void *)stand_in_##n;
  FOR_EACH_WRAPPER(ADDRESS)
  return NULL;
}

// Threads that race for one record store the same values in it.
static void *wrap(uint64_t owner, const struct wrapper *parent, bool is_nvidia, const char *name, void *hook,
                  void *real) {
  uint64_t key = hash_mix(owner, text_hash(name)) | 1;
  for (unsigned i = 0; i < COUNT(wrappers); i++) {
    struct wrapper *wrapper = &wrappers[i];
    uint64_t found = 0;
    if (!CAS(&wrapper->key, &found, key) && found != key) continue;
    STORE(&wrapper->parent, parent);
    STORE(&wrapper->is_nvidia, is_nvidia);
    STORE(&wrapper->real, real);
    STORE(&wrapper->hook, hook);
    return stand_in(i);
  }
  log_line(LOG_ERROR, "this process has loaded too many graphics drivers, and the last is not limited; load fewer");
  return real;
}

static const char *file_of(const void *function) {
  Dl_info library = {.dli_fname = ""};
  dladdr(function, &library);
  return library.dli_fname;
}

bool is_from_nvidia(const void *function) { return strstr(basename(file_of(function)), "nvidia"); }

void *wrap_entry(const char *name, void *hook, void *real) {
  return wrap(text_hash(file_of(real)), NULL, is_from_nvidia(real), name, hook, real);
}

void *wrap_function(const struct wrapper *from, const char *name, void *hook, void *real) {
  return real ? wrap(from->key, from, from->is_nvidia, name, hook, real) : NULL;
}

const void *unwrap(const void *function) {
  for (unsigned i = 0; i < COUNT(wrappers) && LOAD(&wrappers[i].key); i++)
    if (function == stand_in(i)) return LOAD(&wrappers[i].real);
  return function;
}
