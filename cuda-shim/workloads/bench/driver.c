#include "workloads/bench/driver.h"

#include <dlfcn.h>
#include <stdio.h>

enum { STREAM_NON_BLOCKING = 1 };

struct driver_calls cu;
void *driver_library;

static void *open_library(const char *name) {
  void *library = dlopen(name, RTLD_NOW);
  if (!library) quit(1, "%s", dlerror());
  return library;
}

static int missing(void) { quit(1, "the driver lacks a call that this workload makes: it needs CUDA 12 or later"); }

static void *find(void *library, const char *name) {
  void *function = dlsym(library, name);
  return function ? function : (void *)missing;
}

void driver_open(void) {
  driver_library = open_library("libcuda.so.1");
#define FIND(name, ...) cu.name = find(driver_library, #name);
  DRIVER_CALLS(FIND)
  MUST(cu.cuInit(0));
}

void *driver_enter(int device) {
  void *context;
  MUST(cu.cuDevicePrimaryCtxRetain(&context, device));
  MUST(cu.cuCtxSetCurrent(context));
  return context;
}

void *driver_stream(void) {
  void *stream;
  MUST(cu.cuStreamCreate(&stream, STREAM_NON_BLOCKING));
  return stream;
}

void *nvml_function(const char *name) {
  static void *library;
  if (!library) {
    library = open_library("libnvidia-ml.so.1");
    int (*nvmlInit)(void) = find(library, "nvmlInit_v2");
    MUST(nvmlInit());
  }
  return find(library, name);
}

void *nvml_first_device(char uuid[41]) {
  unsigned char bytes[16];
  MUST(cu.cuDeviceGetUuid_v2(bytes, 0));
  char *end = uuid + sprintf(uuid, "GPU");
  for (int i = 0; i < 16; i++) end += sprintf(end, i % 2 || i == 2 || i > 10 ? "%02x" : "-%02x", bytes[i]);

  int (*nvmlDeviceGetHandleByUUID)(const char *, void **) = nvml_function("nvmlDeviceGetHandleByUUID");
  void *device;
  MUST(nvmlDeviceGetHandleByUUID(uuid, &device));
  return device;
}
