#include "base/elf.h"

#include <sys/auxv.h>
#include <sys/mman.h>

#ifdef __x86_64__
enum { BINDS_CALL = R_X86_64_JUMP_SLOT, BINDS_ADDRESS = R_X86_64_GLOB_DAT, BINDS_DATA = R_X86_64_64 };
#else
enum { BINDS_CALL = R_AARCH64_JUMP_SLOT, BINDS_ADDRESS = R_AARCH64_GLOB_DAT, BINDS_DATA = R_AARCH64_ABS64 };
#endif

struct elf elf_of(const struct dl_phdr_info *library) {
  struct elf elf = {library->dlpi_addr, NULL, library->dlpi_name, library->dlpi_phdr, library->dlpi_phnum};
  for (const Elf64_Phdr *segment = elf.segments; segment < elf.segments + elf.segment_count; segment++)
    if (segment->p_type == PT_DYNAMIC) elf.dynamic = (const void *)(elf.base + segment->p_vaddr);
  return elf;
}

static const Elf64_Phdr *segment_around(const struct elf *elf, const void *address) {
  for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++)
    if (segment->p_type == PT_LOAD && (uintptr_t)address - elf->base - segment->p_vaddr < segment->p_memsz)
      return segment;
  return NULL;
}

bool elf_contains(const struct elf *elf, const void *address) { return segment_around(elf, address); }

struct search {
  const void *address;
  struct elf found;
};

static int keep_if_around(struct dl_phdr_info *library, size_t bytes, void *argument) {
  (void)bytes;
  struct search *search = argument;
  struct elf elf = {.base = library->dlpi_addr, .segments = library->dlpi_phdr, .segment_count = library->dlpi_phnum};
  if (!elf_contains(&elf, search->address)) return 0;
  search->found = elf_of(library);
  return 1;
}

struct elf elf_around(const void *address) {
  struct search search = {.address = address};
  dl_iterate_phdr(keep_if_around, &search);
  return search.found;
}

static int add_tls(struct dl_phdr_info *library, size_t bytes, void *sum) {
  (void)bytes;
  for (const Elf64_Phdr *segment = library->dlpi_phdr; segment < library->dlpi_phdr + library->dlpi_phnum; segment++)
    if (segment->p_type == PT_TLS) *(size_t *)sum += segment->p_memsz + segment->p_align;
  return 0;
}

size_t elf_tls_bytes(void) {
  size_t sum = 0;
  dl_iterate_phdr(add_tls, &sum);
  return sum;
}

// Zero if there is no such entry.
static uintptr_t value_of(const struct elf *elf, Elf64_Sxword tag) {
  for (const Elf64_Dyn *entry = elf->dynamic; entry && entry->d_tag != DT_NULL; entry++)
    if (entry->d_tag == tag) return entry->d_un.d_val;
  return 0;
}

// glibc adds the base to these entries where it can write to them, and musl never does. An entry without it need not be
// small: gVisor and Linux 3.10 link their vDSO at the top of the address space. But it is far from the library, unless
// the base is itself small.
static bool lacks_base(const struct elf *elf, uintptr_t value) {
  const uintptr_t reach = UINT64_C(1) << 33; // more than any library's size
  bool is_near = value - (uintptr_t)elf->dynamic + reach < 2 * reach;
  return !is_near || (elf->base < 2 * reach && (intptr_t)value < (intptr_t)elf->base);
}

static void *table_of(const struct elf *elf, Elf64_Sxword tag) {
  uintptr_t value = value_of(elf, tag);
  return (void *)(value && lacks_base(elf, value) ? elf->base + value : value);
}

const char *elf_soname(const struct elf *elf) {
  uintptr_t offset = value_of(elf, DT_SONAME);
  return offset ? (const char *)table_of(elf, DT_STRTAB) + offset : "";
}

// Not strcmp, which a sanitizer that is still starting can't pass on.
static bool is_same_text(const char *a, const char *b) {
  while (*a && *a == *b) a++, b++;
  return *a == *b;
}

static Elf64_Sym *if_function_named(const struct elf *elf, uint32_t index, const char *name) {
  enum { OLDER_VERSION = 0x8000 };
  Elf64_Sym *symbol = (Elf64_Sym *)table_of(elf, DT_SYMTAB) + index;
  if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) return NULL;
  if (!is_same_text((const char *)table_of(elf, DT_STRTAB) + symbol->st_name, name)) return NULL;
  const Elf64_Versym *versions = table_of(elf, DT_VERSYM);
  return versions && (versions[index] & OLDER_VERSION) ? NULL : symbol;
}

// The table is four counts, a Bloom filter, the buckets, and then each symbol's hash, odd at the end of its bucket.
static Elf64_Sym *find_by_gnu_hash(const struct elf *elf, const uint32_t *table, const char *name) {
  uint32_t hash = 5381, bucket_count = table[0], first_hashed = table[1];
  for (const char *c = name; *c; c++) hash = hash * 33 + (unsigned char)*c;
  const uint32_t *buckets = table + 4 + 2 * table[2], *hashes = buckets + bucket_count;
  for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
    uint32_t listed = hashes[index - first_hashed];
    Elf64_Sym *symbol = (listed | 1) == (hash | 1) ? if_function_named(elf, index, name) : NULL;
    if (symbol || (listed & 1)) return symbol;
  }
  return NULL;
}

