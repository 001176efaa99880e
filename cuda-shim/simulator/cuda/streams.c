// Streams, and the two kinds of default stream.
#include "driver.h"

struct slab streams = SLAB(struct CUstream_st, 1 << 18);
static __thread struct {
  CUstream stream;
  uint64_t context_id;
} own;

CUresult stream_new(CUcontext context, unsigned flags, CUstream *made) {
  static uint64_t ids;
  CUstream stream = slab_new(&streams);
  if (!stream) return CUDA_ERROR_OUT_OF_MEMORY;
  stream->context = context;
  stream->flags = flags;
  stream->id = ++ids;
  return ANSWER(made, stream);
}

static CUstream known_stream(CUstream handle) {
  if ((uintptr_t)handle > (uintptr_t)CU_STREAM_PER_THREAD) return slab_holds(&streams, handle) ? handle : NULL;
  CUcontext context;
  if (current_context(&context)) return NULL;
  if (handle != CU_STREAM_PER_THREAD) return context->legacy;
  return own.context_id == context->id ? own.stream : NULL;
}

CUstream stream_if_plain(CUstream handle) { return PEEK(capture_count) ? NULL : known_stream(handle); }

CUresult stream_of(CUstream handle, CUstream *found) {
  if ((*found = known_stream(handle))) return CUDA_SUCCESS;
  if ((uintptr_t)handle > (uintptr_t)CU_STREAM_PER_THREAD) return CUDA_ERROR_INVALID_HANDLE;
  IN_CONTEXT();
  EACH(struct CUstream_st, stream, streams) {
    if (stream->context == context && stream->thread == thread_id()) *found = stream;
  }
  if (!*found) TRY(stream_new(context, 0, found));
  (*found)->thread = thread_id();
  own.stream = *found;
  own.context_id = context->id;
  return CUDA_SUCCESS;
}

static CUresult create(CUstream *made, unsigned flags) {
  LOCK();
  IN_CONTEXT();
  REQUIRE(made && flags <= CU_STREAM_NON_BLOCKING);
  return stream_new(context, flags, made);
}

FORWARD(2000, cuStreamCreate, create(made, flags), CUstream *made, unsigned flags)
FORWARD(5050, cuStreamCreateWithPriority, create(made, flags), CUstream *made, unsigned flags, int priority)

static void stream_delete(CUstream stream) {
  capture_abandon(stream);
  queue_drop(stream);
  slab_delete(&streams, stream);
}

CUDA(4000, cuStreamDestroy_v2, CUstream stream) {
  ENTER();
  LOCK();
  while (slab_holds(&streams, stream) && stream->backlog) sleep_unlocked(MS);
  if (!slab_holds(&streams, stream)) return CUDA_ERROR_INVALID_HANDLE;
  stream_delete(stream);
  return CUDA_SUCCESS;
}

void streams_close(CUcontext context) {
  EACH(struct CUstream_st, stream, streams) if (stream->context == context) stream_delete(stream);
}

// For getters, which take the lock only to make a thread's default stream.
static CUresult find(CUstream handle, CUstream *found) {
  if ((*found = known_stream(handle))) return CUDA_SUCCESS;
  LOCK();
  return stream_of(handle, found);
}

#define GETTER(since, name, type, value, legal_in_capture)                                                             \
  static CUresult name##_body(CUstream handle, type *answer) {                                                         \
    CUstream stream;                                                                                                   \
    TRY(find(handle, &stream));                                                                                        \
    TRY(capture_check_unless(legal_in_capture));                                                                       \
    return ANSWER(answer, value);                                                                                      \
  }                                                                                                                    \
  WITH_PTSZ(since, name, name##_body(handle, answer), CUstream handle, type *answer)

GETTER(9020, cuStreamGetCtx, CUcontext, stream->context, PEEK(machine->knobs.stream_context_in_capture))
GETTER(5050, cuStreamGetFlags, unsigned, stream->flags, true)
GETTER(12000, cuStreamGetId, unsigned long long, stream->id, true)
GETTER(12080, cuStreamGetDevice, CUdevice, device_of(stream->context->card),
       PEEK(machine->knobs.stream_device_in_capture))

static CUresult finish(CUstream handle, bool wait) {
  ON_STREAM();
  TRY(capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
  TRY(capture_check_work(stream));
  TRY(capture_check_unsafe());
  if (!stream_is_done(stream, wait)) return CUDA_ERROR_NOT_READY;
  if (wait) pools_release();
  return CUDA_SUCCESS;
}

WITH_PTSZ(2000, cuStreamQuery, finish(handle, false), CUstream handle)
WITH_PTSZ(2000, cuStreamSynchronize, finish(handle, true), CUstream handle)
