#include "interpose/shims.h"
#include "settings/loaded.h"

static int answer; // 1 for yes, -1 for no

static int judge_first(struct dl_phdr_info *library, size_t bytes, void *unused) {
  (void)bytes, (void)unused;
  struct elf elf = elf_of(library);
  return !is_shim(&elf) ? 0 : elf_contains(&elf, &answer) ? 1 : -1;
}

bool shim_acts(void) {
  if (UNLIKELY(!LOAD(&answer))) STORE(&answer, loaded()->disabled ? -1 : dl_iterate_phdr(judge_first, NULL));
  return LOAD(&answer) > 0;
}
