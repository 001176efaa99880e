// Events.
#include "driver.h"

struct CUevent_st {
  struct object object;
  CUcontext context;
  unsigned flags;
  struct mark *mark;   // where it was last recorded, or
  uint64_t capture_id; // in which capture
};

static struct slab events = SLAB(struct CUevent_st, 1 << 20);

static CUresult check(CUevent event) { return slab_holds(&events, event) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE; }

CUDA(2000, cuEventCreate, CUevent *made, unsigned flags) {
  ENTER();
  LOCK();
  IN_CONTEXT();
  REQUIRE(made && flags < 8);
  CUevent event = slab_new(&events);
  if (!event) return CUDA_ERROR_OUT_OF_MEMORY;
  event->context = context;
  event->flags = flags;
  return ANSWER(made, event);
}

static void event_delete(CUevent event) {
  mark_release(event->mark);
  slab_delete(&events, event);
}

CUDA(4000, cuEventDestroy_v2, CUevent event) {
  ENTER();
  LOCK();
  TRY(check(event));
  event_delete(event);
  return CUDA_SUCCESS;
}

void events_close(CUcontext context) {
  EACH(struct CUevent_st, event, events) if (event->context == context) event_delete(event);
}

static CUresult record(CUevent event, CUstream handle) {
  ON_STREAM();
  TRY(check(event));
  if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
  TRY(capture_check_work(stream));
  mark_release(event->mark);
  event->mark = stream->capture ? NULL : queue_mark(stream);
  event->capture_id = stream->capture ? stream->capture->id : 0;
  return event->mark || event->capture_id ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

WITH_PTSZ(2000, cuEventRecord, record(event, handle), CUevent event, CUstream handle)
WITH_PTSZ(11010, cuEventRecordWithFlags, record(event, handle), CUevent event, CUstream handle, unsigned flags)

// Waiting for a captured event is how another stream joins the capture.
static CUresult wait_in_stream(CUstream handle, CUevent event) {
  ON_STREAM();
  TRY(check(event));
  TRY(capture_check_work(stream));
  struct capture *capture = capture_by_id(event->capture_id);
  if (capture) {
    if (stream == stream->context->legacy)
      return capture_invalidate(capture->origin, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    if (stream->capture != capture) TRY(capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_MERGE));
    stream->capture = capture;
  } else if (event->mark) {
    TRY(capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION));
    queue_wait_for(stream, event->mark);
  }
  return CUDA_SUCCESS;
}

WITH_PTSZ(3020, cuStreamWaitEvent, wait_in_stream(handle, event), CUstream handle, CUevent event, unsigned flags)

static CUresult query(CUevent event, bool wait) {
  TRY(check(event));
  struct capture *capture = capture_by_id(event->capture_id);
  if (capture) return capture_invalidate(capture->origin, CUDA_ERROR_CAPTURED_EVENT);
  TRY(capture_check_unsafe());
  struct mark *mark = event->mark;
  if (!mark) return CUDA_SUCCESS;
  mark->references++;
  bool passed = mark_has_passed(mark, wait);
  mark_release(mark);
  return passed ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUDA(2000, cuEventQuery, CUevent event) {
  ENTER();
  LOCK();
  return query(event, false);
}

CUDA(2000, cuEventSynchronize, CUevent event) {
  ENTER();
  LOCK();
  TRY(query(event, true));
  pools_release();
  return CUDA_SUCCESS;
}

static CUresult elapsed(float *ms, CUevent start, CUevent end) {
  LOCK();
  TRY(query(start, false));
  TRY(query(end, false));
  if (!start->mark || !end->mark || (start->flags | end->flags) & CU_EVENT_DISABLE_TIMING ||
      start->context != end->context)
    return CUDA_ERROR_INVALID_HANDLE;
  return ANSWER(ms, (int64_t)(end->mark->time_ns - start->mark->time_ns) / (double)MS);
}

FORWARD(2000, cuEventElapsedTime, elapsed(ms, start, end), float *ms, CUevent start, CUevent end)
FORWARD(12080, cuEventElapsedTime_v2, elapsed(ms, start, end), float *ms, CUevent start, CUevent end)
