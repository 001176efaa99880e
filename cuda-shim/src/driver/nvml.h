// What the shim asks of NVML. Any of it may be unavailable, at any time.
#pragma once

#include "driver/driver.h"
#include "settings/uuid.h"

// NULL if NVML does not know the card. Initialisations are counted, and `held` says whether we have one of our own. One
// is taken if there is none at all, or to `hold` the handle: a process that only asks NVML must be able to shut it
// down.
nvmlDevice_t nvml_find(const struct uuid *uuid, bool *held, bool hold);

// The number of cards, and each by its index. These take an initialisation of our own, as `hold` does.
unsigned nvml_card_count(bool *held);
nvmlDevice_t nvml_card_at(unsigned index, struct uuid *uuid);

// The whole card's use. There is none where NVML sees only a small part of the card, as with unified memory.
uint64_t nvml_used_bytes(nvmlDevice_t device, uint64_t card_bytes);

// The same without what the driver keeps for itself. Zero if NVML can't tell that apart.
uint64_t nvml_allocated_bytes(nvmlDevice_t device);

// A call that lists processes. The entries of each form begin like those of the one before.
typedef nvmlReturn_t list_function(nvmlDevice_t device, unsigned *count, void *entries);
struct list_query {
  nvmlDevice_t device;
  list_function *list;
  const nvmlProcessDetailList_t *detail; // in place of `list`: the version and mode of a detailed one
};

// Reads the whole list. `*entries` is for the caller to free, whatever the result.
nvmlReturn_t nvml_read_list(const struct list_query *query, unsigned *count, void **entries);

enum { LIST_COMPUTE = 1, LIST_GRAPHICS = 2 };

struct listed_process {
  uint32_t pid, lists;
  uint64_t bytes; // zero if NVML gives no figure
};

// The processes that NVML lists on a card, by PID.
struct process_list {
  unsigned count;
  struct listed_process processes[];
};

// For the caller to free. NULL if there is no such device, no list, or no memory.
struct process_list *process_list_read(nvmlDevice_t device);
struct process_list *process_list_copy(const struct process_list *list);

// `list` may be NULL in these.
uint64_t process_list_total(const struct process_list *list);
const struct listed_process *process_list_find(const struct process_list *list, uint32_t pid);
