// Contexts: each is admitted like an allocation, and takes its linear memory and arrays with it when it goes.
#include "hooks/cuda/blocks.h"
#include "hooks/cuda/geometry.h"
#include "hooks/cuda/virtual.h"
#include "pacing/pacing.h"

// While a context is being destroyed its entry is neither free nor findable: its handle may be given out again.
#define CLOSING ((CUcontext)1)

static struct context *add(struct cuda *cuda, struct context fresh) {
  struct context *context = context_known(cuda, NULL);
  if (!context && cuda->context_count == CONTEXTS_MAX) return NULL;
  if (!context) context = &cuda->contexts[cuda->context_count];
  STORE(&context->gpu, fresh.gpu);
  context->estimate_bytes = fresh.estimate_bytes;
  context->primary = fresh.primary;
  context->attached = 0;
  context->owner = fresh.green ? fresh.owner : context - cuda->contexts;
  context->green = fresh.green;
  STORE(&context->handle, fresh.handle);
  if (context == &cuda->contexts[cuda->context_count]) STORE(&cuda->context_count, cuda->context_count + 1);
  return context;
}

// Marks the entry as closing. Of several threads, only one succeeds, and that one frees it.
static bool take(struct context *context, CUcontext handle) {
  return context && handle && handle != CLOSING && CAS(&context->handle, &handle, CLOSING);
}

static void forget(struct cuda *cuda, struct context *context) {
  cuda_lock(cuda);
  struct context gone = *context;
  if (!gone.green) blocks_forget(cuda, gone.owner), arrays_forget(cuda, gone.owner);
  if (gone.pacer) pacer_forget(gone.pacer);
  STORE(&context->handle, NULL);
  cuda_unlock(cuda);
  tiles_collect(cuda);
  if (!gone.green) quota_client_gone(gone.gpu->card, API_CUDA, gone.estimate_bytes);
}

// For one that went by a call that we did not see, so that its events may be being read.
static void forget_stale(struct cuda *cuda, struct context *context) {
  pacing_pause();
  forget(cuda, context);
  pacing_resume();
}

static void remember(struct cuda *cuda, struct context fresh) {
  struct context *stale = context_known(cuda, fresh.handle);
  if (take(stale, fresh.handle)) forget_stale(cuda, stale);
  cuda_lock(cuda);
  add(cuda, fresh);
  cuda_unlock(cuda);
}

COLD struct context *context_adopt(struct cuda *cuda, CUcontext handle) {
  CUdevice ordinal = -1;
  CUcontext popped;
  if (!ANSWERED(cuCtxPushCurrent_v2(handle))) return NULL;
  struct gpu *gpu = ANSWERED(cuCtxGetDevice(&ordinal)) ? gpu_at(cuda, ordinal) : NULL;
  (void)ANSWERED(cuCtxPopCurrent_v2(&popped));
  if (!gpu) return NULL;
  geometry_measure(gpu, NULL);
  cuda_lock(cuda);
  struct context *known = context_known(cuda, handle);
  struct context fresh = {.handle = handle, .gpu = gpu, .primary = true};
  for (const struct context *other = cuda->contexts; other < cuda->contexts + cuda->context_count; other++)
    if (other->gpu == gpu && other->primary && !other->green && LOAD(&other->handle) > CLOSING)
      fresh.green = true, fresh.owner = other->owner;
  struct context *context = known ? known : add(cuda, fresh);
  cuda_unlock(cuda);
  if (!context || known || fresh.green) return context;
  pacing_expect_unseen_contexts();
  STORE(&context->estimate_bytes, quota_client_adopt(gpu->card));
  return context;
}

struct context *context_behind_stream(struct cuda *cuda, CUstream stream) {
  if (!stream_runs(stream)) return NULL;
  CUcontext handle;
  CUstreamCaptureMode mode = capture_relax();
  bool answered = ANSWERED(cuStreamGetCtx(stream, &handle));
  capture_restore(mode);
  return answered ? context_of(cuda, handle) : NULL;
}

// The whole card's use, by CUDA's figures; zero if unknown.
static uint64_t card_used(CUcontext handle) {
  size_t free_bytes = 0, total_bytes = 0;
  if (!ANSWERED(cuCtxPushCurrent_v2(handle))) return 0;
  if (driver.cuMemGetInfo_v2(&free_bytes, &total_bytes) != CUDA_SUCCESS) total_bytes = 0;
  (void)ANSWERED(cuCtxPopCurrent_v2(&handle));
  return minus(total_bytes, free_bytes);
}

struct making {
  struct cuda *cuda;
  struct gpu *gpu; // NULL if the call is the driver's alone to answer
  struct client client;
};

// False is a refusal.
static bool begin(struct making *making, const CUcontext *handle, CUdevice ordinal) {
  making->cuda = cuda_state();
  making->gpu = making->cuda && handle ? gpu_at(making->cuda, ordinal) : NULL;
  if (!making->gpu) return making->cuda || !cuda_is_refused();
  return quota_client_begin(&making->client, making->gpu->card, API_CUDA);
}

