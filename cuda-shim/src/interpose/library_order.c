// dl_iterate_phdr. AddressSanitizer ends a program at its start unless its own library is the first in this list. Its
// concern is a library that takes malloc from it, which the shim does not. So until our constructor runs, which is
// after that check, the shim comes last.
#include "base/elf.h"
#include "base/libc.h"
#include "interpose/trampoline.h"

typedef int visitor(struct dl_phdr_info *library, size_t bytes, void *argument);
typedef int iterator(visitor *visit, void *argument);

static bool has_started;

__attribute__((constructor(101))) static void on_load(void) { STORE(&has_started, true); }

static iterator *next_iterator(void) {
  static iterator *found;
  if (UNLIKELY(!LOAD(&found))) STORE(&found, (iterator *)libc_next("dl_iterate_phdr"));
  return LOAD(&found);
}

struct pass {
  visitor *visit;
  void *argument;
  bool wants_shim;
};

static int visit_some(struct dl_phdr_info *library, size_t bytes, void *argument) {
  const struct pass *pass = argument;
  struct elf elf = elf_of(library);
  return elf_contains(&elf, &has_started) == pass->wants_shim ? pass->visit(library, bytes, pass->argument) : 0;
}

static int iterate_with_shim_last(visitor *visit, void *argument) {
  int result = next_iterator()(visit_some, &(struct pass){visit, argument, false});
  return result ? result : next_iterator()(visit_some, &(struct pass){visit, argument, true});
}

__attribute__((used)) iterator *vgpu_route_iterator(void) {
  return LIKELY(LOAD(&has_started)) ? next_iterator() : iterate_with_shim_last;
}

__asm__(".globl dl_iterate_phdr\n" TRAMPOLINE("dl_iterate_phdr", "", "vgpu_route_iterator"));
