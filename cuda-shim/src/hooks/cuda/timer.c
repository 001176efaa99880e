#include "hooks/cuda/timer.h"
#include "base/clock.h"
#include "driver/driver.h"
#include "settings/environment.h"

#define PUSHED (UINT64_C(1) << 32)

// The thread may have no context, and an event belongs to the one that is current when it is made.
static uint64_t enter(void *context) { return (ANSWERED(cuCtxPushCurrent_v2(context)) ? PUSHED : 0) | capture_relax(); }

static void leave(uint64_t entered) {
  CUcontext popped;
  capture_restore((uint32_t)entered);
  if (entered & PUSHED) (void)ANSWERED(cuCtxPopCurrent_v2(&popped));
}

static enum mark_state query(void *context, void *event) {
  (void)context;
  CUresult result = driver.cuEventQuery(event);
  return result == CUDA_SUCCESS ? MARK_REACHED : result == CUDA_ERROR_NOT_READY ? MARK_PENDING : MARK_LOST;
}

static bool elapsed(void *context, void *from, void *to, int64_t *ns) {
  (void)context;
  float ms;
  if (driver.cuEventElapsedTime(&ms, from, to) != CUDA_SUCCESS) return false;
  *ns = ms * (double)MILLISECOND;
  return true;
}

static bool is_asynchronous(void) {
  const char *blocks = environment_get(environ, "CUDA_LAUNCH_BLOCKING");
  return !blocks || *blocks == '0';
}

const struct timer event_timer = {query, elapsed, enter, leave, is_asynchronous};

static void make_event(void **mark) {
  CUevent event;
  if (!*mark && driver.cuEventCreate(&event, CU_EVENT_DEFAULT) == CUDA_SUCCESS) *mark = event;
}

bool timer_start(const struct launch *launch, CUstream stream) {
  struct timing *timing = launch->timing;
  if (!timing->start || !timing->end) {
    uint64_t entered = enter(launch->pacer->owner);
    if (entered & PUSHED) make_event(&timing->start), make_event(&timing->end);
    leave(entered);
  }
  return timing->start && timing->end && driver.cuEventRecord(timing->start, stream) == CUDA_SUCCESS;
}

bool timer_stop(const struct launch *launch, CUstream stream) {
  return driver.cuEventRecord(launch->timing->end, stream) == CUDA_SUCCESS;
}
