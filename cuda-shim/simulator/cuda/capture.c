// Stream capture, and the calls that invalidate one.
#include "driver.h"

static struct slab captures = SLAB(struct capture, 4096);
atomic_uint capture_count;
static __thread CUstreamCaptureMode thread_mode;

CUresult capture_check_unsafe(void) {
  if (!PEEK(capture_count) || thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_SUCCESS;
  CUresult result = CUDA_SUCCESS;
  EACH(struct capture, capture, captures) {
    bool own = capture->thread == thread_id() && capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    bool global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    if (own || global) result = capture_invalidate(capture->origin, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  }
  return result;
}

CUresult capture_check_unless(bool legal) {
  if (legal || !PEEK(capture_count)) return CUDA_SUCCESS;
  LOCK();
  return capture_check_unsafe();
}

CUresult capture_invalidate(CUstream stream, CUresult why) {
  if (!stream->capture) return CUDA_SUCCESS;
  stream->capture->invalid = true;
  return why;
}

// The legacy stream waits for its context's blocking streams, so it can't be used while one is being captured.
static CUstream blocker_of(CUstream stream) {
  if (!PEEK(capture_count) || stream != stream->context->legacy) return NULL;
  EACH(struct CUstream_st, other, streams) {
    if (other->capture && other->context == stream->context && !(other->flags & CU_STREAM_NON_BLOCKING)) return other;
  }
  return NULL;
}

CUresult capture_check_work(CUstream stream) {
  CUstream blocker = blocker_of(stream);
  if (blocker) return capture_invalidate(blocker, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
  return stream->capture && stream->capture->invalid ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

struct capture *capture_by_id(uint64_t id) {
  if (!id) return NULL;
  EACH(struct capture, capture, captures) if (capture->id == id) return capture;
  return NULL;
}

static CUresult begin(CUstream handle, CUstreamCaptureMode mode) {
  static uint64_t ids;
  ON_STREAM();
  REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  if (stream == stream->context->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
  CUgraph graph;
  TRY(graph_new(&graph));
  struct capture *capture = stream->capture = slab_new(&captures);
  if (!capture) {
    graph_delete(graph);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  capture->origin = stream;
  capture->graph = graph;
  capture->mode = mode;
  capture->id = ++ids;
  capture->thread = thread_id();
  capture_count++;
  return CUDA_SUCCESS;
}

static void capture_delete(struct capture *capture) {
  EACH(struct CUstream_st, stream, streams) if (stream->capture == capture) stream->capture = NULL;
  if (capture->graph) graph_delete(capture->graph);
  slab_delete(&captures, capture);
  capture_count--;
}

void capture_abandon(CUstream stream) {
  if (stream->capture && stream->capture->origin == stream) capture_delete(stream->capture);
}

static CUresult end(CUstream handle, CUgraph *graph) {
  ON_STREAM();
  struct capture *capture = stream->capture;
  REQUIRE(graph);
  *graph = NULL;
  if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
  if (capture->origin != stream) return capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
  if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && capture->thread != thread_id())
    return capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
  if (!capture->invalid) {
    *graph = capture->graph;
    capture->graph = NULL;
  }
  capture_delete(capture);
  return *graph ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

// A graph's nodes run in order here, so there are no dependencies to report.
static CUresult inspect(CUstream handle, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, size_t *count) {
  if (stream_if_plain(handle)) return ANSWER(status, CU_STREAM_CAPTURE_STATUS_NONE);
  ON_STREAM();
  if (blocker_of(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  const struct capture *capture = stream->capture;
  if (!capture) return ANSWER(status, CU_STREAM_CAPTURE_STATUS_NONE);
  if (id) *id = capture->id;
  if (graph) *graph = capture->graph;
  if (count) *count = 0;
  return ANSWER(status, capture->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE);
}

WITH_PTSZ(10000, cuStreamBeginCapture, begin(handle, CU_STREAM_CAPTURE_MODE_GLOBAL), CUstream handle)
WITH_PTSZ(10010, cuStreamBeginCapture_v2, begin(handle, mode), CUstream handle, CUstreamCaptureMode mode)
WITH_PTSZ(10000, cuStreamEndCapture, end(handle, graph), CUstream handle, CUgraph *graph)
WITH_PTSZ(10000, cuStreamIsCapturing, inspect(handle, status, NULL, NULL, NULL), CUstream handle,
          CUstreamCaptureStatus *status)
WITH_PTSZ(10010, cuStreamGetCaptureInfo, inspect(handle, status, id, NULL, NULL), CUstream handle,
          CUstreamCaptureStatus *status, cuuint64_t *id)
WITH_PTSZ(11030, cuStreamGetCaptureInfo_v2, inspect(handle, status, id, graph, count), CUstream handle,
          CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const CUgraphNode **nodes, size_t *count)
WITH_PTSZ(12030, cuStreamGetCaptureInfo_v3, inspect(handle, status, id, graph, count), CUstream handle,
          CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph, const CUgraphNode **nodes,
          const CUgraphEdgeData **edges, size_t *count)

CUDA(10010, cuThreadExchangeStreamCaptureMode, CUstreamCaptureMode *mode) {
  ENTER();
  REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED);
  CUstreamCaptureMode previous = thread_mode;
  thread_mode = *mode;
  return ANSWER(mode, previous);
}
