// The driver's own functions, from the copy of each library that is in use: see copies.h.
#pragma once

#include "abi/cuda.h"
#include "abi/nvml.h"
#include "base/libc.h"

// One that the driver lacks, or that is not loaded yet, answers "not found".
extern struct driver {
#define CUDA_HOOK(name, parameters) CUresult(*name) parameters;
#define CUDA_CALL CUDA_HOOK
#define NVML_HOOK(name, parameters) nvmlReturn_t(*name) parameters;
#define NVML_CALL NVML_HOOK
#include "abi/calls.def"
} driver HIDDEN;

enum library { LIBRARY_CUDA, LIBRARY_NVML, LIBRARIES };

static inline const char *driver_soname(enum library library) {
  return library == LIBRARY_CUDA ? "libcuda.so.1" : "libnvidia-ml.so.1";
}

// Whether a copy of the library has worked, and is kept loaded. Until then the table follows what comes and goes.
extern bool driver_bound[LIBRARIES] HIDDEN;

// Fills in the library's functions, if the application has loaded it or `load` is set.
bool driver_find(enum library library, bool load);

// For a hook that has been called. It may stand in for a library's own stub, which would have loaded the driver.
static inline bool driver_ready(enum library library) {
  return LIKELY(LOAD(&driver_bound[library])) || driver_find(library, true);
}

// For when a call through the table has succeeded: its copy works.
void driver_keep(enum library library);

// Whether this, from the table above, is a function of the driver's; and what stands there if it is not.
bool driver_has(const void *function);
void *driver_absent(enum library library);

// A table can also be read as an array. CUDA's fields come first.
#define FIELD(name) (offsetof(struct driver, name) / sizeof(void *))
enum { DRIVER_FIELDS = sizeof(struct driver) / sizeof(void *), FIRST_NVML_FIELD = FIELD(nvmlDeviceGetMemoryInfo) };

static inline void *driver_function(const struct driver *table, unsigned field) {
  return LOAD((void *const *)table + field);
}

static inline enum library library_at(unsigned field) { return field < FIRST_NVML_FIELD ? LIBRARY_CUDA : LIBRARY_NVML; }

// A place in a walk over one library's fields: for (f = field_first(library); f.name; f = field_next(f)).
struct field {
  unsigned index;
  const char *name;
};
struct field field_first(enum library library);
struct field field_next(struct field field);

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
