// The charged bytes are what the shim shows through NVML. The truth is the simulator's or, on a GPU, NVML's figure for
// this process, asked past the shim.
#include "workloads/walk/judge.h"

#include <dlfcn.h>
#include <unistd.h>

__typeof__(vgpuSimFailCall) *fail_call;
__typeof__(vgpuSimHiddenMemory) *hidden_memory;
static __typeof__(vgpuSimCardBytes) *card_bytes;

static nvmlReturn_t (*get_processes)(nvmlDevice_t, unsigned *, nvmlProcessInfo_v1_t *);
static nvmlDevice_t handles[MOST_DEVICES];
static unsigned cards[MOST_DEVICES];

void judge_start(int device_count) {
  fail_call = dlsym(cuda_library, "vgpuSimFailCall");
  hidden_memory = dlsym(cuda_library, "vgpuSimHiddenMemory");
  card_bytes = dlsym(cuda_library, "vgpuSimCardBytes");
  nvml_open(AS_LINKED);
  void *(*glibc_dlsym)(void *, const char *) = dlsym(dlopen("libdl.so.2", RTLD_NOW), "dlsym");
  get_processes = glibc_dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlDeviceGetComputeRunningProcesses");

  for (CUdevice device = 0; device < device_count; device++) {
    CUuuid uuid;
    RETRY(cuDeviceGetUuid(&uuid, device));
    handles[device] = nvml_device(&uuid);
    MUST(cu.nvmlDeviceGetIndex(handles[device], &cards[device]));
  }
}

static uint64_t listed_bytes(CUdevice device) {
  nvmlProcessInfo_v1_t processes[256];
  unsigned count = COUNT(processes);
  if (get_processes(handles[device], &count, processes)) quit(1, "NVML does not list the card's processes");
  for (unsigned i = 0; i < count; i++)
    if (processes[i].pid == (unsigned)getpid() && processes[i].usedGpuMemory) return processes[i].usedGpuMemory;
  printf("{\"skipped\":\"NVML has no figure for this process\"}\n");
  fflush(stdout);
  _exit(0);
}

// The shim's figure is read first: it may trim a pool at any moment, but nothing grows by itself.
struct figures judge_read(CUdevice device) {
  nvmlMemory_t view;
  if (cu.nvmlDeviceGetMemoryInfo(handles[device], &view)) quit(1, "NVML has no memory figures");
  uint64_t truth_bytes = card_bytes ? card_bytes(cards[device]) : listed_bytes(device);
  return (struct figures){cards[device], view.total, view.total - view.free, truth_bytes, card_bytes ? 0 : 8 * MiB};
}
