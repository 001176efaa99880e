// CUDA and NVML as an application reaches them, through whichever shim is preloaded. The types are the simulator's,
// which the tests hold against NVIDIA's headers.
#pragma once

#include "settings/uuid.h"
#include "simulator/cuda/api.h"
#include "simulator/nvml/api.h"
#include "workloads/common/output.h"

// A call that the driver lacks ends the process when it is made.
extern struct driver_calls {
#define CUDA_CALL(name, parameters) CUresult(*name) parameters;
#define NVML_CALL(name, parameters) nvmlReturn_t(*name) parameters;
#include "workloads/common/calls.def"
} cu;

extern void *cuda_library;

enum binding {
  BY_DLSYM,  // on the library's handle, as the CUDA runtime and OptiX do. Every shim hooks this
  AS_LINKED, // in the global scope, as the loader does. The sanitizers' build of the shim hooks only this
};

// Fills in the CUDA calls. False if there is no driver, and then dlerror says why.
bool driver_load(enum binding binding);

// The first of these calls that the driver lacks, or NULL. The list ends with NULL.
const char *driver_first_missing(const char *const *names);

// The oldest and the newest call that optix and rtx make.
#define REPRO_CALLS ((const char *[]){"cuInit", "cuDevicePrimaryCtxRelease_v2", NULL})

// These end the process if they fail.
void driver_open(void);                  // loads CUDA by dlsym, and initialises it
CUcontext driver_enter(CUdevice device); // makes its primary context current in this thread
CUcontext driver_start(void);            // both of those, on the first device
CUstream driver_stream(void);            // one that does not wait for the default stream
void nvml_open(enum binding binding);    // fills in the NVML calls, and initialises NVML
nvmlDevice_t nvml_device(const CUuuid *uuid);

static inline const struct uuid *as_uuid(const CUuuid *uuid) { return (const struct uuid *)uuid; }

// Ends the process unless the call gives zero.
#define MUST(call) must(call, #call)
static inline void must(int status, const char *call) {
  if (UNLIKELY(status)) quit(1, "error %d from %s", status, call);
}
