#include "interpose/imports.h"
#include "base/base.h"

#include <link.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
enum { CALL_SLOT = R_X86_64_JUMP_SLOT, ADDRESS_SLOT = R_X86_64_GLOB_DAT };
#else
enum { CALL_SLOT = R_AARCH64_JUMP_SLOT, ADDRESS_SLOT = R_AARCH64_GLOB_DAT };
#endif

struct redirect {
  const void *inside;
  const char *name;
  void *function;
};

static const Elf64_Phdr *segment_at(const struct dl_phdr_info *library, uint32_t type, const void *address) {
  for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
    if (segment->p_type == type &&
        (!address || (uintptr_t)address - library->dlpi_addr - segment->p_vaddr < segment->p_memsz))
      return segment;
  return NULL;
}

// The dynamic linker makes only the whole pages of PT_GNU_RELRO read-only.
static void write_slot(const struct dl_phdr_info *library, void **slot, void *function) {
  uintptr_t page_bytes = getauxval(AT_PAGESZ), page = round_down((uintptr_t)slot, page_bytes);
  const Elf64_Phdr *sealed = segment_at(library, PT_GNU_RELRO, slot);
  bool read_only = sealed && page < round_down(library->dlpi_addr + sealed->p_vaddr + sealed->p_memsz, page_bytes);
  if (LOAD(slot) == function || (read_only && mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE))) return;
  STORE(slot, function);
  if (read_only) mprotect((void *)page, page_bytes, PROT_READ);
}

static uint64_t dynamic_value(const struct dl_phdr_info *library, int64_t tag) {
  const Elf64_Phdr *segment = segment_at(library, PT_DYNAMIC, NULL);
  for (const Elf64_Dyn *entry = segment ? (void *)(library->dlpi_addr + segment->p_vaddr) : NULL; entry && entry->d_tag;
       entry++)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

// glibc adds the library's base to these where it can write them.
static const void *dynamic_address(const struct dl_phdr_info *library, int64_t tag) {
  uint64_t value = dynamic_value(library, tag);
  return (void *)(value && value < library->dlpi_addr ? library->dlpi_addr + value : value);
}

static void redirect_among(const struct dl_phdr_info *library, int64_t table, int64_t table_bytes,
                           const struct redirect *redirect) {
  const Elf64_Rela *relocations = dynamic_address(library, table);
  const Elf64_Sym *symbols = dynamic_address(library, DT_SYMTAB);
  const char *names = dynamic_address(library, DT_STRTAB);
  for (size_t i = 0, count = dynamic_value(library, table_bytes) / sizeof *relocations; i < count; i++) {
    uint64_t info = relocations[i].r_info;
    if ((ELF64_R_TYPE(info) == CALL_SLOT || ELF64_R_TYPE(info) == ADDRESS_SLOT) &&
        !strcmp(names + symbols[ELF64_R_SYM(info)].st_name, redirect->name))
      write_slot(library, (void **)(library->dlpi_addr + relocations[i].r_offset), redirect->function);
  }
}

// glibc holds a lock around this, so no two threads change a page's protection at once.
static int visit(struct dl_phdr_info *library, size_t size, void *argument) {
  (void)size;
  const struct redirect *redirect = argument;
  if (!segment_at(library, PT_LOAD, redirect->inside)) return 0;
  redirect_among(library, DT_JMPREL, DT_PLTRELSZ, redirect);
  redirect_among(library, DT_RELA, DT_RELASZ, redirect);
  return 1;
}

void import_redirect(const void *inside, const char *name, void *function) {
  dl_iterate_phdr(visit, &(struct redirect){inside, name, function});
}
