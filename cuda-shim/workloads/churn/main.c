// One process of the churn workload: churn SEED THREADS ALLOCATOR…
//
// It makes a context on its first device, then runs commands on stdin. It answers the start, and each command, with a
// line of JSON: its counts so far, the free memory that it is shown, and a CUDA result.
//   scramble BYTES  every thread allocates and frees, asking for up to so much at a time
//   mix BYTES       the same, with no managed memory
//   pages BYTES     like scramble, but in whole pages and only with allocators whose cost is exact
//   within BYTES    like that, but each thread keeps within so much in all, and nearly fills it
//   rest, drop      the threads stand still, having kept or freed what they hold
//   ping            answers once every thread has taken another step
//   probe BYTES     allocates and frees one block
#include "base/clock.h"
#include "workloads/common/allocations.h"
#include "workloads/common/options.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_THREADS = 64, ALLOCATIONS = 8 };
enum mode { REST, DROP, SCRAMBLE, MIX, PAGES, WITHIN, QUIT, MODES };
static const char *const mode_names[MODES] = {"rest", "drop", "scramble", "mix", "pages", "within", "quit"};

static struct worker {
  pthread_t thread;
  struct caller caller;
  struct allocation allocations[ALLOCATIONS];
  unsigned acknowledged; // the number of the last command that it has taken a step under
} workers[MOST_THREADS];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct command {
  unsigned number;
  enum mode mode;
  uint64_t bytes;
} latest;

static unsigned allocators, thread_count;
static _Atomic uint64_t granted, refused, refused_within;

static bool is_exact(enum mode mode) { return mode == PAGES || mode == WITHIN; }

static uint64_t size_for(struct worker *worker, struct command now) {
  uint64_t *seed = &worker->caller.seed, left = now.bytes;
  if (!is_exact(now.mode)) return random_size(seed, now.bytes);
  for (unsigned i = 0; now.mode == WITHIN && i < ALLOCATIONS; i++) left -= worker->allocations[i].bytes;
  if (left < PAGE) return 0;
  return (now.mode == WITHIN && random_below(seed, 2) ? left / PAGE : 1 + random_below(seed, left / PAGE)) * PAGE;
}

// False if it was refused.
static bool step(struct worker *worker, struct command now) {
  struct caller *caller = &worker->caller;
  struct allocation *allocation = &worker->allocations[random_below(&caller->seed, ALLOCATIONS)];
  if (!is_exact(now.mode) && !random_below(&caller->seed, 16)) trim_at_random(caller);
  allocation_free(caller, allocation);
  uint64_t bytes = size_for(worker, now);
  if (!bytes) return true;
  unsigned mask = is_exact(now.mode) ? allocators & EXACT_ALLOCATORS : allocators;
  if (now.mode == MIX) mask &= ~(1u << MANAGED);
  enum allocator allocator = random_allocator(&caller->seed, mask ? mask : 1 << LINEAR);
  CUresult result = allocation_make(caller, allocation, allocator, bytes);
  if (result && result != CUDA_ERROR_OUT_OF_MEMORY)
    quit(1, "%" PRIu64 " bytes (%s) failed with error %u", bytes, allocator_names[allocator], result);
  ++*(result ? &refused : &granted);
  if (result && now.mode == WITHIN) refused_within++;
  return !result;
}

static void *work(void *argument) {
  struct worker *worker = argument;
  struct caller *caller = &worker->caller;
  RETRY(cuCtxSetCurrent(caller->context));
  for (struct command now = {0}; now.mode != QUIT;) {
    pthread_mutex_lock(&mutex);
    if (worker->acknowledged != now.number) pthread_cond_broadcast(&changed);
    worker->acknowledged = now.number;
    while (latest.number == now.number && now.mode <= DROP) pthread_cond_wait(&changed, &mutex);
    now = latest;
    pthread_mutex_unlock(&mutex);

    if (now.mode == DROP || now.mode == QUIT) {
      for (unsigned i = 0; i < ALLOCATIONS; i++) allocation_free(caller, &worker->allocations[i]);
      trim_all(caller);
    } else if (now.mode != REST) {
      // Pauses leave CPU time for the parent, and a real program does not ask again at once after a refusal.
      if (!step(worker, now) || !random_below(&caller->seed, 16))
        sleep_ns(random_below(&caller->seed, 10000) * MICROSECOND);
    }
  }
  return NULL;
}

static void broadcast(enum mode mode, uint64_t bytes) {
  pthread_mutex_lock(&mutex);
  latest = (struct command){latest.number + 1, mode, bytes};
  pthread_cond_broadcast(&changed);
  for (unsigned i = 0; mode != QUIT && i < thread_count; i++)
    while (workers[i].acknowledged != latest.number) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
}

static unsigned place_of(const char *word, const char *const *words, unsigned count) {
  unsigned place = find_word(word, words, count);
  if (place == count) quit(1, "churn: \"%s\" means nothing here", word);
  return place;
}

static CUresult run_command(const char *word, uint64_t bytes) {
  if (!strcmp(word, "probe")) {
    CUdeviceptr pointer;
    CUresult result = cu.cuMemAlloc_v2(&pointer, bytes);
    if (!result) RETRY(cuMemFree_v2(pointer));
    return result;
  }
  if (!strcmp(word, "ping")) {
    broadcast(latest.mode, latest.bytes);
  } else {
    broadcast(place_of(word, mode_names, QUIT), bytes);
  }
  return CUDA_SUCCESS;
}

static void answer(CUresult result) {
  size_t free_bytes = 0, total_bytes;
  cu.cuMemGetInfo_v2(&free_bytes, &total_bytes);
  printf("{\"result\":%u,\"freeBytes\":%zu,\"granted\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"refusedWithin\":%" PRIu64
         "}\n",
         result, free_bytes, granted, refused, refused_within);
  fflush(stdout);
}

int main(int count, char **arguments) {
  quit_with_parent();
  if (count < 4 || (thread_count = atoi(arguments[2])) < 1 || thread_count > MOST_THREADS)
    quit(1, "usage: churn SEED THREADS ALLOCATOR..., with 1 to %d threads", MOST_THREADS);
  for (int i = 3; i < count; i++) allocators |= 1u << place_of(arguments[i], allocator_names, ALLOCATORS);

  allocations_start();
  CUcontext context;
  CUresult result = cu.cuDevicePrimaryCtxRetain(&context, 0);
  if (!result) RETRY(cuCtxSetCurrent(context));
  answer(result);
  if (result) return 0;

  uint64_t seed = strtoull(arguments[1], NULL, 10);
  for (unsigned i = 0; i < thread_count; i++) {
    workers[i].caller = (struct caller){.seed = random_below(&seed, UINT64_MAX), .context = context};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i])) quit(1, "churn: cannot start a thread");
  }
  for (char line[64]; fgets(line, sizeof line, stdin);) {
    char word[16] = "";
    uint64_t bytes = PAGE;
    sscanf(line, "%15s %" SCNu64, word, &bytes);
    answer(run_command(word, bytes ? bytes : 1));
  }
  broadcast(QUIT, 0);
  for (unsigned i = 0; i < thread_count; i++) pthread_join(workers[i].thread, NULL);
  return 0;
}
