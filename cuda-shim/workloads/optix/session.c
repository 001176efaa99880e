#include "workloads/optix/session.h"

#include <dlfcn.h>
#include <stdarg.h>

struct session session;

bool session_end(enum verdict verdict, const char *format, ...) {
  pthread_mutex_lock(&session.lock);
  if (session.result.verdict == VERDICT_PASS) {
    session.result.verdict = verdict;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(session.result.reason, sizeof session.result.reason, format, arguments);
    va_end(arguments);
  }
  pthread_mutex_unlock(&session.lock);
  return false;
}

bool session_has_ended(void) {
  pthread_mutex_lock(&session.lock);
  bool ended = session.result.verdict != VERDICT_PASS;
  pthread_mutex_unlock(&session.lock);
  return ended;
}

bool session_refused(void) {
  pthread_mutex_lock(&session.lock);
  session.result.refusals++;
  pthread_mutex_unlock(&session.lock);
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

  pthread_mutex_lock(&session.lock);
  uint64_t held = session.held_bytes += bytes;
  session.result.peak_bytes = max64(session.result.peak_bytes, held);
  pthread_mutex_unlock(&session.lock);
  return held <= session.limit_bytes ||
         session_end(VERDICT_FAIL, "the limit did not hold: CUDA gave out %llu MiB of %llu MiB", in_mib(held),
                     in_mib(session.limit_bytes));
}

void session_free(struct block *block) {
  if (!block->address) return;
  // First, or another thread could be given this memory while it still counts.
  pthread_mutex_lock(&session.lock);
  session.held_bytes -= block->bytes;
  pthread_mutex_unlock(&session.lock);
  session_check("cuMemFree", cu.cuMemFree_v2(block->address));
  *block = (struct block){0};
}
