#include "hooks/nvml/device.h"
#include "settings/limits.h"

nvmlReturn_t card_behind(nvmlDevice_t device, uint64_t card_bytes, struct card **card) {
  char name[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  struct uuid uuid;
  *card = NULL;
  if (driver.nvmlDeviceGetUUID(device, name, sizeof name) != NVML_SUCCESS || !uuid_parse(name, &uuid))
    return NVML_SUCCESS;
  driver_keep(LIBRARY_NVML);
  return quota_card(&uuid, card_bytes, NO_INDEX, card) == JOIN_FAILED ? NVML_ERROR_NO_PERMISSION : NVML_SUCCESS;
}
