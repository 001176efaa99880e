// cuGetProcAddress: which export a caller of some CUDA version gets for a name.
#include "driver.h"

#include <pthread.h>
#include <string.h>

extern const struct symbol *const __start_symbols[] __attribute__((visibility("hidden")));
extern const struct symbol *const __stop_symbols[] __attribute__((visibility("hidden")));

enum { PLACES = 1024 };
static struct entry {
  const struct symbol *symbol;
  unsigned length; // of the name without its suffixes
  bool per_thread;
} table[PLACES];

static unsigned place_of(const char *name, size_t length) {
  unsigned hash = 0;
  for (size_t i = 0; i < length; i++) hash = hash * 33 + name[i];
  return hash % PLACES;
}

static void fill_table(void) {
  for (const struct symbol *const *symbol = __start_symbols; symbol != __stop_symbols; symbol++) {
    unsigned length = strcspn((*symbol)->name, "_"), place = place_of((*symbol)->name, length);
    while (table[place].symbol) place = (place + 1) % PLACES;
    table[place] = (struct entry){*symbol, length, strstr((*symbol)->name, "_ptsz")};
  }
}

static CUresult look_up(const char *name, void **address, int version, uint64_t flags,
                        CUdriverProcAddressQueryResult *status) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, fill_table);
  REQUIRE(name && address && version <= (machine ? (int)PEEK(machine->knobs.cuda_version) : driver_version()));
  REQUIRE(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  bool per_thread = flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, known = false;
  size_t length = strlen(name);
  const struct symbol *best[2] = {NULL, NULL};
  for (unsigned place = place_of(name, length); table[place].symbol; place = (place + 1) % PLACES) {
    const struct entry *entry = &table[place];
    if (entry->length != length || memcmp(entry->symbol->name, name, length)) continue;
    known = true;
    const struct symbol **newest = &best[entry->per_thread];
    if (entry->symbol->since <= version && (!*newest || entry->symbol->since > (*newest)->since))
      *newest = entry->symbol;
  }
  const struct symbol *found = per_thread && best[1] ? best[1] : best[0];
  *address = found ? found->address : NULL;
  if (status && found) *status = CU_GET_PROC_ADDRESS_SUCCESS;
  if (status && !found)
    *status = known ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return CUDA_SUCCESS;
}

CUDA(11030, cuGetProcAddress, const char *name, void **address, int version, cuuint64_t flags) {
  TRY(look_up(name, address, version, flags, NULL));
  return *address ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUDA(12000, cuGetProcAddress_v2, const char *name, void **address, int version, cuuint64_t flags,
     CUdriverProcAddressQueryResult *status) {
  return look_up(name, address, version, flags, status);
}

// The driver's private tables have no published layout, so none is simulated. A library that asks for one gets an
// error, where a missing export would have it call through NULL.
CUDA(3000, cuGetExportTable, const void **found, const CUuuid *id) {
  ENTER();
  REQUIRE(found && id);
  *found = NULL;
  return CUDA_ERROR_NOT_SUPPORTED;
}
