// Who is on a card, and how busy they keep it.
#include "library.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { COMPUTE = 1, GRAPHICS = 2, MPS_CLIENTS = 4 };
enum { MPS_SERVER_PID = 3999999, NEIGHBOUR_PID = 4000000 };
#define SAMPLE_NS (1000 * MS / 6)

// Whether the process that /proc lists under this name is the slot's. NSpid ends with its PID in its own namespace.
static bool is_process_of(const char *name, const struct slot *slot) {
  char text[300];
  struct stat space;
  snprintf(text, sizeof text, "/proc/%s/ns/pid", name);
  // The driver needs no right to inspect a process, so where the caller has none, its start must tell.
  if (stat(text, &space) ? start_ticks(name) != slot->start_ticks : space.st_ino != slot->pid_namespace) return false;
  snprintf(text, sizeof text, "/proc/%s/status", name);
  FILE *status = fopen(text, "re");
  bool found = false;
  while (status && !found && fgets(text, sizeof text, status))
    found = !strncmp(text, "NSpid:\t", 7) && strtoul(strrchr(text, '\t'), NULL, 10) == slot->pid;
  if (status) fclose(status);
  return found;
}

// As a host sees its containers' processes. Zero unless the process is in a namespace inside the caller's.
static unsigned pid_from_outside(const struct slot *slot) {
  char self[16] = "";
  if (readlink("/proc/self", self, sizeof self - 1) < 0 || atoi(self) != getpid()) return 0;
  DIR *all = opendir("/proc");
  unsigned pid = 0;
  for (struct dirent *entry; all && !pid && (entry = readdir(all));)
    if (is_process_of(entry->d_name, slot)) pid = atoi(entry->d_name);
  if (all) closedir(all);
  return pid;
}

// Any other process of another PID namespace has no PID that means anything to the caller.
static unsigned shown_pid(const struct slot *slot, bool of_host, uint64_t own_namespace) {
  bool foreign = own_namespace && slot->pid_namespace && slot->pid_namespace != own_namespace;
  unsigned pid = of_host ? 0 : foreign ? pid_from_outside(slot) : slot->pid;
  return pid ? pid : slot->host_pid;
}

// The one PID that stands for all the machine's processes in a list, or zero if each has its own.
static unsigned common_pid(unsigned which) {
  uint64_t pids = machine->knobs.nvml_pids;
  if (pids == PIDS_SANDBOX) return machine->knobs.sandbox_pid;
  return pids == PIDS_MPS && which == COMPUTE ? MPS_SERVER_PID : 0;
}

// Each form of an entry is the start of the newest one.
struct listing {
  void *entries;
  size_t entry_bytes;
  unsigned count, room;
};

static void add(struct listing *listing, unsigned pid, uint64_t bytes) {
  unsigned index = listing->count++;
  if (index >= listing->room) return;
  if (machine->knobs.nvml_pids == PIDS_ZERO) bytes = 0;
  if (!machine->knobs.nvml_memory) bytes = NVML_VALUE_NOT_AVAILABLE;
  nvmlProcessDetail_v1_t entry = {pid, bytes, UINT_MAX, UINT_MAX, 0};
  memcpy((char *)listing->entries + index * listing->entry_bytes, &entry, listing->entry_bytes);
}

static nvmlReturn_t list(unsigned card, unsigned which, unsigned *count, void *entries, size_t entry_bytes) {
  if (*count && !entries) return NVML_ERROR_INVALID_ARGUMENT;
  struct listing listing = {entries, entry_bytes, .room = *count};
  uint64_t pids = machine->knobs.nvml_pids, neighbour_bytes = machine->cards[card].knobs.neighbour_bytes;
  uint64_t own_namespace = pid_namespace(), sum_bytes = 0;
  uint64_t latency_ns = (machine->knobs.nvml_latency_us + machine->knobs.nvml_list_us) * 1000;
  unsigned common = common_pid(which), merged = 0;
  sleep_ns(latency_ns / 2); // the figures are from the middle of the call, so they are stale when it returns
  if (pids != PIDS_NONE && which == COMPUTE && neighbour_bytes) add(&listing, NEIGHBOUR_PID, neighbour_bytes);
  for (unsigned index = 0; pids != PIDS_NONE && index < machine->slots_used; index++) {
    const struct slot *slot = live_slot(index);
    if (!slot) continue;
    const struct usage *usage = &slot->usage[card];
    uint64_t bytes = memory_listed(slot, card);
    bool computes = usage->contexts || bytes > usage->kinds[HIDDEN];
    if (!((usage->hidden_listings | (computes ? COMPUTE : 0)) & which)) continue;
    if (!common) add(&listing, shown_pid(slot, pids == PIDS_HOST, own_namespace), bytes);
    sum_bytes += bytes;
    merged++;
  }
  if (common && merged) add(&listing, common, sum_bytes);
  sleep_ns(latency_ns / 2);
  *count = listing.count;
  return listing.count > listing.room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

#define LIST(name, which, type)                                                                                        \
  NVML(name, nvmlDevice_t device, unsigned *count, type *processes) {                                                  \
    ENTER_DEVICE(count);                                                                                               \
    return list(card, which, count, processes, sizeof *processes);                                                     \
  }

LIST(nvmlDeviceGetComputeRunningProcesses, COMPUTE, nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetComputeRunningProcesses_v2, COMPUTE, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetComputeRunningProcesses_v3, COMPUTE, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses, GRAPHICS, nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, GRAPHICS, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, GRAPHICS, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses, MPS_CLIENTS, nvmlProcessInfo_v1_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, MPS_CLIENTS, nvmlProcessInfo_v2_t)
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, MPS_CLIENTS, nvmlProcessInfo_v2_t)

