// A hash table from a non-zero 64-bit key to a 64-bit value, at 35 bytes an entry or less once it is large.
// A zeroed map is empty. Not thread-safe.
#pragma once

#include "base/base.h"

struct map_entry {
  uint64_t key, value;
};

struct map {
  struct map_entry *entries; // `capacity` of them; a zero key marks a free one
  uint32_t capacity, count;
  uint32_t most; // entries, before it grows
};

bool map_grow(struct map *map);
void map_clear(struct map *map);

static inline uint32_t map_home(const struct map *map, uint64_t key) {
  // Keys are addresses at even strides, which one multiplication would leave in clusters.
  key *= UINT64_C(0x9e3779b97f4a7c15);
  return (((key ^ key >> 32) * UINT64_C(0xd6e8feb86659fd93)) >> 32) * map->capacity >> 32;
}

static inline uint32_t map_next(const struct map *map, uint32_t at) { return at + 1 == map->capacity ? 0 : at + 1; }

// The key's entry, or the free one where it would go.
static INLINE struct map_entry *map_probe(const struct map *map, uint64_t key) {
  uint32_t at = map_home(map, key);
  while (map->entries[at].key && map->entries[at].key != key) at = map_next(map, at);
  return &map->entries[at];
}

// An entry's address holds until the map next changes.
static inline struct map_entry *map_find(const struct map *map, uint64_t key) {
  if (!map->count) return NULL;
  struct map_entry *entry = map_probe(map, key);
  return entry->key ? entry : NULL;
}

// Makes sure that `more` entries can be added. False if the host is out of memory.
static inline bool map_make_room(struct map *map, unsigned more) {
  return LIKELY(map->count + more <= map->most) || map_grow(map);
}

// The key's entry; a new one has the value zero. There must be room.
static inline struct map_entry *map_entry(struct map *map, uint64_t key) {
  struct map_entry *entry = map_probe(map, key);
  if (!entry->key) {
    *entry = (struct map_entry){key, 0};
    map->count++;
  }
  return entry;
}

static inline bool map_put(struct map *map, uint64_t key, uint64_t value) {
  if (!map_make_room(map, 1)) return false;
  map_entry(map, key)->value = value;
  return true;
}

// Later entries may move back to fill the gap, so a walk over the entries must look at this place again.
static inline void map_remove(struct map *map, struct map_entry *entry) {
  uint32_t gap = entry - map->entries;
  for (uint32_t at = map_next(map, gap); map->entries[at].key; at = map_next(map, at)) {
    uint32_t home = map_home(map, map->entries[at].key);
    if (at - home < at - gap) continue; // both wrap alike: the entry's home lies after the gap
    map->entries[gap] = map->entries[at];
    gap = at;
  }
  map->entries[gap].key = 0;
  map->count--;
}

// Removes the key and gives its value, or zero if it is absent.
static inline uint64_t map_take(struct map *map, uint64_t key) {
  struct map_entry *entry = map_find(map, key);
  if (!entry) return 0;
  uint64_t value = entry->value;
  map_remove(map, entry);
  return value;
}
