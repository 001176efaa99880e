// One process of the churn workload: churn SEED THREADS ALLOCATOR…
//
// It makes a context on its first device, then obeys commands on stdin. It answers the start, and each command, with a
// line of JSON: its counts so far, the free memory that it is shown, and a CUDA result.
//   scramble BYTES  every thread allocates and frees, asking for up to so much at a time
//   mix BYTES       the same, with no managed memory
//   pages BYTES     like scramble, but in whole pages and only with allocators whose cost is exact
//   share BYTES     like that, but each thread keeps within so much in all, and nearly fills it
//   rest, drop      the threads stand still, having kept or freed what they hold
//   ping            answers once every thread has taken another step
//   probe BYTES     allocates and frees one block
#include "holdings.h"

#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

enum { MOST_THREADS = 64, HOLDINGS = 8 };
enum mode { REST, DROP, SCRAMBLE, MIX, PAGES, SHARE, QUIT, MODES };
static const char *const mode_names[MODES] = {"rest", "drop", "scramble", "mix", "pages", "share", "quit"};

static struct worker {
  pthread_t thread;
  struct holder holder;
  struct holding holdings[HOLDINGS];
  unsigned obeyed; // the last order that it has taken a step under
} workers[MOST_THREADS];

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct order {
  unsigned number;
  enum mode mode;
  uint64_t bytes;
} order;

static unsigned allocators, thread_count;
static _Atomic uint64_t granted, refused, refused_in_share;

static bool is_exact(enum mode mode) { return mode == PAGES || mode == SHARE; }

static uint64_t size_for(struct worker *worker, struct order now) {
  uint64_t *seed = &worker->holder.seed, left = now.bytes;
  if (!is_exact(now.mode)) return pick_size(seed, now.bytes);
  for (unsigned i = 0; now.mode == SHARE && i < HOLDINGS; i++) left -= worker->holdings[i].bytes;
  if (left < PAGE) return 0;
  return (now.mode == SHARE && pick(seed, 2) ? left / PAGE : 1 + pick(seed, left / PAGE)) * PAGE;
}

// False if it was refused.
static bool step(struct worker *worker, struct order now) {
  struct holder *holder = &worker->holder;
  struct holding *holding = &worker->holdings[pick(&holder->seed, HOLDINGS)];
  if (!is_exact(now.mode) && !pick(&holder->seed, 16)) tidy(holder);
  let_go(holder, holding);
  uint64_t bytes = size_for(worker, now);
  if (!bytes) return true;
  unsigned mask = is_exact(now.mode) ? allocators & EXACT_ALLOCATORS : allocators;
  if (now.mode == MIX) mask &= ~(1u << MANAGED);
  enum allocator allocator = pick_allocator(&holder->seed, mask ? mask : 1 << LINEAR);
  CUresult result = hold(holder, holding, allocator, bytes);
  if (result && result != CUDA_ERROR_OUT_OF_MEMORY)
    die("%" PRIu64 " bytes (%s) failed with error %u", bytes, allocator_names[allocator], result);
  ++*(result ? &refused : &granted);
  if (result && now.mode == SHARE) refused_in_share++;
  return !result;
}

static void *work(void *argument) {
  struct worker *worker = argument;
  MUST(cuCtxSetCurrent(worker->holder.context));
  for (struct order now = {0}; now.mode != QUIT;) {
    pthread_mutex_lock(&mutex);
    if (worker->obeyed != now.number) pthread_cond_broadcast(&changed);
    worker->obeyed = now.number;
    while (order.number == now.number && now.mode <= DROP) pthread_cond_wait(&changed, &mutex);
    now = order;
    pthread_mutex_unlock(&mutex);

    if (now.mode == DROP || now.mode == QUIT) {
      for (unsigned i = 0; i < HOLDINGS; i++) let_go(&worker->holder, &worker->holdings[i]);
      trim_all(&worker->holder);
    } else if (now.mode != REST) {
      // Pauses leave the processors room for whoever gives the orders, and a refused program does not ask again at
      // once.
      if (!step(worker, now) || !pick(&worker->holder.seed, 16)) sleep_us(pick(&worker->holder.seed, 10000));
    }
  }
  return NULL;
}

static void command(enum mode mode, uint64_t bytes) {
  pthread_mutex_lock(&mutex);
  order = (struct order){order.number + 1, mode, bytes};
  pthread_cond_broadcast(&changed);
  for (unsigned i = 0; mode != QUIT && i < thread_count; i++)
    while (workers[i].obeyed != order.number) pthread_cond_wait(&changed, &mutex);
  pthread_mutex_unlock(&mutex);
}

static unsigned find_word(const char *word, const char *const *words, unsigned count) {
  for (unsigned i = 0; i < count; i++)
    if (!strcmp(word, words[i])) return i;
  die("churn: \"%s\" means nothing here", word);
}

static CUresult obey(const char *word, uint64_t bytes) {
  if (!strcmp(word, "probe")) {
    CUdeviceptr pointer;
    CUresult result = cuda.cuMemAlloc_v2(&pointer, bytes);
    if (!result) MUST(cuMemFree_v2(pointer));
    return result;
  }
  if (!strcmp(word, "ping")) {
    command(order.mode, order.bytes);
  } else {
    command(find_word(word, mode_names, QUIT), bytes);
  }
  return CUDA_SUCCESS;
}

static void answer(CUresult result) {
  size_t free_bytes = 0, total_bytes;
  cuda.cuMemGetInfo_v2(&free_bytes, &total_bytes);
  printf("{\"result\":%u,\"freeBytes\":%zu,\"granted\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"refusedInShare\":%" PRIu64
         "}\n",
         result, free_bytes, granted, refused, refused_in_share);
  fflush(stdout);
}

int main(int count, char **arguments) {
  prctl(PR_SET_PDEATHSIG, SIGKILL); // it may be stopped when its parent goes
  if (count < 4 || (thread_count = atoi(arguments[2])) < 1 || thread_count > MOST_THREADS)
    die("usage: churn SEED THREADS ALLOCATOR..., with 1 to %d threads", MOST_THREADS);
  for (int i = 3; i < count; i++) allocators |= 1u << find_word(arguments[i], allocator_names, ALLOCATORS);

  start_cuda();
  CUcontext context;
  CUresult result = cuda.cuDevicePrimaryCtxRetain(&context, 0);
  if (!result) MUST(cuCtxSetCurrent(context));
  answer(result);
  if (result) return 0;

  uint64_t seed = strtoull(arguments[1], NULL, 10);
  for (unsigned i = 0; i < thread_count; i++) {
    workers[i].holder = (struct holder){.seed = pick(&seed, UINT64_MAX), .context = context};
    if (pthread_create(&workers[i].thread, NULL, work, &workers[i])) die("churn: cannot start a thread");
  }
  for (char line[64]; fgets(line, sizeof line, stdin);) {
    char word[16] = "";
    uint64_t bytes = PAGE;
    sscanf(line, "%15s %" SCNu64, word, &bytes);
    answer(obey(word, bytes ? bytes : 1));
  }
  command(QUIT, 0);
  for (unsigned i = 0; i < thread_count; i++) pthread_join(workers[i].thread, NULL);
  return 0;
}
