#include "workloads/common/driver.h"

#include <dlfcn.h>

struct driver_calls cu;
void *cuda_library;

static int missing(void) { quit(1, "the driver lacks a call that this workload makes: it needs CUDA 12 or later"); }

static void *open_library(const char *name, enum binding binding) {
  return dlopen(name, binding == AS_LINKED ? RTLD_NOW | RTLD_GLOBAL : RTLD_NOW);
}

// The library is asked first, since a shim exports its hooks whether or not the driver has those calls.
static void *find(void *library, const char *name, enum binding binding) {
  void *function = dlsym(library, name);
  if (!function) return missing;
  return binding == AS_LINKED ? dlsym(RTLD_DEFAULT, name) : function;
}

bool driver_load(enum binding binding) {
  cuda_library = open_library("libcuda.so.1", binding);
  if (!cuda_library) return false;
#define CUDA_CALL(name, ...) cu.name = find(cuda_library, #name, binding);
#define NVML_CALL(...)
#include "workloads/common/calls.def"
  return true;
}

const char *driver_first_missing(const char *const *names) {
  while (*names && cuda_library && dlsym(cuda_library, *names)) names++;
  return *names;
}

void driver_open(void) {
  if (!driver_load(BY_DLSYM)) quit(1, "%s", dlerror());
  MUST(cu.cuInit(0));
}

CUcontext driver_enter(CUdevice device) {
  CUcontext context;
  MUST(cu.cuDevicePrimaryCtxRetain(&context, device));
  MUST(cu.cuCtxSetCurrent(context));
  return context;
}

CUcontext driver_start(void) {
  driver_open();
  return driver_enter(0);
}

CUstream driver_stream(void) {
  CUstream stream;
  MUST(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

void nvml_open(enum binding binding) {
  void *library = open_library("libnvidia-ml.so.1", binding);
  if (!library) quit(1, "%s", dlerror());
#define CUDA_CALL(...)
#define NVML_CALL(name, ...) cu.name = find(library, #name, binding);
#include "workloads/common/calls.def"
  MUST(cu.nvmlInit_v2());
}

nvmlDevice_t nvml_device(const CUuuid *uuid) {
  char text[UUID_TEXT];
  uuid_format(as_uuid(uuid), text);
  nvmlDevice_t device;
  MUST(cu.nvmlDeviceGetHandleByUUID(text, &device));
  return device;
}
