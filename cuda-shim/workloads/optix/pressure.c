#include "workloads/optix/denoiser.h"

#include <inttypes.h>
#include <stdlib.h>

// Ballast comes in blocks of a 32nd of the limit, and then of halves of that, down to a page.
enum { BALLAST_FRACTION = 32, BALLAST_BLOCKS = 128, PAGE_BYTES = 2 << 20 };

static const struct frame frames[] = {
    {.width = 320, .height = 240}, {.width = 640, .height = 480}, {.width = 1280, .height = 720}};

struct run {
  struct session session;
  const struct optix_options *options;
  unsigned short random[3];
  struct block ballast[BALLAST_BLOCKS];
  unsigned ballast_count;
  pthread_rwlock_t gate; // held while a round's threads are started, so that they set off together
};

struct worker {
  struct run *run;
  struct frame frame;
  pthread_t thread;
  bool done;
};

static bool denoise(struct run *run, struct frame frame) {
  struct session *session = &run->session;
  if (!session_check(session, "cuCtxSetCurrent", session->context_set(session->context)) ||
      !session_check(session, "cuStreamCreate", session->stream_create(&frame.stream, 0)))
    return false;
  bool done = (run->options->replay ? denoiser_replay : denoiser_run)(session, &frame);
  session_check(session, "cuStreamDestroy", session->stream_destroy(frame.stream));
  return done;
}

static void *work(void *argument) {
  struct worker *worker = argument;
  pthread_rwlock_rdlock(&worker->run->gate);
  pthread_rwlock_unlock(&worker->run->gate);
  worker->done = denoise(worker->run, worker->frame);
  return NULL;
}

static void denoise_on_many_threads(struct run *run) {
  struct worker workers[OPTIX_THREADS_MAX];
  unsigned started = 0;
  pthread_rwlock_wrlock(&run->gate);
  for (; started < run->options->threads && started < OPTIX_THREADS_MAX; started++) {
    struct worker *worker = &workers[started];
    *worker = (struct worker){.run = run, .frame = frames[nrand48(run->random) % (sizeof frames / sizeof *frames)]};
    worker->frame.near_limit = true;
    if (pthread_create(&worker->thread, NULL, work, worker) != 0) {
      session_end(&run->session, OPTIX_UNAVAILABLE, "only %u threads could be started", started);
      break;
    }
  }
  pthread_rwlock_unlock(&run->gate);
  for (unsigned i = 0; i < started; i++) {
    pthread_join(workers[i].thread, NULL);
    run->session.result->denoisers += workers[i].done;
  }
}

// Allocates until not a page more is given. Returns the bytes held.
static uint64_t fill(struct run *run) {
  struct session *session = &run->session;
  for (uint64_t pages = session->limit_bytes / BALLAST_FRACTION / PAGE_BYTES + 1;
       pages > 0 && run->ballast_count < BALLAST_BLOCKS && !session_has_ended(session);) {
    struct block *block = &run->ballast[run->ballast_count];
    if (!session_allocate(session, block, pages * PAGE_BYTES)) pages /= 2;
    if (block->address) run->ballast_count++;
  }
  return session->held_bytes;
}

static void drain_to(struct run *run, uint64_t held_bytes) {
  while (run->ballast_count > 0 && run->session.held_bytes > held_bytes)
    session_free(&run->session, &run->ballast[--run->ballast_count]);
}

static bool denoise_with_room(struct run *run) {
  bool done = denoise(run, frames[0]);
  run->session.result->denoisers += done;
  return done;
}

static bool check_total(struct run *run) {
  struct session *session = &run->session;
  size_t free_bytes, total_bytes;
  if (!session_check(session, "cuMemGetInfo", session->memory_info(&free_bytes, &total_bytes))) return false;
  if (!run->options->limit_bytes) session->limit_bytes = total_bytes;
  return total_bytes <= session->limit_bytes ||
         session_end(session, OPTIX_FAIL,
                     "the limit did not hold: CUDA shows a total of %" PRIu64 " MiB, not %" PRIu64 " MiB",
                     total_bytes / MIB, session->limit_bytes / MIB);
}

static void run_rounds(struct run *run) {
  struct session *session = &run->session;
  const struct optix_options *options = run->options;
  // The real driver may keep some of what OptiX made it load.
  uint64_t first_fill = 0, slack = options->replay ? 2 * PAGE_BYTES : session->limit_bytes / 8;

  for (unsigned round = 0; round < options->rounds && !session_has_ended(session); round++) {
    uint64_t filled = fill(run);
    if (round == 0) first_fill = filled;
    if (filled + slack < first_fill)
      session_end(session, OPTIX_FAIL, "memory was lost: %" PRIu64 " MiB could be had at first, and then only %" PRIu64,
                  first_fill / MIB, filled / MIB);

    // The first round leaves no room at all, and the others up to half of it.
    drain_to(run, round == 0 ? filled : filled - (uint64_t)(erand48(run->random) * (double)filled / 2));
    if (!session_has_ended(session)) denoise_on_many_threads(run);
    drain_to(run, 0);
    if (!session_has_ended(session) && !denoise_with_room(run))
      session_end(session, OPTIX_FAIL, "a denoiser was refused after all memory had been freed");
    if (options->on_progress) options->on_progress(round + 1, options->rounds);
  }
}

static bool start(struct run *run) {
  struct session *session = &run->session;
  unsigned char uuid[16];
  if (!session_open(session) || !session_check(session, "cuDeviceGetUuid", session->device_uuid(uuid, session->device)))
    return false;
  if (run->options->on_device) run->options->on_device(uuid);
  return check_total(run) && (run->options->replay || denoiser_load(session)) && denoise_with_room(run);
}

void optix_pressure(const struct optix_options *options, struct optix_result *result) {
  *result = (struct optix_result){0};
  struct run run = {
      .session = {.limit_bytes = options->limit_bytes, .lock = PTHREAD_MUTEX_INITIALIZER, .result = result},
      .options = options,
      .random = {0x330e, (unsigned short)options->seed, (unsigned short)(options->seed >> 16)},
      .gate = PTHREAD_RWLOCK_INITIALIZER,
  };
  if (start(&run))
    run_rounds(&run);
  else
    session_end(&run.session, OPTIX_UNAVAILABLE,
                "there is no room for a context and one small denoiser. Raise the limit, or free memory on the card");
  session_close(&run.session);
}
