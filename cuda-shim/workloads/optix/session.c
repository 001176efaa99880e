#include "workloads/optix/session.h"

#include <dlfcn.h>
#include <stdarg.h>

struct session session;

bool session_end(enum verdict verdict, const char *format, ...) {
  enum verdict so_far = VERDICT_PASS;
  if (!CAS(&session.result.verdict, &so_far, verdict)) return false;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(session.result.reason, sizeof session.result.reason, format, arguments);
  va_end(arguments);
  return false;
}

bool session_has_ended(void) { return LOAD(&session.result.verdict) != VERDICT_PASS; }

bool session_refused(void) {
  ADD(&session.result.refusals, 1);
  return false;
}

bool session_check(const char *call, int status) {
  if (status == CUDA_ERROR_OUT_OF_MEMORY) return session_refused();
  return status == 0 || session_end(VERDICT_FAIL, "%s gave error %d", call, status);
}

bool session_open(void) {
  if (!driver_load(BY_DLSYM)) return session_end(VERDICT_UNAVAILABLE, "no CUDA driver: %s", dlerror());
  const char *missing = driver_first_missing(REPRO_CALLS);
  if (missing) return session_end(VERDICT_UNAVAILABLE, "the CUDA driver has no %s", missing);
  CUresult status = cu.cuInit(0);
  if (status == CUDA_ERROR_NO_DEVICE) return session_end(VERDICT_UNAVAILABLE, "CUDA sees no GPU");
  return session_check("cuInit", status) && session_check("cuDeviceGet", cu.cuDeviceGet(&session.device, 0)) &&
         session_check("cuDevicePrimaryCtxRetain", cu.cuDevicePrimaryCtxRetain(&session.context, session.device)) &&
         session_check("cuCtxSetCurrent", cu.cuCtxSetCurrent(session.context));
}

void session_close(void) {
  if (session.context) session_check("cuDevicePrimaryCtxRelease", cu.cuDevicePrimaryCtxRelease_v2(session.device));
}

bool session_allocate(struct block *block, uint64_t bytes) {
  *block = (struct block){0};
  CUdeviceptr address;
  if (!session_check("cuMemAlloc", cu.cuMemAlloc_v2(&address, bytes))) return false;
  *block = (struct block){address, bytes};

  uint64_t held = ADD(&session.held_bytes, bytes), peak = LOAD(&session.result.peak_bytes);
  while (peak < held && !CAS(&session.result.peak_bytes, &peak, held)) continue;
  return held <= session.limit_bytes ||
         session_end(VERDICT_FAIL, "the limit did not hold: CUDA gave out %llu MiB of %llu MiB", in_mib(held),
                     in_mib(session.limit_bytes));
}

void session_free(struct block *block) {
  if (!block->address) return;
  // First, or another thread could be given this memory while it still counts.
  ADD(&session.held_bytes, -block->bytes);
  session_check("cuMemFree", cu.cuMemFree_v2(block->address));
  *block = (struct block){0};
}
