// The books are what the shim shows through NVML. The truth is the simulator's or, on a GPU, NVML's figure for this
// process, asked past the shim.
#include "judge.h"
#include "simulator/nvml/api.h"

#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

__typeof__(vgpuSimFailCall) *fail_call;
__typeof__(vgpuSimHiddenMemory) *hidden_memory;
static __typeof__(vgpuSimCardBytes) *card_bytes;

static nvmlReturn_t (*get_memory)(nvmlDevice_t, nvmlMemory_t *);
static nvmlReturn_t (*get_processes)(nvmlDevice_t, unsigned *, nvmlProcessInfo_v1_t *);
static nvmlDevice_t handles[MOST_DEVICES];
static unsigned cards[MOST_DEVICES];

static void *nvml_call(const char *name) {
  void *call = find_call("libnvidia-ml.so.1", name);
  if (!call) die("found no libnvidia-ml.so.1 with %s", name);
  return call;
}

void judge_start(int device_count) {
  fail_call = find_call("libcuda.so.1", "vgpuSimFailCall");
  hidden_memory = find_call("libcuda.so.1", "vgpuSimHiddenMemory");
  card_bytes = find_call("libcuda.so.1", "vgpuSimCardBytes");
  get_memory = nvml_call("nvmlDeviceGetMemoryInfo");
  void *(*glibc_dlsym)(void *, const char *) = dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym");
  get_processes = glibc_dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlDeviceGetComputeRunningProcesses");
  nvmlReturn_t (*init)(void) = nvml_call("nvmlInit_v2");
  nvmlReturn_t (*find)(const char *, nvmlDevice_t *) = nvml_call("nvmlDeviceGetHandleByUUID");
  nvmlReturn_t (*get_index)(nvmlDevice_t, unsigned *) = nvml_call("nvmlDeviceGetIndex");
  if (init()) die("NVML does not start");

  for (CUdevice device = 0; device < device_count; device++) {
    CUuuid uuid;
    MUST(cuDeviceGetUuid(&uuid, device));
    char text[48] = "GPU", *end = text + 3;
    for (int i = 0; i < 16; i++)
      end += sprintf(end, "%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid.bytes[i] & 0xff);
    if (find(text, &handles[device]) || get_index(handles[device], &cards[device])) die("NVML does not know %s", text);
  }
}

static uint64_t listed_bytes(CUdevice device) {
  nvmlProcessInfo_v1_t processes[256];
  unsigned count = sizeof processes / sizeof *processes;
  if (get_processes(handles[device], &count, processes)) die("NVML does not list the card's processes");
  for (unsigned i = 0; i < count; i++)
    if (processes[i].pid == (unsigned)getpid() && processes[i].usedGpuMemory) return processes[i].usedGpuMemory;
  printf("{\"skipped\":\"NVML has no figure for this process\"}\n");
  fflush(stdout);
  _exit(0);
}

// The books come first: the shim may trim a pool at any moment, but nothing grows by itself.
struct figures judge_read(CUdevice device) {
  nvmlMemory_t view;
  if (get_memory(handles[device], &view)) die("NVML has no memory figures");
  uint64_t truth_bytes = card_bytes ? card_bytes(cards[device]) : listed_bytes(device);
  return (struct figures){cards[device], view.total, view.total - view.free, truth_bytes, card_bytes ? 0 : 8 * MIB};
}
