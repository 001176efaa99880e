// NVML's memory queries, by which nvidia-smi shows the quota.
#include "hooks/nvml/device.h"

static nvmlReturn_t show_view(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  struct card *card;
  nvmlReturn_t result = card_behind(device, memory->total, &card);
  if (!card) return result;
  struct view view = quota_view(card, API_NVML, memory->total, memory->free);
  if (!view.limited) return NVML_SUCCESS;
  // What the driver reserves for itself lies outside a quota that is smaller than the card.
  uint64_t usable = min64(view.total_bytes, minus(memory->total, memory->reserved));
  memory->total = view.total_bytes;
  memory->free = min64(view.free_bytes, usable);
  memory->used = minus(usable, view.free_bytes + view.unusable_bytes);
  memory->reserved = memory->total - memory->free - memory->used;
  return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
  driver_ready(LIBRARY_NVML);
  nvmlReturn_t result = driver.nvmlDeviceGetMemoryInfo(device, memory);
  if (result != NVML_SUCCESS || !memory) return result;
  nvmlMemory_v2_t shown = {.total = memory->total, .free = memory->free, .used = memory->used};
  result = show_view(device, &shown);
  *memory = (nvmlMemory_t){shown.total, shown.free, shown.used + shown.reserved};
  return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
  driver_ready(LIBRARY_NVML);
  nvmlReturn_t result = driver.nvmlDeviceGetMemoryInfo_v2(device, memory);
  return result == NVML_SUCCESS && memory ? show_view(device, memory) : result;
}