static void undo_primary(struct cuda *cuda, struct gpu *gpu);

static CUresult end(struct making *making, CUcontext *handle, bool primary, CUresult result) {
  struct gpu *gpu = making->gpu;
  if (!gpu) return result;
  if (result == CUDA_SUCCESS && making->client.used_before_bytes == NO_FIGURE)
    making->client.card_used_bytes = card_used(*handle);
  bool fits = quota_client_end(&making->client, result == CUDA_SUCCESS);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) quota_ran_out(gpu->card, 0);
  if (result != CUDA_SUCCESS) return result;
  remember(making->cuda,
           (struct context){
               .handle = *handle, .gpu = gpu, .estimate_bytes = making->client.estimate_bytes, .primary = primary});
  if (fits) return geometry_measure(gpu, *handle), result;
  if (primary)
    undo_primary(making->cuda, gpu);
  else
    UNDO(cuCtxDestroy_v2(*handle));
  *handle = NULL;
  return CUDA_ERROR_OUT_OF_MEMORY;
}

// Makes the driver's call, and again while the room that it lacks is about to come back.
#define MAKE(making, handle, primary, call)                                                                            \
  ({                                                                                                                   \
    CUresult answer;                                                                                                   \
    for (uint64_t since = 0; (answer = (call)) == CUDA_ERROR_OUT_OF_MEMORY && (making)->gpu &&                         \
                             quota_await_card(&(making)->client.claim, &since);)                                       \
      continue;                                                                                                        \
    end(making, handle, primary, answer);                                                                              \
  })

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned int flags, CUdevice ordinal) {
  struct making making;
  if (!begin(&making, handle, ordinal)) return CUDA_ERROR_OUT_OF_MEMORY;
  return MAKE(&making, handle, false, driver.cuCtxCreate_v2(handle, flags, ordinal));
}

CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinity, int count, unsigned int flags,
                        CUdevice ordinal) {
  struct making making;
  if (!begin(&making, handle, ordinal)) return CUDA_ERROR_OUT_OF_MEMORY;
  return MAKE(&making, handle, false, driver.cuCtxCreate_v3(handle, affinity, count, flags, ordinal));
}

CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *parameters, unsigned int flags, CUdevice ordinal) {
  struct making making;
  if (!begin(&making, handle, ordinal)) return CUDA_ERROR_OUT_OF_MEMORY;
  return MAKE(&making, handle, false, driver.cuCtxCreate_v4(handle, parameters, flags, ordinal));
}

static bool primary_is_active(CUdevice ordinal, bool otherwise) {
  unsigned flags;
  int active;
  return ANSWERED(cuDevicePrimaryCtxGetState(ordinal, &flags, &active)) ? active : otherwise;
}

static void forget_primary(struct cuda *cuda, const struct gpu *gpu, bool is_stale) {
  for (struct context *context = cuda->contexts; context < cuda->contexts + LOAD(&cuda->context_count); context++) {
    cuda_lock(cuda);
    bool taken = context->gpu == gpu && context->primary && take(context, LOAD(&context->handle));
    cuda_unlock(cuda);
    if (taken) is_stale ? forget_stale(cuda, context) : forget(cuda, context);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal) {
  struct cuda *cuda = cuda_state();
  struct gpu *gpu = cuda ? gpu_at(cuda, ordinal) : NULL;
  struct making making = {0};
  // Threads that retain together get one context, and would wait for it inside the driver anyway.
  if (gpu) lock_take(&gpu->retaining);
  bool makes = !gpu || !primary_is_active(ordinal, false);
  if (gpu && makes) forget_primary(cuda, gpu, true);
  CUresult result = CUDA_ERROR_OUT_OF_MEMORY;
  if (!makes || begin(&making, handle, ordinal))
    result = MAKE(&making, handle, true, driver.cuDevicePrimaryCtxRetain(handle, ordinal));
  if (!makes && result == CUDA_SUCCESS) context_of(cuda, *handle); // it may have been made unseen
  if (gpu) lock_drop(&gpu->retaining);
  return result;
}

// Before a call that may end a context: any of what this process holds may be about to come back, and the events that
// time its launches may be about to go.
static void begin_ending(struct claim *claim, struct card *card) {
  pacing_pause();
  quota_begin_free_all(claim, card);
}

static CUresult end_ending(struct claim *claim, CUresult result) {
  quota_cancel(claim);
  pacing_resume();
  return result;
}

// With `retaining` held, so that a context that another thread makes meanwhile is not the one forgotten.
static void forget_primary_if_gone(struct cuda *cuda, const struct gpu *gpu) {
  if (!primary_is_active(gpu->ordinal, true)) forget_primary(cuda, gpu, false);
}

// After a reset the earlier retains still count, so a release alone may not end it.
static void undo_primary(struct cuda *cuda, struct gpu *gpu) {
  struct claim claim;
  begin_ending(&claim, gpu->card);
  (void)ANSWERED(cuDevicePrimaryCtxRelease_v2(gpu->ordinal));
  if (primary_is_active(gpu->ordinal, false)) (void)ANSWERED(cuDevicePrimaryCtxReset_v2(gpu->ordinal));
  forget_primary_if_gone(cuda, gpu);
  end_ending(&claim, CUDA_SUCCESS);
}

static CUresult release_primary(CUresult (*const *call)(CUdevice), CUdevice ordinal) {
  struct cuda *cuda = cuda_state();
  struct gpu *gpu = cuda ? gpu_at(cuda, ordinal) : NULL;
  if (!gpu) return (*call)(ordinal);
  struct claim claim;
  lock_take(&gpu->retaining);
  begin_ending(&claim, gpu->card);
  CUresult result = (*call)(ordinal);
  if (result == CUDA_SUCCESS) forget_primary_if_gone(cuda, gpu);
  end_ending(&claim, result);
  lock_drop(&gpu->retaining);
  return result;
}

// A green context retains its device's primary one. Retaining that ourselves, for the length of the call, admits it.
CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc resources, CUdevice ordinal, unsigned int flags) {
  CUcontext primary;
  struct cuda *cuda = cuda_state();
  if (cuda) STORE(&cuda->has_green, true);
  bool counts = cuda || cuda_is_refused();
  CUresult retained = counts && green && resources ? cuDevicePrimaryCtxRetain(&primary, ordinal) : CUDA_ERROR_NOT_FOUND;
  if (retained == CUDA_ERROR_OUT_OF_MEMORY) return retained;
  CUresult result = driver.cuGreenCtxCreate(green, resources, ordinal, flags);
  if (retained == CUDA_SUCCESS) cuDevicePrimaryCtxRelease_v2(ordinal);
  return result;
}

