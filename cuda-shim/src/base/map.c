#include "base/map.h"
#include "base/sanitizers.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

// Large tables bypass glibc's malloc, which would keep each outgrown one in the heap.
static bool is_in_heap(uint32_t capacity) { return capacity < 1024 || malloc_is_replaced(); }

static struct map_entry *new_entries(uint32_t capacity) {
  if (is_in_heap(capacity)) return calloc(capacity, sizeof(struct map_entry));
  void *entries = mmap(NULL, capacity * sizeof(struct map_entry), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  return entries == MAP_FAILED ? NULL : entries;
}

void map_clear(struct map *map) {
  if (is_in_heap(map->capacity))
    free(map->entries);
  else
    munmap(map->entries, map->capacity * sizeof *map->entries);
  *map = (struct map){0};
}

COLD bool map_grow(struct map *map) {
  int saved = errno;
  struct map grown = {.capacity = map->capacity ? map->capacity + map->capacity / 3 : 64};
  grown.most = grown.capacity / 8 * (grown.capacity < 4096 ? 2 : 5); // a small one can afford short probes
  grown.entries = grown.capacity > map->capacity ? new_entries(grown.capacity) : NULL;
  errno = saved;
  if (!grown.entries) return false;
  for (uint32_t i = 0; i < map->capacity; i++)
    if (map->entries[i].key) map_entry(&grown, map->entries[i].key)->value = map->entries[i].value;
  map_clear(map);
  *map = grown;
  return true;
}