// The table is two counts, the buckets, and then for each symbol the next in its bucket.
static Elf64_Sym *find_by_hash(const struct elf *elf, const uint32_t *table, const char *name) {
  uint32_t hash = 0, bucket_count = table[0];
  for (const char *c = name; *c; c++) {
    hash = (hash << 4) + (unsigned char)*c;
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  const uint32_t *buckets = table + 2, *next = buckets + bucket_count;
  Elf64_Sym *symbol = NULL;
  for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index && !symbol; index = next[index])
    symbol = if_function_named(elf, index, name);
  return symbol;
}

Elf64_Sym *elf_function(const struct elf *elf, const char *name) {
  const uint32_t *table = table_of(elf, DT_GNU_HASH);
  if (table) return find_by_gnu_hash(elf, table, name);
  table = table_of(elf, DT_HASH);
  return table ? find_by_hash(elf, table, name) : NULL;
}

// As the loader leaves the page once it has relocated the library.
static int protection_of(const struct elf *elf, const void *address, uintptr_t page_bytes) {
  for (const Elf64_Phdr *segment = elf->segments; segment < elf->segments + elf->segment_count; segment++) {
    uintptr_t start = elf->base + segment->p_vaddr;
    if (segment->p_type == PT_GNU_RELRO && (uintptr_t)address >= round_down(start, page_bytes) &&
        (uintptr_t)address < round_down(start + segment->p_memsz, page_bytes))
      return PROT_READ;
  }
  const Elf64_Phdr *segment = segment_around(elf, address);
  return PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

// Opens the pages from `first` to `last`, which lie in one segment, for writing; or puts them back as they were.
static bool allow_writes(const struct elf *elf, const void *first, const void *last, bool allows) {
  uintptr_t page_bytes = getauxval(AT_PAGESZ), start = round_down((uintptr_t)first, page_bytes);
  int protection = protection_of(elf, first, page_bytes);
  return (protection & PROT_WRITE) ||
         !mprotect((void *)start, (uintptr_t)last + 1 - start, allows ? protection | PROT_WRITE : protection);
}

static void write_word(const struct elf *elf, uintptr_t *word, uintptr_t value) {
  if (LOAD(word) == value || !allow_writes(elf, word, word, true)) return;
  STORE(word, value);
  allow_writes(elf, word, word, false);
}

void elf_redirect(const struct elf *elf, const struct elf_redirection *all, unsigned count) {
  uintptr_t first = UINTPTR_MAX, last = 0;
  for (unsigned i = 0; i < count; i++) {
    first = min64(first, (uintptr_t)&all[i].symbol->st_value);
    last = max64(last, (uintptr_t)&all[i].symbol->st_value);
  }
  if (!count || !allow_writes(elf, (void *)first, (void *)last, true)) return;
  for (unsigned i = 0; i < count; i++) STORE(&all[i].symbol->st_value, (uintptr_t)all[i].function - elf->base);
  allow_writes(elf, (void *)first, (void *)last, false);
}

static void rebind_some(const struct elf *elf, const Elf64_Rela *first, size_t skipped, size_t bytes,
                        void *(*replace)(void *, void *), void *argument) {
  for (size_t i = skipped; first && i < bytes / sizeof *first; i++) {
    uint32_t type = ELF64_R_TYPE(first[i].r_info);
    uintptr_t *word = (uintptr_t *)(elf->base + first[i].r_offset);
    if ((type != BINDS_CALL && type != BINDS_ADDRESS && type != BINDS_DATA) || (uintptr_t)word % sizeof *word) continue;
    void *bound = (void *)LOAD(word), *better = replace(bound, argument);
    if (better != bound) write_word(elf, word, (uintptr_t)better);
  }
}

void elf_rebind(const struct elf *elf, void *(*replace)(void *, void *), void *argument) {
  // The relocations that name no symbol come first, and are most of them.
  rebind_some(elf, table_of(elf, DT_RELA), value_of(elf, DT_RELACOUNT), value_of(elf, DT_RELASZ), replace, argument);
  rebind_some(elf, table_of(elf, DT_JMPREL), 0, value_of(elf, DT_PLTRELSZ), replace, argument);
}

static void redirect_some(const struct elf *elf, const Elf64_Rela *first, size_t bytes,
                          void *(*choose)(const char *, void *), void *argument) {
  const Elf64_Sym *symbols = table_of(elf, DT_SYMTAB);
  const char *names = table_of(elf, DT_STRTAB);
  for (size_t i = 0; first && i < bytes / sizeof *first; i++) {
    uint32_t type = ELF64_R_TYPE(first[i].r_info);
    if (type != BINDS_CALL && type != BINDS_ADDRESS) continue;
    void *function = choose(names + symbols[ELF64_R_SYM(first[i].r_info)].st_name, argument);
    if (function) write_word(elf, (uintptr_t *)(elf->base + first[i].r_offset), (uintptr_t)function);
  }
}

void elf_redirect_imports(const struct elf *elf, void *(*choose)(const char *, void *), void *argument) {
  redirect_some(elf, table_of(elf, DT_RELA), value_of(elf, DT_RELASZ), choose, argument);
  redirect_some(elf, table_of(elf, DT_JMPREL), value_of(elf, DT_PLTRELSZ), choose, argument);
}
