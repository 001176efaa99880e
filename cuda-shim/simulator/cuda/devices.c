// What the driver says of a card, and of its own errors.
#include "driver.h"

#include <stdio.h>
#include <string.h>

#define OF_DEVICE(output)                                                                                              \
  unsigned card;                                                                                                       \
  REQUIRE(output);                                                                                                     \
  TRY(card_of(device, &card))

CUDA(2000, cuDeviceGet, CUdevice *result, int device) {
  ENTER();
  OF_DEVICE(result);
  return ANSWER(result, device);
}

CUDA(2000, cuDeviceGetName, char *name, int length, CUdevice device) {
  ENTER();
  OF_DEVICE(name && length > 0);
  snprintf(name, length, CARD_NAME);
  return CUDA_SUCCESS;
}

CUDA(4010, cuDeviceGetPCIBusId, char *id, int length, CUdevice device) {
  ENTER();
  OF_DEVICE(id && length > 0);
  snprintf(id, length, "0000:%02X:00.0", PCI_BUS(card));
  return CUDA_SUCCESS;
}

static CUresult get_uuid(CUuuid *uuid, CUdevice device) {
  OF_DEVICE(uuid);
  memcpy(uuid->bytes, machine->cards[card].uuid, sizeof uuid->bytes);
  return CUDA_SUCCESS;
}

FORWARD(9020, cuDeviceGetUuid, get_uuid(uuid, device), CUuuid *uuid, CUdevice device)
FORWARD(11040, cuDeviceGetUuid_v2, get_uuid(uuid, device), CUuuid *uuid, CUdevice device)

static uint64_t total_bytes(unsigned card) {
  uint64_t bytes = machine->cards[card].bytes;
  return bytes - min64(bytes, PEEK(machine->cards[card].knobs.reserved_bytes));
}

CUDA(3020, cuDeviceTotalMem_v2, size_t *bytes, CUdevice device) {
  ENTER();
  OF_DEVICE(bytes);
  return ANSWER(bytes, total_bytes(card));
}

CUDA(3020, cuMemGetInfo_v2, size_t *free, size_t *total) {
  ENTER();
  IN_CONTEXT();
  if (free) *free = memory_free(context->card);
  if (total) *total = total_bytes(context->card);
  return CUDA_SUCCESS;
}

static int attribute_of(unsigned card, CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: return 1024;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
  case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 2000000;
  case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: return layout.grain_bytes;
  case CU_DEVICE_ATTRIBUTE_MPS_ENABLED: return machine->knobs.nvml_pids == PIDS_MPS;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 128;
  case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID: return PCI_BUS(card);
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 1536;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return 9;
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
  case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED: return 1;
  case CU_DEVICE_ATTRIBUTE_SPARSE_CUDA_ARRAY_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
  case CU_DEVICE_ATTRIBUTE_DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED: return driver_version() > 11000;
  default: return 0;
  }
}

CUDA(2000, cuDeviceGetAttribute, int *value, CUdevice_attribute attribute, CUdevice device) {
  ENTER();
  OF_DEVICE(value);
  return ANSWER(value, attribute_of(card, attribute));
}

#define RESULT(name, code, description)                                                                                \
  case name: return ANSWER(text, by_name ? #name : description);

static CUresult describe(CUresult code, bool by_name, const char **text) {
  REQUIRE(text);
  *text = NULL;
  switch (code) {
#include "results.def"
  default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUDA(6000, cuGetErrorName, CUresult code, const char **text) { return describe(code, true, text); }
CUDA(6000, cuGetErrorString, CUresult code, const char **text) { return describe(code, false, text); }
