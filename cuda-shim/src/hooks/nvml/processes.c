// NVML's process lists. Under a limit they show the group's own processes, each with its charge, so that they add up to
// the view's use: viewers take a process's figure as a share of the total, and some abort if it is more.
#include "driver/nvml.h"
#include "hooks/nvml/device.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// One call of the application's. Every form of entry is the start of the largest.
struct list_call {
  struct list_query query;
  uint32_t apis; // whose processes belong in this list, where NVML does not know them
  size_t entry_bytes;
  unsigned *count;
  char *entries;
};

static const void *entry_of(const struct list_call *call, const char *entries, unsigned count, uint32_t pid) {
  for (const char *entry = entries; entry < entries + count * call->entry_bytes; entry += call->entry_bytes)
    if (((const nvmlProcessInfo_v1_t *)entry)->pid == pid) return entry;
  return NULL;
}

// The driver's PID, unless that is the host's and means nothing to a viewer in a container.
static uint32_t visible_pid(const struct holder *holder) {
  bool differs = holder->nvml_pid && holder->nvml_pid != holder->pid;
  return differs && getpgid(holder->nvml_pid) >= 0 ? holder->nvml_pid : holder->pid;
}

static nvmlReturn_t list_holders(const struct list_call *call, struct card *card, uint64_t total_bytes,
                                 const void *theirs, unsigned their_count) {
  unsigned room = *call->count, count = 0;
  struct holder holder;
  for (unsigned cursor = 0; quota_next_holder(card, &cursor, &holder);) {
    const void *listed = entry_of(call, theirs, their_count, holder.nvml_pid ? holder.nvml_pid : holder.pid);
    if (!listed && (holder.nvml_pid || !(holder.apis & call->apis))) continue;
    nvmlProcessDetail_v1_t entry = {.gpuInstanceId = UINT_MAX, .computeInstanceId = UINT_MAX};
    if (listed) memcpy(&entry, listed, call->entry_bytes);
    entry.pid = visible_pid(&holder);
    entry.usedGpuMemory = min64(holder.bytes, total_bytes);
    if (count < room) memcpy(call->entries + count * call->entry_bytes, &entry, call->entry_bytes);
    count++;
  }
  *call->count = count;
  return count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

// False if the call is the driver's alone to answer.
static bool answer(const struct list_call *call, nvmlReturn_t *result) {
  struct card *card = NULL;
  if (*call->count && !call->entries) return false;
  nvmlMemory_t memory;
  if (driver.nvmlDeviceGetMemoryInfo(call->query.device, &memory) != NVML_SUCCESS) memory.total = 0;
  if ((*result = card_behind(call->query.device, memory.total, &card)) != NVML_SUCCESS) return true;
  struct view view =
      card ? quota_view(card, API_NVML, memory.total ? memory.total : UINT64_MAX, NO_FIGURE) : (struct view){0};
  if (!view.limited) return false;

  int saved = errno;
  void *theirs;
  unsigned their_count;
  *result = nvml_read_list(&call->query, &their_count, &theirs);
  if (*result == NVML_SUCCESS) *result = list_holders(call, card, view.total_bytes, theirs, their_count);
  free(theirs);
  errno = saved;
  return true;
}

enum { COMPUTE = 1 << API_CUDA, GRAPHICS = 1 << API_VULKAN, MPS = 0 };

#define LIST_HOOK(name, entry, apis)                                                                                   \
  nvmlReturn_t name(nvmlDevice_t device, unsigned int *count, entry *entries) {                                        \
    driver_ready(LIBRARY_NVML);                                                                                        \
    nvmlReturn_t result;                                                                                               \
    struct list_call call = {                                                                                          \
        {device, (list_function *)driver.name, NULL}, apis, sizeof *entries, count, (char *)entries};                  \
    return count && answer(&call, &result) ? result : driver.name(device, count, entries);                             \
  }

#define LIST_HOOKS(name, apis)                                                                                         \
  LIST_HOOK(name, nvmlProcessInfo_v1_t, apis)                                                                          \
  LIST_HOOK(name##_v2, nvmlProcessInfo_v2_t, apis)                                                                     \
  LIST_HOOK(name##_v3, nvmlProcessInfo_v2_t, apis)

LIST_HOOKS(nvmlDeviceGetComputeRunningProcesses, COMPUTE)
LIST_HOOKS(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS)
LIST_HOOKS(nvmlDeviceGetMPSComputeRunningProcesses, MPS)

nvmlReturn_t nvmlDeviceGetRunningProcessDetailList(nvmlDevice_t device, nvmlProcessDetailList_t *list) {
  static const uint32_t apis_by_mode[] = {COMPUTE, GRAPHICS, MPS};
  const unsigned known_version = sizeof *list | 1 << 24; // a later one may lay out its entries otherwise
  driver_ready(LIBRARY_NVML);
  if (!list || list->version != known_version) return driver.nvmlDeviceGetRunningProcessDetailList(device, list);
  nvmlReturn_t result;
  struct list_call call = {{device, NULL, list},
                           list->mode < COUNT(apis_by_mode) ? apis_by_mode[list->mode] : COMPUTE | GRAPHICS,
                           sizeof *list->procArray,
                           &list->numProcArrayEntries,
                           (char *)list->procArray};
  return answer(&call, &result) ? result : driver.nvmlDeviceGetRunningProcessDetailList(device, list);
}
