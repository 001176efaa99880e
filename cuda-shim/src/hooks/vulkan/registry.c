#include "hooks/vulkan/registry.h"

#include <stdlib.h>
#include <string.h>

// A record that is taken but not published has its own address as its key, which is no handle.
void *registry_take(struct registry *registry, size_t record_bytes) {
  struct registration *record;
  for (record = LOAD(&registry->first); record; record = record->next) {
    const void *spare = NULL;
    if (!CAS(&record->key, &spare, record)) continue;
    memset(record + 1, 0, record_bytes - sizeof *record);
    return record;
  }
  record = calloc(1, record_bytes);
  if (!record) return NULL;
  record->key = record;
  while (!CAS(&registry->first, &record->next, record)) continue;
  return record;
}
