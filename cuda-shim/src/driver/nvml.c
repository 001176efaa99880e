#include "driver/nvml.h"
#include "driver/copies.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

static nvmlReturn_t ask_handle(const struct driver *nvml, const struct uuid *uuid, nvmlDevice_t *device) {
  char name[UUID_TEXT];
  uuid_format(uuid, name);
  nvmlReturn_t result = nvml->nvmlDeviceGetHandleByUUID(name, device);
  if (result == NVML_SUCCESS || result == NVML_ERROR_UNINITIALIZED) return result;
  memcpy(name, "MIG", 3);
  return nvml->nvmlDeviceGetHandleByUUID(name, device);
}

struct search {
  const struct uuid *uuid; // NULL if only the initialisation is wanted
  bool *held, hold;
  nvmlDevice_t found;
  bool has_worked;
};

// Whether this copy works.
static bool search_in(const struct driver *nvml, struct search *search) {
  nvmlDevice_t device = NULL;
  bool needs_start = search->hold && !LOAD(search->held);
  nvmlReturn_t result = needs_start    ? NVML_ERROR_UNINITIALIZED
                        : search->uuid ? ask_handle(nvml, search->uuid, &device)
                                       : NVML_SUCCESS;
  bool started = result == NVML_ERROR_UNINITIALIZED && nvml->nvmlInit_v2() == NVML_SUCCESS;
  if (started) STORE(search->held, true);
  if (started && search->uuid) result = ask_handle(nvml, search->uuid, &device);
  search->found = result == NVML_SUCCESS ? device : NULL;
  return search->has_worked = started || result == NVML_SUCCESS;
}

static void use_if_it_works(struct copy *copy, struct search *search) {
  void *handle = !LOAD(&driver_bound[LIBRARY_NVML]) && LOAD(&copy->is_loaded) ? copy_open(copy) : NULL;
  if (!handle) return;
  if (search_in(&copy->real, search)) copy_use(copy);
  dlclose(handle);
}

// Takes the oldest copy that works. One that we load ourselves is closed again if it does not.
static COLD void search_copies(struct search *search) {
  static bool absent;
  void *own = NULL;
  if (!driver_find(LIBRARY_NVML, false) && !LOAD(&absent)) {
    if (!(own = dlopen(driver_soname(LIBRARY_NVML), RTLD_LAZY))) STORE(&absent, true), dlerror();
    driver_find(LIBRARY_NVML, false);
  }
  struct copy *oldest = copy_oldest(LIBRARY_NVML);
  if (oldest) use_if_it_works(oldest, search);
  for (struct copy *copy = copies[LIBRARY_NVML]; copy < copies[LIBRARY_NVML] + COPIES; copy++)
    if (copy != oldest) use_if_it_works(copy, search);
  if (own) dlclose(own);
}

nvmlDevice_t nvml_find(const struct uuid *uuid, bool *held, bool hold) {
  static __thread bool inside; // NVML's initialisation may come back through a CUDA hook
  if (inside) return NULL;
  inside = true;
  struct search search = {.uuid = uuid, .held = held, .hold = hold};
  if (!LOAD(&driver_bound[LIBRARY_NVML])) search_copies(&search);
  if (!search.has_worked && LOAD(&driver_bound[LIBRARY_NVML])) search_in(&driver, &search);
  inside = false;
  return search.found;
}

unsigned nvml_card_count(bool *held) {
  nvml_find(NULL, held, true);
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

uint64_t nvml_allocated_bytes(nvmlDevice_t device) {
  nvmlMemory_v2_t memory = {.version = sizeof memory | 2 << 24};
  return device && driver.nvmlDeviceGetMemoryInfo_v2(device, &memory) == NVML_SUCCESS ? memory.used : 0;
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