NVML(nvmlDeviceGetRunningProcessDetailList, nvmlDevice_t device, nvmlProcessDetailList_t *details) {
  static const unsigned modes[] = {COMPUTE, GRAPHICS, MPS_CLIENTS};
  ENTER_DEVICE(details);
  if (details->version != nvmlProcessDetailList_v1 || details->mode >= LENGTH(modes))
    return NVML_ERROR_INVALID_ARGUMENT;
  return list(card, modes[details->mode], &details->numProcArrayEntries, details->procArray,
              sizeof *details->procArray);
}

// The name is cropped to fit.
NVML(nvmlSystemGetProcessName, unsigned pid, char *name, unsigned length) {
  ENTER();
  if (!name || !length) return NVML_ERROR_INVALID_ARGUMENT;
  if (pid == MPS_SERVER_PID && machine->knobs.nvml_pids == PIDS_MPS) {
    snprintf(name, length, "nvidia-cuda-mps-server");
    return NVML_SUCCESS;
  }
  char path[32];
  snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
  FILE *file = fopen(path, "re");
  if (!file) return NVML_ERROR_NOT_FOUND;
  name[fread(name, 1, length - 1, file)] = 0;
  fclose(file);
  return NVML_SUCCESS;
}

static unsigned percent(uint64_t busy_ns, uint64_t window_ns) {
  return min64(100, (busy_ns * 100 + window_ns / 2) / window_ns);
}

static nvmlReturn_t begin_sample(unsigned card) {
  sleep_ns(machine->knobs.nvml_latency_us * 1000);
  return machine->cards[card].knobs.utilization ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

NVML(nvmlDeviceGetUtilizationRates, nvmlDevice_t device, nvmlUtilization_t *utilization) {
  ENTER_DEVICE(utilization);
  TRY(begin_sample(card));
  uint64_t by_slot_ns[SLOTS];
  *utilization = (nvmlUtilization_t){.gpu = percent(schedule_busy(card, SAMPLE_NS, by_slot_ns), SAMPLE_NS)};
  return NVML_SUCCESS;
}

// One sample for each process that ran since `since_us`, looking back at least one period and at most a second.
NVML(nvmlDeviceGetProcessUtilization, nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count,
     unsigned long long since_us) {
  ENTER_DEVICE(count);
  TRY(begin_sample(card));
  uint64_t by_slot_ns[SLOTS], now_us = wall_clock_us(), pids = machine->knobs.nvml_pids;
  uint64_t window_ns = max64(SAMPLE_NS, min64(now_us - min64(since_us, now_us), 1000000) * 1000);
  uint64_t own_namespace = pid_namespace();
  schedule_busy(card, window_ns, by_slot_ns);
  unsigned room = samples ? *count : 0, common = common_pid(COMPUTE);
  uint64_t busy_ns = 0;
  *count = 0;
  for (unsigned index = 0; pids != PIDS_NONE && index < machine->slots_used; index++) {
    const struct slot *slot = live_slot(index);
    if (!slot || !by_slot_ns[index] || !slot->usage[card].demand_ns) continue;
    *count = common ? 1 : *count + 1;
    busy_ns = (common ? busy_ns : 0) + by_slot_ns[index];
    if (*count > room) continue;
    unsigned pid = common ? common : shown_pid(slot, pids != PIDS_OWN, own_namespace);
    samples[*count - 1] =
        (nvmlProcessUtilizationSample_t){.pid = pid, .timeStamp = now_us, .smUtil = percent(busy_ns, window_ns)};
  }
  return !*count ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
