// Finds our record of an instance or a device from any handle that belongs to it, with no lock.
#pragma once

#include "base/base.h"

// The head of a record. Records are reused but never freed, so a reader can't be left on freed memory.
struct registration {
  void *key; // the loader's dispatch table; NULL while the record is spare
  struct registration *next;
};

struct registry {
  struct registration *first;
};

// The loader begins every dispatchable object with its dispatch table, which an instance shares with its physical
// devices.
static inline void *registry_key(const void *handle) { return *(void *const *)handle; }

static inline void *registry_find(struct registry *registry, const void *handle) {
  void *key = registry_key(handle);
  struct registration *record = LOAD(&registry->first);
  while (record && LOAD(&record->key) != key) record = record->next;
  return record;
}

// A record that is zero after its head, and found by no handle. NULL if the host is out of memory.
void *registry_take(struct registry *registry, size_t record_bytes);

static inline void registry_publish(struct registration *record, const void *handle) {
  STORE(&record->key, registry_key(handle));
}

// Call it before the object is destroyed: another thread's new object may be given the same key at once.
static inline void registry_withdraw(struct registration *record) { STORE(&record->key, (void *)record); }

static inline void registry_give_back(struct registration *record) { STORE(&record->key, NULL); }
