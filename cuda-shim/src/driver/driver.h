// The driver's own functions.
#pragma once

#include "abi/cuda.h"
#include "abi/nvml.h"
#include "base/base.h"

// One that the driver lacks, or that is not loaded yet, answers "not found".
extern struct driver {
#define CUDA_HOOK(name, parameters) CUresult(*name) parameters;
#define CUDA_CALL CUDA_HOOK
#define NVML_HOOK(name, parameters) nvmlReturn_t(*name) parameters;
#define NVML_CALL NVML_HOOK
#include "abi/calls.def"
} driver HIDDEN;

enum library { LIBRARY_CUDA, LIBRARY_NVML, LIBRARIES };

extern bool driver_bound[LIBRARIES] HIDDEN;

// Fills in the library's functions, if the application has loaded it or `load` is set. Our reference keeps it loaded.
bool driver_bind(enum library library, bool load);

// For a hook that has been called. It may stand in for a library's own stub, which would have loaded the driver.
static inline bool driver_ready(enum library library) {
  return LIKELY(LOAD(&driver_bound[library])) || driver_bind(library, true);
}

// Whether this, from the table above, is a function of the driver's.
bool driver_has(const void *function);

// glibc's dlsym, past ours and any other library's.
typedef void *dlsym_function(void *handle, const char *name);
dlsym_function *libc_dlsym(void);

#define TWICE(call) (LIKELY((call) == CUDA_SUCCESS) || (call) == CUDA_SUCCESS)

// Whether a question to the driver was answered. It is put twice: giving up would let memory go uncharged.
#define ANSWERED(call) TWICE(driver.call)

// Calls such as pool queries would invalidate a stream capture, unless made between these two.
static inline CUstreamCaptureMode capture_relax(void) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  (void)ANSWERED(cuThreadExchangeStreamCaptureMode(&mode));
  return mode;
}
static inline void capture_restore(CUstreamCaptureMode mode) {
  (void)ANSWERED(cuThreadExchangeStreamCaptureMode(&mode));
}
