#include "workloads/common/random.h"
#include "workloads/optix/session.h"

#include <pthread.h>

// Ballast comes in blocks of a 32nd of the limit, and then of halves of that, down to a page.
enum { BALLAST_FRACTION = 32, BALLAST_BLOCKS = 128, PAGE_BYTES = 2 << 20 };

// The first is the one that is tried when there is room.
static const struct frame frames[] = {
    {.width = 320, .height = 240}, {.width = 640, .height = 480}, {.width = 1280, .height = 720}};

static struct {
  const struct optix_options *options;
  unsigned short random[3];
  struct block ballast[BALLAST_BLOCKS];
  unsigned ballast_count;
  pthread_rwlock_t gate; // held while a round's threads are started, so that they set off together
} run = {.gate = PTHREAD_RWLOCK_INITIALIZER};

static bool denoise(struct frame frame) {
  if (!session_check("cuCtxSetCurrent", cu.cuCtxSetCurrent(session.context)) ||
      !session_check("cuStreamCreate", cu.cuStreamCreate(&frame.stream, 0)))
    return false;
  bool done = (run.options->replay ? denoiser_replay : denoiser_run)(&frame);
  session_check("cuStreamDestroy", cu.cuStreamDestroy_v2(frame.stream));
  ADD(&session.result.denoisers, done);
  return done;
}

static void *denoise_near_limit(void *given) {
  struct frame frame = *(const struct frame *)given;
  frame.near_limit = true;
  pthread_rwlock_rdlock(&run.gate);
  pthread_rwlock_unlock(&run.gate);
  denoise(frame);
  return NULL;
}

static void denoise_on_many_threads(void) {
  pthread_t threads[OPTIX_THREADS_MAX];
  unsigned started = 0;
  pthread_rwlock_wrlock(&run.gate);
  for (; started < run.options->threads && started < OPTIX_THREADS_MAX; started++) {
    const struct frame *frame = &frames[nrand48(run.random) % COUNT(frames)];
    if (pthread_create(&threads[started], NULL, denoise_near_limit, (void *)frame) != 0) {
      session_end(VERDICT_UNAVAILABLE, "only %u threads could be started", started);
      break;
    }
  }
  pthread_rwlock_unlock(&run.gate);
  for (unsigned i = 0; i < started; i++) pthread_join(threads[i], NULL);
}

// Allocates until not a page more is given. Returns the bytes held.
static uint64_t fill(void) {
  for (uint64_t pages = session.limit_bytes / BALLAST_FRACTION / PAGE_BYTES + 1;
       pages > 0 && run.ballast_count < BALLAST_BLOCKS && !session_has_ended();) {
    struct block *block = &run.ballast[run.ballast_count];
    if (!session_allocate(block, pages * PAGE_BYTES)) pages /= 2;
    if (block->address) run.ballast_count++;
  }
  return session.held_bytes;
}

static void drain_to(uint64_t held_bytes) {
  while (run.ballast_count > 0 && session.held_bytes > held_bytes) session_free(&run.ballast[--run.ballast_count]);
}

static bool check_total(void) {
  size_t free_bytes, total_bytes;
  if (!session_check("cuMemGetInfo", cu.cuMemGetInfo_v2(&free_bytes, &total_bytes))) return false;
  if (!run.options->limit_bytes) session.limit_bytes = total_bytes;
  return total_bytes <= session.limit_bytes ||
         session_end(VERDICT_FAIL, "the limit did not hold: CUDA shows a total of %llu MiB, not %llu MiB",
                     in_mib(total_bytes), in_mib(session.limit_bytes));
}

static void run_rounds(void) {
  const struct optix_options *options = run.options;
  // The real driver may keep some of what OptiX made it load.
  uint64_t first_fill = 0, slack = options->replay ? 2 * PAGE_BYTES : session.limit_bytes / 8;

  for (unsigned round = 0; round < options->rounds && !session_has_ended(); round++) {
    uint64_t filled = fill();
    if (round == 0) first_fill = filled;
    if (filled + slack < first_fill)
      session_end(VERDICT_FAIL, "memory was lost: %llu MiB could be had at first, and then only %llu",
                  in_mib(first_fill), in_mib(filled));

    // The first round leaves no room at all, and the others up to half of it.
    drain_to(round == 0 ? filled : filled - (uint64_t)(erand48(run.random) * (double)filled / 2));
    if (!session_has_ended()) denoise_on_many_threads();
    drain_to(0);
    if (!session_has_ended() && !denoise(frames[0]))
      session_end(VERDICT_FAIL, "a denoiser was refused after all memory had been freed");
    if (options->prints_events) print_progress(round + 1, options->rounds);
  }
}

static bool start(void) {
  CUuuid uuid;
  if (!session_open() || !session_check("cuDeviceGetUuid", cu.cuDeviceGetUuid(&uuid, session.device))) return false;
  char text[UUID_TEXT];
  uuid_format(as_uuid(&uuid), text);
  if (run.options->prints_events) printf("{\"event\":\"device\",\"uuid\":\"%s\"}\n", text);
  return check_total() && (run.options->replay || denoiser_load()) && denoise(frames[0]);
}

struct optix_result optix_pressure(const struct optix_options *options) {
  session = (struct session){.limit_bytes = options->limit_bytes};
  run.options = options;
  seed_rand48(run.random, options->seed);
  if (start())
    run_rounds();
  else
    session_end(VERDICT_UNAVAILABLE,
                "there is no room for a context and one small denoiser. Raise the limit, or free memory on the card");
  session_close();
  return session.result;
}
