// A seeded random walk over allocators, threads, contexts, devices and injected failures:
//   walk SEED STEPS SETTLES [FAILURE_PERCENT]
//
// Run it alone in a group whose limit is well below the free memory of each card. After every step the shim's books
// must cover the driver's truth, and no step may have grown past the limit. At SETTLES points, and at the end, it
// stands still until the two are equal. It prints its counts as JSON, or says which step broke which rule.
#include "judge.h"

#include <inttypes.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { THREADS = 4, HOLDINGS = 96, FLURRY_STEPS = 40, SETTLE_SECONDS = 20 };

static struct walker {
  pthread_t thread;
  sem_t go;
  struct holder holder;
  void (*job)(struct walker *);
} walkers[THREADS];

static sem_t done;
static struct holding holdings[HOLDINGS];
static atomic_bool taken[HOLDINGS];
static CUcontext contexts[MOST_DEVICES][2]; // the primary, and one that comes and goes
static struct figures last[MOST_DEVICES];
static int device_count;
static unsigned allocators = (1 << ALLOCATORS) - 1;
static uint64_t step, failure_percent = 12;
static char story[160]; // of the last step
static _Atomic uint64_t granted[ALLOCATORS], refused, injected, contexts_ended, settles;

#define TELL(holder, ...)                                                                                              \
  if ((holder)->alone) snprintf(story + strlen(story), sizeof story - strlen(story), __VA_ARGS__)

static void enter_context(struct holder *holder) {
  do {
    holder->device = pick(&holder->seed, device_count);
    holder->context = contexts[holder->device][pick(&holder->seed, 2)];
  } while (!holder->context);
  MUST(cuCtxSetCurrent(holder->context));
}

// Sometimes has one of the thread's next few driver calls fail, be it the walk's own or the shim's. Returns its code.
static CUresult plan_failure(struct holder *holder) {
  if (!fail_call || pick(&holder->seed, 100) >= failure_percent) return CUDA_SUCCESS;
  unsigned nth = 1 + pick(&holder->seed, 10);
  CUresult code = pick(&holder->seed, 2) ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY;
  TELL(holder, "call %u failing with %u, ", nth, code);
  fail_call(nth, code);
  return code;
}

// Leaves the thread's stream busy for its next steps. Only the simulator runs a kernel that has no code.
static void launch(struct holder *holder) {
  CUmodule module;
  CUfunction spin;
  uint64_t duration_ns = pick(&holder->seed, 300000);
  MUST(cuModuleLoadData(&module, "simulated"));
  MUST(cuModuleGetFunction(&spin, module, "spin"));
  MUST(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD, (void *[]){&duration_ns}, NULL));
  MUST(cuModuleUnload(module));
}

static void use_memory(struct walker *walker) {
  struct holder *holder = &walker->holder;
  unsigned index = pick(&holder->seed, HOLDINGS);
  if (atomic_exchange(&taken[index], true)) return;
  struct holding *holding = &holdings[index];
  enter_context(holder);
  TELL(holder, "on device %d, ", holder->device);
  if (fail_call && !pick(&holder->seed, 8)) launch(holder);
  CUresult planned = plan_failure(holder), result = CUDA_SUCCESS;
  if (!pick(&holder->seed, 10)) {
    TELL(holder, "tidy");
    tidy(holder);
  } else if (holding->bytes) {
    TELL(holder, "free %" PRIu64 " bytes (%s)", holding->bytes, allocator_names[holding->allocator]);
    let_go(holder, holding);
  } else {
    enum allocator allocator = pick_allocator(&holder->seed, allocators);
    uint64_t bytes = pick_size(&holder->seed, 80 * MIB);
    result = hold(holder, holding, allocator, bytes);
    TELL(holder, "allocate %" PRIu64 " bytes (%s) = %u", bytes, allocator_names[allocator], result);
    granted[allocator] += !result;
  }
  bool struck = planned && !fail_call(0, 0);
  injected += struck;
  refused += result == CUDA_ERROR_OUT_OF_MEMORY && !struck;
  if (result && result != CUDA_ERROR_OUT_OF_MEMORY && !(struck && result == planned))
    die("step %" PRIu64 " (%s): unexpected error %u", step, story, result);
  taken[index] = false;
}

static void flurry(struct walker *walker) {
  for (int i = 0; i < FLURRY_STEPS; i++) use_memory(walker);
}

static void forget(CUcontext *context) {
  for (unsigned i = 0; i < HOLDINGS; i++) forget_with_context(&holdings[i], *context);
  *context = NULL;
  contexts_ended++;
}

// A device always keeps one of its two, or NVML would not list the process there.
static void change_context(struct walker *walker) {
  struct holder *holder = &walker->holder;
  CUdevice device = pick(&holder->seed, device_count);
  bool primary = pick(&holder->seed, 2);
  CUcontext *context = &contexts[device][!primary], made;
  if (*context && !contexts[device][primary]) return;
  CUresult planned = plan_failure(holder);
  TELL(holder, "%s %s context on device %d", *context ? "end" : "make", primary ? "the primary" : "a", device);
  if (!*context) {
    if (!(primary ? cuda.cuDevicePrimaryCtxRetain(&made, device) : cuda.cuCtxCreate_v2(&made, 0, device)))
      *context = made;
  } else {
    if (primary && pick(&holder->seed, 2)) MUST(cuDevicePrimaryCtxReset_v2(device));
    if (primary) MUST(cuDevicePrimaryCtxRelease_v2(device));
    if (!primary) MUST(cuCtxDestroy_v2(*context));
    forget(context);
  }
  injected += planned && !fail_call(0, 0);
  MUST(cuCtxSetCurrent(NULL));
}