static CUresult destroy_green(CUgreenCtx green, struct cuda *cuda, struct context *context) {
  CUcontext handle = LOAD(&context->handle);
  if (!take(context, handle)) return driver.cuGreenCtxDestroy(green);
  pacing_pause();
  CUresult result = driver.cuGreenCtxDestroy(green);
  result == CUDA_SUCCESS ? forget(cuda, context) : STORE(&context->handle, handle);
  pacing_resume();
  return result;
}

// The call does not say on which device it releases the primary context. So each that is active is retained for its
// length, and our own release is the one that may end it.
CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  struct cuda *cuda = cuda_state();
  CUcontext handle;
  if (!cuda || !green || !ANSWERED(cuCtxFromGreenCtx(&handle, green))) return driver.cuGreenCtxDestroy(green);
  struct context *context = context_known(cuda, handle);
  uint32_t retained = 0;
  for (int i = 0; i < cuda->gpu_count; i++)
    if (primary_is_active(i, false) && cuDevicePrimaryCtxRetain(&handle, i) == CUDA_SUCCESS) retained |= 1u << i;
  CUresult result = context && context->green ? destroy_green(green, cuda, context) : driver.cuGreenCtxDestroy(green);
  for (int i = 0; i < cuda->gpu_count; i++)
    if (retained >> i & 1) cuDevicePrimaryCtxRelease_v2(i);
  return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return release_primary(&driver.cuDevicePrimaryCtxRelease, ordinal);
}
CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
  return release_primary(&driver.cuDevicePrimaryCtxRelease_v2, ordinal);
}
CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) { return release_primary(&driver.cuDevicePrimaryCtxReset, ordinal); }
CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
  return release_primary(&driver.cuDevicePrimaryCtxReset_v2, ordinal);
}

static CUresult destroy(CUresult (*const *call)(CUcontext), CUcontext handle) {
  struct cuda *cuda = cuda_state();
  struct context *context = cuda ? context_known(cuda, handle) : NULL;
  if (!take(context, handle)) return (*call)(handle);
  struct claim claim;
  begin_ending(&claim, context->gpu->card);
  CUresult result = (*call)(handle);
  if (result == CUDA_SUCCESS)
    forget(cuda, context);
  else
    STORE(&context->handle, handle);
  return end_ending(&claim, result);
}

CUresult cuCtxDestroy(CUcontext handle) { return destroy(&driver.cuCtxDestroy, handle); }
CUresult cuCtxDestroy_v2(CUcontext handle) { return destroy(&driver.cuCtxDestroy_v2, handle); }

CUresult cuCtxAttach(CUcontext *handle, unsigned int flags) {
  struct cuda *cuda = cuda_state();
  CUresult result = driver.cuCtxAttach(handle, flags);
  struct context *context = cuda && result == CUDA_SUCCESS ? context_of(cuda, *handle) : NULL;
  if (context) ADD(&context->attached, 1);
  return result;
}

// Destroys the context unless that undoes an attach.
CUresult cuCtxDetach(CUcontext handle) {
  struct cuda *cuda = cuda_state();
  struct context *context = cuda && handle ? context_known(cuda, handle) : NULL;
  if (!context || !LOAD(&context->attached))
    return context && context->primary ? driver.cuCtxDetach(handle) : destroy(&driver.cuCtxDetach, handle);
  CUresult result = driver.cuCtxDetach(handle);
  if (result == CUDA_SUCCESS) ADD(&context->attached, -1);
  return result;
}
