// Event sets. Each reads the machine's ring of events from where it stood when the set was made.
#include "library.h"

#include <limits.h>
#include <stdlib.h>

struct nvmlEventSet_st {
  uint32_t next;
  uint32_t first[CARDS]; // events from before a card was registered are not delivered
  uint64_t types[CARDS];
};

static uint64_t supported_types(unsigned card) {
  const struct card_knobs *knobs = &machine->cards[card].knobs;
  uint64_t ecc = knobs->ecc ? nvmlEventTypeSingleBitEccError | nvmlEventTypeDoubleBitEccError : 0;
  return knobs->events ? nvmlEventTypeXidCriticalError | ecc : 0;
}

NVML(nvmlDeviceGetSupportedEventTypes, nvmlDevice_t device, unsigned long long *types) {
  ENTER_DEVICE(types);
  return ANSWER(types, supported_types(card));
}

NVML(nvmlEventSetCreate, nvmlEventSet_t *set) {
  ENTER();
  if (!set) return NVML_ERROR_INVALID_ARGUMENT;
  if (!(*set = calloc(1, sizeof **set))) return NVML_ERROR_MEMORY;
  (*set)->next = machine->event_count;
  return NVML_SUCCESS;
}

NVML(nvmlEventSetFree, nvmlEventSet_t set) {
  TRY(library_ready());
  INJECT_FAULTS();
  free(set);
  return NVML_SUCCESS;
}

NVML(nvmlDeviceRegisterEvents, nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
  ENTER_DEVICE(set);
  if (!supported_types(card) || types & ~supported_types(card)) return NVML_ERROR_NOT_SUPPORTED;
  if (!set->types[card]) set->first[card] = machine->event_count;
  set->types[card] |= types;
  return NVML_SUCCESS;
}

static nvmlReturn_t deliver(nvmlEventData_t *data, unsigned card, uint64_t type, uint64_t value) {
  *data = (nvmlEventData_t){handle_of(card), type, value, UINT_MAX, UINT_MAX};
  return NVML_SUCCESS;
}

static nvmlReturn_t poll_set(nvmlEventSet_t set, nvmlEventData_t *data) {
  uint32_t count = machine->event_count;
  if (count - set->next > EVENTS) set->next = count - EVENTS;
  while (machine->events[set->next % EVENTS].number == set->next + 1) {
    const struct event *event = &machine->events[set->next++ % EVENTS];
    unsigned card = event->card;
    if (set->types[card] & event->type && set->next > set->first[card])
      return deliver(data, card, event->type, event->data);
  }
  for (unsigned card = 0; card < machine->card_count; card++) {
    const struct card_knobs *knobs = &machine->cards[card].knobs;
    uint64_t xid = knobs->flood_xid;
    if (set->types[card] && knobs->presence != PRESENT) return NVML_ERROR_GPU_IS_LOST;
    if (xid && set->types[card] & nvmlEventTypeXidCriticalError)
      return deliver(data, card, nvmlEventTypeXidCriticalError, xid);
  }
  return NVML_ERROR_TIMEOUT;
}

NVML(nvmlEventSetWait_v2, nvmlEventSet_t set, nvmlEventData_t *data, unsigned timeout_ms) {
  ENTER();
  if (!set || !data) return NVML_ERROR_INVALID_ARGUMENT;
  for (uint64_t deadline_ns = now_ns() + timeout_ms * MS;;) {
    uint32_t changes = machine->changes;
    TRY(library_health());
    if (machine->knobs.event_wait == WAIT_FAILS) return NVML_ERROR_UNKNOWN;
    if (machine->knobs.event_wait == WAIT_TIMES_OUT) return NVML_ERROR_TIMEOUT;
    nvmlReturn_t result = poll_set(set, data);
    uint64_t now = now_ns();
    if (result != NVML_ERROR_TIMEOUT || now >= deadline_ns) return result;
    machine_await_change(changes, deadline_ns - now);
  }
}
