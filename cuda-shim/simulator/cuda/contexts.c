// Contexts, and each thread's stack of them.
#include "driver.h"

#include <stdlib.h>

static struct slab contexts = SLAB(struct CUctx_st, 4096);
static CUcontext primaries[CARDS];
static __thread CUcontext stack[16];
static __thread unsigned depth;

static CUcontext top(void) { return depth ? stack[depth - 1] : NULL; }

static CUresult resolve(CUcontext *found) {
  CUcontext context = *found;
  if (!context) return CUDA_ERROR_INVALID_CONTEXT;
  if (context->parent) *found = context = context->parent;
  return atomic_load_explicit(&context->active, memory_order_acquire) ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult current_context(CUcontext *context) {
  *context = top();
  return resolve(context);
}

static CUresult given_or_current(CUcontext *context) {
  if (!*context) return current_context(context);
  return slab_holds(&contexts, *context) ? resolve(context) : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult push(CUcontext context) {
  if (!slab_holds(&contexts, context)) return CUDA_ERROR_INVALID_CONTEXT;
  if (depth == LENGTH(stack)) return CUDA_ERROR_OUT_OF_MEMORY;
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

static CUresult pop(CUcontext *popped) {
  if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
  if (popped) *popped = top();
  depth--;
  return CUDA_SUCCESS;
}

// NVML lists the process, with half of the context's memory, for as long as the making takes.
static CUresult start(CUcontext context) {
  static uint64_t ids;
  unsigned card = context->card;
  uint64_t bytes = machine->knobs.context_bytes, duration_ns = machine->knobs.context_ms * MS;
  uint64_t early_bytes = duration_ns ? bytes / 2 & -layout.page_bytes : bytes;
  if (machine->cards[card].knobs.presence != PRESENT) return CUDA_ERROR_UNKNOWN;
  TRY(card_allocate(card, CONTEXT, early_bytes));
  context->starting = true;
  if (duration_ns) sleep_unlocked(duration_ns);
  context->starting = false;
  if (card_allocate(card, CONTEXT, bytes - early_bytes)) {
    card_free(card, CONTEXT, early_bytes);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  if (stream_new(context, 0, &context->legacy)) {
    card_free(card, CONTEXT, bytes);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  context->bytes = bytes;
  context->id = ++ids;
  context->linear = (struct heap){.context = context, .card = card, .kind = LINEAR};
  context->managed = (struct heap){.context = context, .card = card, .kind = MANAGED};
  context->managed.on_touch = machine->knobs.managed_resident == RESIDENT_AT_TOUCH;
  context->arrays = (struct heap){.context = context, .card = card, .kind = ARRAY};
  context->mapped = (struct heap){.context = context, .card = card, .kind = UNCHARGED};
  usage_on(card)->contexts++;
  machine->cards[card].contexts_made++;
  context->active = true;
  return CUDA_SUCCESS;
}

static void stop(CUcontext context) {
  if (!context->active) return;
  context->active = false;
  streams_close(context);
  events_close(context);
  linear_close(context);
  arrays_close(context);
  modules_close(context);
  free(context->ends_ns);
  context->ends_ns = NULL;
  card_free(context->card, CONTEXT, context->bytes);
  usage_on(context->card)->contexts--;
}

static CUresult create(CUcontext *made, unsigned flags, CUdevice device) {
  unsigned card;
  REQUIRE(made);
  TRY(card_of(device, &card));
  LOCK();
  CUcontext context = depth < LENGTH(stack) ? slab_new(&contexts) : NULL;
  if (!context) return CUDA_ERROR_OUT_OF_MEMORY;
  context->card = card;
  context->flags = flags;
  context->retains = 1;
  CUresult result = start(context);
  if (!result) return push(*made = context);
  slab_delete(&contexts, context);
  return result;
}

FORWARD(3020, cuCtxCreate_v2, create(made, flags, device), CUcontext *made, unsigned flags, CUdevice device)
FORWARD(11040, cuCtxCreate_v3, create(made, flags, device), CUcontext *made, CUexecAffinityParam *affinities, int count,
        unsigned flags, CUdevice device)
FORWARD(12050, cuCtxCreate_v4, create(made, flags, device), CUcontext *made, CUctxCreateParams *parameters,
        unsigned flags, CUdevice device)

static CUresult destroy(CUcontext context, bool if_last) {
  REQUIRE(context);
  LOCK();
  if (!slab_holds(&contexts, context) || context->primary || context->parent) return CUDA_ERROR_INVALID_CONTEXT;
  if (if_last && --context->retains) return CUDA_SUCCESS;
  stop(context);
  if (top() == context) depth--;
  slab_delete(&contexts, context);
  return CUDA_SUCCESS;
}

FORWARD(2000, cuCtxDestroy, destroy(context, false), CUcontext context)
FORWARD(4000, cuCtxDestroy_v2, destroy(context, false), CUcontext context)
FORWARD(2000, cuCtxDetach, destroy(context, true), CUcontext context)

CUDA(2000, cuCtxAttach, CUcontext *attached, unsigned flags) {
  ENTER();
  LOCK();
  IN_CONTEXT();
  REQUIRE(attached && !flags);
  if (context->primary) return CUDA_ERROR_INVALID_CONTEXT;
  context->retains++;
  return ANSWER(attached, context);
}

static CUresult primary_of(CUdevice device, CUcontext *context) {
  unsigned card;
  TRY(card_of(device, &card));
  if (!primaries[card]) {
    if (!(primaries[card] = slab_new(&contexts))) return CUDA_ERROR_OUT_OF_MEMORY;
    primaries[card]->card = card;
    primaries[card]->primary = true;
  }
  *context = primaries[card];
  while (primaries[card]->starting) sleep_unlocked(MS);
  return CUDA_SUCCESS;
}

#define ON_PRIMARY()                                                                                                   \
  LOCK();                                                                                                              \
  CUcontext context;                                                                                                   \
  TRY(primary_of(device, &context))

static CUresult retain(CUcontext *retained, CUdevice device) {
  REQUIRE(retained);
  ON_PRIMARY();
  if (!context->active) TRY(start(context));
  context->retains++;
  return ANSWER(retained, context);
}

static CUresult release(CUdevice device) {
  ON_PRIMARY();
  if (!context->retains) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context->retains == 0) stop(context);
  return CUDA_SUCCESS;
}

static CUresult reset(CUdevice device) {
  ON_PRIMARY();
  stop(context);
  return CUDA_SUCCESS;
}

static CUresult set_flags(CUdevice device, unsigned flags) {
  ON_PRIMARY();
  context->flags = flags;
  return CUDA_SUCCESS;
}

FORWARD(7000, cuDevicePrimaryCtxRetain, retain(retained, device), CUcontext *retained, CUdevice device)
FORWARD(7000, cuDevicePrimaryCtxRelease, release(device), CUdevice device)
FORWARD(11000, cuDevicePrimaryCtxRelease_v2, release(device), CUdevice device)
FORWARD(7000, cuDevicePrimaryCtxReset, reset(device), CUdevice device)
FORWARD(11000, cuDevicePrimaryCtxReset_v2, reset(device), CUdevice device)
FORWARD(7000, cuDevicePrimaryCtxSetFlags, set_flags(device, flags), CUdevice device, unsigned flags)
FORWARD(11000, cuDevicePrimaryCtxSetFlags_v2, set_flags(device, flags), CUdevice device, unsigned flags)

CUDA(7000, cuDevicePrimaryCtxGetState, CUdevice device, unsigned *flags, int *active) {
  ENTER();
  REQUIRE(flags && active);
  ON_PRIMARY();
  *flags = context->flags;
  return ANSWER(active, context->active);
}

// A card's resources are not divided here, so there is nothing to describe.
FORWARD(12040, cuDeviceGetDevResource, resource ? card_of(device, &type) : CUDA_ERROR_INVALID_VALUE, CUdevice device,
        CUdevResource *resource, CUdevResourceType type)
FORWARD(12040, cuDevResourceGenerateDesc, ANSWER(made, (CUdevResourceDesc)resources), CUdevResourceDesc *made,
        CUdevResource *resources, unsigned count)

static bool is_green(CUgreenCtx green) { return slab_holds(&contexts, green) && ((CUcontext)green)->parent; }

static CUresult green_new(CUgreenCtx *made, CUcontext primary) {
  LOCK();
  CUcontext green = slab_new(&contexts);
  if (!green) return CUDA_ERROR_OUT_OF_MEMORY;
  green->parent = primary;
  return ANSWER(made, (CUgreenCtx)green);
}

CUDA(12040, cuGreenCtxCreate, CUgreenCtx *made, CUdevResourceDesc resources, CUdevice device, unsigned flags) {
  ENTER();
  REQUIRE(made && resources);
  CUcontext primary;
  TRY(retain(&primary, device));
  CUresult result = green_new(made, primary);
  if (result) release(device);
  return result;
}

CUDA(12040, cuGreenCtxDestroy, CUgreenCtx green) {
  ENTER();
  LOCK();
  if (!is_green(green)) return CUDA_ERROR_INVALID_CONTEXT;
  CUcontext primary = ((CUcontext)green)->parent;
  slab_delete(&contexts, green);
  if (primary->retains && --primary->retains == 0) stop(primary);
  return CUDA_SUCCESS;
}

FORWARD(12040, cuCtxFromGreenCtx, is_green(green) ? ANSWER(context, (CUcontext)green) : CUDA_ERROR_INVALID_CONTEXT,
        CUcontext *context, CUgreenCtx green)

FORWARD(4000, cuCtxGetCurrent, ANSWER(context, top()), CUcontext *context)
FORWARD(4000, cuCtxPushCurrent_v2, push(context), CUcontext context)
FORWARD(4000, cuCtxPopCurrent_v2, pop(context), CUcontext *context)

CUDA(4000, cuCtxSetCurrent, CUcontext context) {
  ENTER();
  if (context && !slab_holds(&contexts, context)) return CUDA_ERROR_INVALID_CONTEXT;
  pop(NULL);
  return context ? push(context) : CUDA_SUCCESS;
}

static CUresult get_device(CUdevice *device, CUcontext context) {
  TRY(given_or_current(&context));
  return ANSWER(device, device_of(context->card));
}

FORWARD(2000, cuCtxGetDevice, get_device(device, NULL), CUdevice *device)
FORWARD(13000, cuCtxGetDevice_v2, get_device(device, context), CUdevice *device, CUcontext context)

CUDA(12000, cuCtxGetId, CUcontext context, unsigned long long *id) {
  ENTER();
  TRY(given_or_current(&context));
  return ANSWER(id, context->id);
}

CUDA(3020, cuCtxGetApiVersion, CUcontext context, unsigned *version) {
  ENTER();
  TRY(given_or_current(&context));
  return ANSWER(version, 3020);
}

static CUresult synchronize(CUcontext context) {
  LOCK();
  TRY(given_or_current(&context));
  if (capture_count) {
    EACH(struct CUstream_st, stream, streams) {
      if (stream->context == context) TRY(capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
    }
  }
  context_wait(context);
  pools_release();
  return CUDA_SUCCESS;
}

FORWARD(2000, cuCtxSynchronize, synchronize(NULL), void)
FORWARD(13000, cuCtxSynchronize_v2, synchronize(context), CUcontext context)

// A simulated card has no stream priorities, and cuda.h gives such a card the range 0 to 0.
CUDA(5050, cuCtxGetStreamPriorityRange, int *least, int *greatest) {
  ENTER();
  IN_CONTEXT();
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return CUDA_SUCCESS;
}
