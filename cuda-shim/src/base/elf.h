// The tables of a library that the dynamic loader has mapped. Nothing here calls the loader.
#pragma once

#include "base/base.h"

#include <link.h>

struct elf {
  uintptr_t base;
  const Elf64_Dyn *dynamic; // NULL in a static program
  const char *path;
  const Elf64_Phdr *segments;
  unsigned segment_count;
};

struct elf elf_of(const struct dl_phdr_info *library);

bool elf_contains(const struct elf *elf, const void *address);

// The loaded library that holds this address. Its `dynamic` is NULL if there is none.
struct elf elf_around(const void *address);

// The thread-local storage of all loaded libraries, which a new thread's stack must hold too.
size_t elf_tls_bytes(void);

// Empty if it has none.
const char *elf_soname(const struct elf *elf);

// The symbol by which it exports a plain function, or NULL.
Elf64_Sym *elf_function(const struct elf *elf, const char *name);

static inline void *elf_address(const struct elf *elf, const Elf64_Sym *symbol) {
  return (void *)(elf->base + LOAD(&symbol->st_value));
}

struct elf_redirection {
  Elf64_Sym *symbol;
  void *function;
};

// Makes every later look-up of each symbol, by anyone, give its function. Does nothing where the system forbids it.
void elf_redirect(const struct elf *elf, const struct elf_redirection *all, unsigned count);

// Passes each address that the loader has bound an import to through `replace`. The library must be relocated.
void elf_rebind(const struct elf *elf, void *(*replace)(void *address, void *argument), void *argument);

// Binds each of the library's imports to what `choose` gives, if not NULL, whether or not it has been called yet.
void elf_redirect_imports(const struct elf *elf, void *(*choose)(const char *name, void *argument), void *argument);
