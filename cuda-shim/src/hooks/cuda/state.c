// Initialisation, and finding the cards behind CUDA's ordinals.
#include "hooks/cuda/state.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/wiped.h"
#include "driver/copies.h"
#include "hooks/cuda/geometry.h"
#include "hooks/cuda/pools.h"
#include "pacing/pacing.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct cuda *cuda_region;

// Where NVML can't say, the index is what CUDA_VISIBLE_DEVICES calls the device.
static int index_without_nvml(CUdevice ordinal) {
  const char *list = environment_get(environ, "CUDA_VISIBLE_DEVICES");
  for (int i = 0; list && i < ordinal; i++)
    if ((list = strchr(list, ','))) list++;
  char *end = NULL;
  long index = list ? strtol(list, &end, 10) : 0;
  return list && end != list ? index : ordinal;
}

static enum join_status find_card(CUdevice ordinal, struct card **card) {
  CUuuid id;
  size_t bytes = 0;
  // Only the second form tells MIG slices apart.
  bool named = ANSWERED(cuDeviceGetUuid_v2(&id, ordinal)) || ANSWERED(cuDeviceGetUuid(&id, ordinal));
  if (!named || !ANSWERED(cuDeviceTotalMem_v2(&bytes, ordinal))) {
    log_line(LOG_ERROR, "the driver can't say which card device %d is; hide it (CUDA_VISIBLE_DEVICES), or reset it",
             ordinal);
    return JOIN_FAILED;
  }
  struct uuid uuid;
  memcpy(&uuid, &id, sizeof uuid);
  enum join_status status = quota_card(&uuid, bytes, index_without_nvml(ordinal), card);
  if (status != JOIN_OK) return status;
  quota_card_holds(*card, bytes);
  int mps = 0; // drivers before CUDA 12.3 don't say
  if (ANSWERED(cuDeviceGetAttribute(&mps, CU_DEVICE_ATTRIBUTE_MPS_ENABLED, ordinal)) && mps) quota_set_mps(*card);
  return JOIN_OK;
}

static void publish(struct cuda *cuda, struct card **cards, int count) {
  struct lock *lock = quota_lock();
  lock_take(lock);
  if (!cuda->ready) {
    cuda->lock = lock;
    cuda->gpu_count = count;
    for (int i = 0; i < count; i++)
      cuda->gpus[i] = (struct gpu){.card = cards[i],
                                   .ordinal = i,
                                   .is_unpaced = pacing_unpaced_flag(cards[i]),
                                   .page_bytes = USUAL_PAGE_BYTES,
                                   .pitch_bytes = USUAL_PITCH_BYTES,
                                   .graphs = {.gpu = &cuda->gpus[i], .kind = KIND_GRAPH}};
    quota_on_refresh(pools_refresh);
    STORE(&cuda->ready, true);
  }
  lock_drop(lock);
}

// Every card is entered, used or not, so that a process without the settings finds this one's limits on all of them.
COLD struct cuda *cuda_prepare(void) {
  int count;
  if (!driver_ready(LIBRARY_CUDA) || loaded()->disabled) return NULL;
  struct cuda *cuda = wiped_region((void **)&cuda_region, sizeof *cuda);
  if (!cuda || LOAD(&cuda->uncounted) || LOAD(&cuda->refused) || !ANSWERED(cuDeviceGetCount(&count))) return NULL;
  driver_keep(LIBRARY_CUDA);

  struct card *cards[LEDGER_DEVICES + 1]; // one too many makes quota_card say so
  enum join_status status = quota_join();
  count = min64(count, COUNT(cards));
  for (int i = 0; i < count && status == JOIN_OK; i++) status = find_card(i, &cards[i]);
  if (status == JOIN_OK) return publish(cuda, cards, min64(count, LEDGER_DEVICES)), cuda;
  STORE(status == JOIN_FAILED ? &cuda->refused : &cuda->uncounted, true);
  return NULL;
}

bool cuda_is_refused(void) { return LOAD(&cuda_region) && LOAD(&cuda_region->refused); }

bool cuda_has_contexts(void) {
  const struct cuda *cuda = LOAD(&cuda_region);
  for (unsigned i = 0; cuda && i < LOAD(&cuda->context_count); i++)
    if (LOAD(&cuda->contexts[i].handle)) return true;
  return false;
}

// A copy that another starts, to forward calls to it, is never the one in use.
static CUresult start_copy(struct copy *copy, unsigned int flags) {
  static __thread unsigned depth;
  depth++;
  CUresult result = copy->real.cuInit(flags);
  if (--depth || result != CUDA_SUCCESS) return result;
  STORE(&copy->has_started, true);
  // The hooks' own addresses lead to the copy in use, so they must be able to win it back. Any other has its entries.
  if (!LOAD(&driver_bound[LIBRARY_CUDA]) || (!copy->number && !cuda_has_contexts())) copy_use(copy);
  return result;
}

// The cards wait until they are needed: this may be NVML's own initialisation calling.
CUresult cuInit(unsigned int flags) {
  struct copy *copy = copy_take_called(LIBRARY_CUDA);
  CUresult result = copy ? start_copy(copy, flags) : CUDA_ERROR_NOT_FOUND;
  return result == CUDA_SUCCESS && quota_join() == JOIN_FAILED ? CUDA_ERROR_NOT_PERMITTED : result;
}

bool stream_is_idle(CUstream stream) {
  CUstreamCaptureMode mode = capture_relax();
  bool idle = stream_runs(stream) && driver.cuStreamQuery(stream) == CUDA_SUCCESS;
  capture_restore(mode);
  return idle;
}

void stream_await_idle(CUstream stream) {
  for (uint64_t start = now_ns(); !stream_is_idle(stream) && now_ns() - start < 100 * MILLISECOND;)
    sleep_ns(200 * MICROSECOND);
}

CUresult note_unknown_free(struct cuda *cuda, CUresult result) {
  if (LIKELY(result != CUDA_ERROR_INVALID_VALUE && result != CUDA_ERROR_INVALID_HANDLE) || !cuda->gpu_count)
    return result;
  struct context *context = context_current(cuda);
  quota_count((context ? context->gpu : cuda->gpus)->card, COUNT_BAD_FREES);
  return result;
}
