// Finds our record of an instance or a device from its handle, with no lock.
#pragma once

#include "base/base.h"

// The head of a record. Records are reused but never freed, so a reader can't be left on freed memory.
struct registration {
  const void *key; // the handle; NULL while the record is spare
  struct registration *next;
};

struct registry {
  struct registration *first;
};

static inline void *registry_find(struct registry *registry, const void *handle) {
  struct registration *record = LOAD(&registry->first);
  while (record && LOAD(&record->key) != handle) record = record->next;
  return record;
}

// A record that is zero after its head, and found by no handle. NULL if the host is out of memory.
void *registry_take(struct registry *registry, size_t record_bytes);

static inline void registry_publish(struct registration *record, const void *handle) { STORE(&record->key, handle); }

// Call it before the object is destroyed: another thread's new object may be given the same key at once.
static inline void registry_withdraw(struct registration *record) { STORE(&record->key, record); }

static inline void registry_give_back(struct registration *record) { STORE(&record->key, NULL); }