static void drop_all(struct walker *walker) {
  enter_context(&walker->holder);
  TELL(&walker->holder, "free everything");
  for (unsigned i = 0; i < HOLDINGS; i++) let_go(&walker->holder, &holdings[i]);
}

static void *serve(void *argument) {
  struct walker *walker = argument;
  for (;;) {
    while (sem_wait(&walker->go)) continue;
    if (!walker->job) return NULL;
    walker->job(walker);
    sem_post(&done);
  }
}

static void run(void (*job)(struct walker *), unsigned first, unsigned count) {
  snprintf(story, sizeof story, count > 1 ? "all threads at once" : "thread %u, ", first);
  for (struct walker *walker = &walkers[first]; walker < &walkers[first + count]; walker++) {
    walker->job = job;
    walker->holder.alone = count == 1;
    sem_post(&walker->go);
  }
  while (count) count -= !sem_wait(&done);
}

static void broken(const char *rule, CUdevice device, struct figures now) {
  die("step %" PRIu64 " (%s): %s on device %d: books %" PRIu64 ", truth %" PRIu64 ", limit %" PRIu64, step, story, rule,
      device, now.books_bytes, now.truth_bytes, now.limit_bytes);
}

// The books are shown only up to the limit.
static int64_t excess_of(struct figures now) {
  return now.books_bytes - (now.truth_bytes < now.limit_bytes ? now.truth_bytes : now.limit_bytes);
}

static void check(void) {
  for (CUdevice device = 0; device < device_count; device++) {
    struct figures now = judge_read(device);
    if (excess_of(now) < -(int64_t)now.slack_bytes) broken("the books are below the truth", device, now);
    if (now.truth_bytes > now.limit_bytes + now.slack_bytes && now.truth_bytes > last[device].truth_bytes)
      broken("use grew past the limit", device, now);
    last[device] = now;
  }
}

static void settle(void) {
  for (CUdevice device = 0; device < device_count; device++) {
    for (int waits = 0;; waits++, sleep_us(10000)) {
      last[device] = judge_read(device);
      if ((uint64_t)llabs(excess_of(last[device])) <= last[device].slack_bytes) break;
      if (waits == SETTLE_SECONDS * 100) broken("the books did not come to equal the truth", device, last[device]);
    }
  }
  settles++;
}

// No hook sees this, so the books may lag until they settle.
static void change_hidden_memory(uint64_t *seed) {
  static int64_t held_bytes[MOST_DEVICES];
  CUdevice device = pick(seed, device_count);
  int64_t change_bytes = pick(seed, 32) * PAGE - held_bytes[device];
  snprintf(story, sizeof story, "hidden memory changes by %" PRId64, change_bytes);
  if (!hidden_memory(last[device].card, change_bytes, pick(seed, 2))) held_bytes[device] += change_bytes;
}

static void start(uint64_t *seed) {
  start_cuda();
  MUST(cuDeviceGetCount(&device_count));
  if (device_count > MOST_DEVICES) device_count = MOST_DEVICES;
  for (CUdevice device = 0; device < device_count; device++)
    MUST(cuDevicePrimaryCtxRetain(&contexts[device][0], device));
  judge_start(device_count);
  // NVML's figure for a process may leave these out.
  if (!fail_call) allocators &= ~(1 << MANAGED | 1 << EXPORTED);
  sem_init(&done, 0, 0);
  for (struct walker *walker = walkers; walker < walkers + THREADS; walker++) {
    walker->holder.seed = pick(seed, UINT64_MAX);
    sem_init(&walker->go, 0, 0);
    if (pthread_create(&walker->thread, NULL, serve, walker)) die("walk: cannot start a thread");
  }
}

static void finish(void) {
  for (struct walker *walker = walkers; walker < walkers + THREADS; walker++) {
    walker->job = NULL;
    sem_post(&walker->go);
    pthread_join(walker->thread, NULL);
  }
  printf("{\"refused\":%" PRIu64 ",\"injected\":%" PRIu64 ",\"contextsEnded\":%" PRIu64 ",\"settles\":%" PRIu64,
         refused, injected, contexts_ended, settles);
  const char *before = ",\"granted\":{";
  for (unsigned i = 0; i < ALLOCATORS; i++) {
    if (!(allocators >> i & 1)) continue;
    printf("%s\"%s\":%" PRIu64, before, allocator_names[i], granted[i]);
    before = ",";
  }
  printf("}}\n");
}

int main(int count, char **arguments) {
  if (count != 4 && count != 5) die("usage: walk SEED STEPS SETTLES [FAILURE_PERCENT]");
  if (count == 5) failure_percent = strtoull(arguments[4], NULL, 10);
  uint64_t seed = strtoull(arguments[1], NULL, 10), steps = strtoull(arguments[2], NULL, 10);
  uint64_t period = steps / (strtoull(arguments[3], NULL, 10) + 1) + 1;
  start(&seed);
  check();
  settle();
  for (step = 1; step <= steps; step++) {
    uint64_t choice = pick(&seed, 1000);
    if (choice < 5) {
      run(flurry, 0, THREADS);
    } else {
      run(choice < 8 ? drop_all : choice < 25 ? change_context : use_memory, pick(&seed, THREADS), 1);
    }
    check();
    if (step % period) continue;
    if (hidden_memory && pick(&seed, 2)) change_hidden_memory(&seed);
    settle();
  }
  run(drop_all, 0, 1);
  check();
  settle();
  finish();
  return 0;
}
