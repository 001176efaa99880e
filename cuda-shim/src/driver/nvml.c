#include "driver/nvml.h"

#include <stdlib.h>
#include <string.h>

static nvmlReturn_t find(const struct uuid *uuid, nvmlDevice_t *device) {
  char name[UUID_TEXT];
  uuid_format(uuid, name);
  nvmlReturn_t result = driver.nvmlDeviceGetHandleByUUID(name, device);
  if (result == NVML_SUCCESS || result == NVML_ERROR_UNINITIALIZED) return result;
  memcpy(name, "MIG", 3);
  return driver.nvmlDeviceGetHandleByUUID(name, device);
}

nvmlDevice_t nvml_find(const struct uuid *uuid, bool *held, bool hold) {
  static bool absent;
  static __thread bool inside; // NVML's initialisation may come back through a CUDA hook
  if (inside || LOAD(&absent)) return NULL;
  if (!driver_ready(LIBRARY_NVML)) return STORE(&absent, true), NULL;
  inside = true;
  nvmlDevice_t device;
  nvmlReturn_t result = hold && !LOAD(held) ? NVML_ERROR_UNINITIALIZED : find(uuid, &device);
  if (result == NVML_ERROR_UNINITIALIZED && driver.nvmlInit_v2() == NVML_SUCCESS) {
    STORE(held, true);
    result = find(uuid, &device);
  }
  inside = false;
  return result == NVML_SUCCESS ? device : NULL;
}

unsigned nvml_card_count(bool *held) {
  if (!LOAD(held) && driver_ready(LIBRARY_NVML) && driver.nvmlInit_v2() == NVML_SUCCESS) STORE(held, true);
  unsigned count;
  return LOAD(held) && driver.nvmlDeviceGetCount_v2(&count) == NVML_SUCCESS ? count : 0;
}

nvmlDevice_t nvml_card_at(unsigned index, struct uuid *uuid) {
  nvmlDevice_t device;
  char name[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  bool found = driver.nvmlDeviceGetHandleByIndex_v2(index, &device) == NVML_SUCCESS &&
               driver.nvmlDeviceGetUUID(device, name, sizeof name) == NVML_SUCCESS && uuid_parse(name, uuid);
  return found ? device : NULL;
}

uint64_t nvml_used_bytes(nvmlDevice_t device, uint64_t card_bytes) {
  nvmlMemory_t memory;
  bool answered = device && driver.nvmlDeviceGetMemoryInfo(device, &memory) == NVML_SUCCESS;
  return answered && memory.total >= card_bytes / 2 ? memory.used : NO_FIGURE;
}

static nvmlReturn_t ask(const struct list_query *query, unsigned *count, void *entries) {
  if (!query->detail) return query->list(query->device, count, entries);
  nvmlProcessDetailList_t list = {query->detail->version, query->detail->mode, *count, entries};
  nvmlReturn_t result = driver.nvmlDeviceGetRunningProcessDetailList(query->device, &list);
  *count = list.numProcArrayEntries;
  return result;
}

nvmlReturn_t nvml_read_list(const struct list_query *query, unsigned *count, void **entries) {
  static unsigned longest; // so that one query is usually enough
  nvmlReturn_t result = NVML_ERROR_INSUFFICIENT_SIZE;
  *entries = NULL;
  *count = LOAD(&longest);
  for (int tries = 0; result == NVML_ERROR_INSUFFICIENT_SIZE && tries < 4; tries++) {
    free(*entries);
    *count += *count / 2 + 64;
    if (!(*entries = malloc(*count * sizeof(nvmlProcessDetail_v1_t)))) return NVML_ERROR_MEMORY; // the largest form
    result = ask(query, count, *entries);
  }
  if (result == NVML_SUCCESS && *count > LOAD(&longest)) STORE(&longest, *count);
  return result;
}

static bool add_list(struct process_list **list, struct list_query query, uint32_t which) {
  void *entries;
  unsigned count;
  struct process_list *grown = NULL;
  if (nvml_read_list(&query, &count, &entries) == NVML_SUCCESS)
    grown = realloc(*list, sizeof *grown + ((*list)->count + count) * sizeof(struct listed_process));
  if (grown) *list = grown;
  const nvmlProcessInfo_v1_t *processes = entries;
  for (unsigned i = 0; grown && i < count; i++) {
    uint64_t bytes = processes[i].usedGpuMemory;
    if (processes[i].pid)
      grown->processes[grown->count++] =
          (struct listed_process){processes[i].pid, which, bytes == NO_FIGURE ? 0 : bytes};
  }
  free(entries);
  return grown;
}

static int by_pid(const void *a, const void *b) {
  uint32_t first = ((const struct listed_process *)a)->pid, second = ((const struct listed_process *)b)->pid;
  return (first > second) - (first < second);
}

// A process in both lists has its whole figure in each.
static void merge_twins(struct process_list *list) {
  qsort(list->processes, list->count, sizeof *list->processes, by_pid);
  unsigned kept = 0;
  for (unsigned i = 0; i < list->count; i++) {
    struct listed_process next = list->processes[i];
    if (kept && list->processes[kept - 1].pid == next.pid) {
      next.lists |= list->processes[--kept].lists;
      next.bytes = max64(next.bytes, list->processes[kept].bytes);
    }
    list->processes[kept++] = next;
  }
  list->count = kept;
}

struct process_list *process_list_read(nvmlDevice_t device) {
  struct process_list *list = device ? calloc(1, sizeof *list) : NULL;
  if (!list) return NULL;
  struct list_query compute = {.device = device, .list = (list_function *)driver.nvmlDeviceGetComputeRunningProcesses},
                    graphics = {.device = device,
                                .list = (list_function *)driver.nvmlDeviceGetGraphicsRunningProcesses};
  if (!add_list(&list, compute, LIST_COMPUTE)) return free(list), NULL;
  add_list(&list, graphics, LIST_GRAPHICS);
  merge_twins(list);
  return list;
}

struct process_list *process_list_copy(const struct process_list *list) {
  size_t bytes = sizeof *list + list->count * sizeof *list->processes;
  void *copy = malloc(bytes);
  return copy ? memcpy(copy, list, bytes) : NULL;
}

uint64_t process_list_total(const struct process_list *list) {
  uint64_t bytes = 0;
  for (unsigned i = 0; list && i < list->count; i++) bytes = plus(bytes, list->processes[i].bytes);
  return bytes;
}

const struct listed_process *process_list_find(const struct process_list *list, uint32_t pid) {
  if (!list) return NULL;
  return bsearch(&(struct listed_process){.pid = pid}, list->processes, list->count, sizeof *list->processes, by_pid);
}
