// Redirects the driver's own symbols to the hooks as it is loaded. That covers whoever gets past our exports and our
// dlsym: a tool that takes glibc's dlsym for itself, and a library that was opened with RTLD_DEEPBIND.
#include "interpose/entries.h"
#include "interpose/graphics.h"
#include "interpose/shims.h"

static void *entry_if_real(void *address, void *argument) {
  const struct copy *copy = argument;
  return elf_contains(&copy->elf, address) ? entry_for(copy, address) : address;
}

static int rebind_library(struct dl_phdr_info *library, size_t bytes, void *copy) {
  (void)bytes;
  struct elf elf = elf_of(library);
  if (library_of(&elf) == LIBRARIES) elf_rebind(&elf, entry_if_real, copy);
  return 0;
}

static void redirect(void *argument) {
  const struct elf *elf = argument;
  struct copy *first = copies[library_of(elf)];
  for (struct copy *copy = first; copy < first + COPIES; copy++) {
    if (!copy->is_loaded || copy->elf.dynamic != elf->dynamic) continue;
    struct elf_redirection hooked[DRIVER_FIELDS];
    unsigned count = 0;
    for (struct field f = field_first(copy->library); f.name; f = field_next(f)) {
      Elf64_Sym *symbol = hook_at(f.index) ? elf_function(elf, f.name) : NULL;
      if (symbol && driver_has(driver_function(&copy->real, f.index)))
        hooked[count++] = (struct elf_redirection){symbol, entry_at(copy, f.index)};
    }
    elf_redirect(elf, hooked, count);
    // The libraries that came with it are bound already.
    dl_iterate_phdr(rebind_library, copy);
  }
}

// Every library's start-up code calls this profiling hook, if anyone defines it. By then the loader has relocated all
// that it is loading, and has run no constructor of this library or of one that needs it. A hook on dlopen would hide
// the true caller, whose search path and namespace the loader goes by.
EXPORT void __gmon_start__(void) {
  struct elf elf = elf_around(__builtin_return_address(0));
  if (library_of(&elf) != LIBRARIES && shim_acts()) copies_update(redirect, &elf);
  graphics_redirect(&elf);
}
