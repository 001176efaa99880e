// Finding cards, and what NVML says of each.
#include "library.h"

#include <stdio.h>
#include <string.h>

static bool is_listed(unsigned card) { return machine->cards[card].knobs.presence != VANISHED; }

static nvmlReturn_t count_before(unsigned end, unsigned *count) {
  if (!count) return NVML_ERROR_INVALID_ARGUMENT;
  *count = 0;
  for (unsigned card = 0; card < end; card++) *count += is_listed(card);
  return NVML_SUCCESS;
}

TWICE(nvmlDeviceGetCount, _v2, ENTER(); return count_before(card_count(), count), unsigned *count)

static nvmlReturn_t by_index(unsigned index, nvmlDevice_t *device) {
  for (unsigned card = 0; card < card_count(); card++)
    if (is_listed(card) && index-- == 0) return attach(card, device);
  return NVML_ERROR_INVALID_ARGUMENT;
}

TWICE(nvmlDeviceGetHandleByIndex, _v2, ENTER(); return by_index(index, device), unsigned index, nvmlDevice_t *device)

NVML(nvmlDeviceGetHandleByUUID, const char *uuid, nvmlDevice_t *device) {
  ENTER();
  if (!uuid) return NVML_ERROR_INVALID_ARGUMENT;
  for (unsigned card = 0; card < card_count(); card++) {
    char text[UUID_TEXT];
    uuid_text(machine->cards[card].uuid, text);
    if (is_listed(card) && !strcasecmp(uuid, text)) return attach(card, device);
  }
  return NVML_ERROR_NOT_FOUND;
}

NVML(nvmlDeviceGetHandleByPciBusId_v2, const char *id, nvmlDevice_t *device) {
  ENTER();
  unsigned bus;
  if (!id || sscanf(id, "%*x:%x:", &bus) != 1) return NVML_ERROR_INVALID_ARGUMENT;
  unsigned card = bus - PCI_BUS(0);
  return card < card_count() && is_listed(card) ? attach(card, device) : NVML_ERROR_NOT_FOUND;
}

NVML(nvmlDeviceGetIndex, nvmlDevice_t device, unsigned *index) {
  ENTER_DEVICE(index);
  return count_before(card, index);
}

NVML(nvmlDeviceGetMinorNumber, nvmlDevice_t device, unsigned *minor) {
  ENTER_DEVICE(minor);
  return ANSWER(minor, card);
}

NVML(nvmlDeviceGetUUID, nvmlDevice_t device, char *uuid, unsigned length) {
  ENTER_DEVICE(uuid);
  char text[UUID_TEXT];
  uuid_text(machine->cards[card].uuid, text);
  return copy_text(uuid, length, text);
}

NVML(nvmlDeviceGetName, nvmlDevice_t device, char *name, unsigned length) {
  ENTER_DEVICE(name);
  return copy_text(name, length, CARD_NAME);
}

NVML(nvmlDeviceGetPciInfo_v3, nvmlDevice_t device, nvmlPciInfo_t *pci) {
  ENTER_DEVICE(pci);
  *pci = (nvmlPciInfo_t){.bus = PCI_BUS(card), .pciDeviceId = 0x10de};
  snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", (uint8_t)pci->bus);
  snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", (uint8_t)pci->bus);
  return NVML_SUCCESS;
}

NVML(nvmlDeviceGetPersistenceMode, nvmlDevice_t device, nvmlEnableState_t *mode) {
  ENTER_DEVICE(mode);
  return ANSWER(mode, NVML_FEATURE_ENABLED);
}

NVML(nvmlDeviceGetTotalEnergyConsumption, nvmlDevice_t device, unsigned long long *millijoules) {
  enum { WATTS = 50 };
  ENTER_DEVICE(millijoules);
  uint64_t reset_ns = machine->cards[card].reset_ns;
  return ANSWER(millijoules, (now_ns() - reset_ns) / MS * WATTS);
}

static nvmlReturn_t memory_of(unsigned card, nvmlMemory_t *memory) {
  sleep_ns(machine->knobs.nvml_latency_us * 1000);
  if (!machine->knobs.nvml_memory) return NVML_ERROR_NOT_SUPPORTED;
  uint64_t bytes = machine->cards[card].bytes, shown_bytes = machine->cards[card].knobs.nvml_total_bytes;
  memory->total = shown_bytes ? shown_bytes : bytes;
  memory->used = min64(bytes - memory_free(card), memory->total);
  memory->free = memory->total - memory->used;
  return NVML_SUCCESS;
}

NVML(nvmlDeviceGetMemoryInfo, nvmlDevice_t device, nvmlMemory_t *memory) {
  ENTER_DEVICE(memory);
  return memory_of(card, memory);
}

NVML(nvmlDeviceGetMemoryInfo_v2, nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  ENTER_DEVICE(memory);
  if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
  nvmlMemory_t plain;
  TRY(memory_of(card, &plain));
  uint64_t reserved = min64(machine->cards[card].knobs.reserved_bytes, plain.used);
  *memory = (nvmlMemory_v2_t){memory->version, plain.total, reserved, plain.free, plain.used - reserved};
  return NVML_SUCCESS;
}

NVML(nvmlDeviceGetTotalEccErrors, nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
     unsigned long long *count) {
  ENTER_DEVICE(count);
  const struct card *state = &machine->cards[card];
  if (type > 1 || counter > NVML_AGGREGATE_ECC) return NVML_ERROR_INVALID_ARGUMENT;
  if (!state->knobs.ecc) return NVML_ERROR_NOT_SUPPORTED;
  return ANSWER(count, counter == NVML_AGGREGATE_ECC ? state->ecc_aggregate[type] : state->ecc_volatile[type]);
}

NVML(nvmlDeviceGetFieldValues, nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
  ENTER_DEVICE(values);
  uint64_t action = machine->cards[card].knobs.recovery_action;
  for (nvmlFieldValue_t *field = values; field < values + count; field++) {
    bool known = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && action != RECOVERY_UNSUPPORTED;
    field->nvmlReturn = known ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
    field->timestamp = wall_clock_us();
    field->latencyUsec = 0;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (known) field->value.uiVal = action;
  }
  return NVML_SUCCESS;
}
