#include "workloads/optix/session.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { OUT_OF_MEMORY = 2, NO_DEVICE = 100 };

bool session_end(struct session *session, enum optix_verdict verdict, const char *format, ...) {
  pthread_mutex_lock(&session->lock);
  if (session->result->verdict == OPTIX_PASS) {
    session->result->verdict = verdict;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(session->result->reason, sizeof session->result->reason, format, arguments);
    va_end(arguments);
  }
  pthread_mutex_unlock(&session->lock);
  return false;
}

bool session_has_ended(struct session *session) {
  pthread_mutex_lock(&session->lock);
  bool ended = session->result->verdict != OPTIX_PASS;
  pthread_mutex_unlock(&session->lock);
  return ended;
}

bool session_refused(struct session *session) {
  pthread_mutex_lock(&session->lock);
  session->result->refusals++;
  pthread_mutex_unlock(&session->lock);
  return false;
}

bool session_check(struct session *session, const char *call, int status) {
  if (status == OUT_OF_MEMORY) return session_refused(session);
  return status == 0 || session_end(session, OPTIX_FAIL, "%s gave error %d", call, status);
}

// By dlopen and dlsym, since OptiX does not link the driver either.
static bool load_driver(struct session *session) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return session_end(session, OPTIX_UNAVAILABLE, "no CUDA driver: %s", dlerror());
  const struct {
    const char *name;
    void *slot;
  } entries[] = {
      {"cuInit", &session->init},
      {"cuDeviceGet", &session->device_get},
      {"cuDeviceGetUuid", &session->device_uuid},
      {"cuDevicePrimaryCtxRetain", &session->context_retain},
      {"cuDevicePrimaryCtxRelease_v2", &session->context_release},
      {"cuCtxSetCurrent", &session->context_set},
      {"cuMemGetInfo_v2", &session->memory_info},
      {"cuMemAlloc_v2", &session->memory_allocate},
      {"cuMemFree_v2", &session->memory_free},
      {"cuStreamCreate", &session->stream_create},
      {"cuStreamSynchronize", &session->stream_synchronize},
      {"cuStreamDestroy_v2", &session->stream_destroy},
  };
  for (size_t i = 0; i < sizeof entries / sizeof *entries; i++) {
    void *address = dlsym(library, entries[i].name);
    if (!address) return session_end(session, OPTIX_UNAVAILABLE, "the CUDA driver has no %s", entries[i].name);
    *(void **)entries[i].slot = address;
  }
  return true;
}

bool session_open(struct session *session) {
  if (!load_driver(session)) return false;
  int status = session->init(0);
  if (status == NO_DEVICE) return session_end(session, OPTIX_UNAVAILABLE, "CUDA sees no GPU");
  return session_check(session, "cuInit", status) &&
         session_check(session, "cuDeviceGet", session->device_get(&session->device, 0)) &&
         session_check(session, "cuDevicePrimaryCtxRetain",
                       session->context_retain(&session->context, session->device)) &&
         session_check(session, "cuCtxSetCurrent", session->context_set(session->context));
}

void session_close(struct session *session) {
  if (session->context) session_check(session, "cuDevicePrimaryCtxRelease", session->context_release(session->device));
}

bool session_allocate(struct session *session, struct block *block, uint64_t bytes) {
  *block = (struct block){0};
  unsigned long long address;
  if (!session_check(session, "cuMemAlloc", session->memory_allocate(&address, bytes))) return false;
  *block = (struct block){address, bytes};

  pthread_mutex_lock(&session->lock);
  uint64_t held = session->held_bytes += bytes;
  if (held > session->result->peak_bytes) session->result->peak_bytes = held;
  pthread_mutex_unlock(&session->lock);
  return held <= session->limit_bytes ||
         session_end(session, OPTIX_FAIL, "the limit did not hold: CUDA gave out %" PRIu64 " MiB of %" PRIu64 " MiB",
                     held / MIB, session->limit_bytes / MIB);
}

void session_free(struct session *session, struct block *block) {
  if (!block->address) return;
  // First, or another thread could be given this memory while it still counts.
  pthread_mutex_lock(&session->lock);
  session->held_bytes -= block->bytes;
  pthread_mutex_unlock(&session->lock);
  session_check(session, "cuMemFree", session->memory_free(block->address));
  *block = (struct block){0};
}
