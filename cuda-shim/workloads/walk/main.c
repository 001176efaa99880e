// A seeded random walk over allocators, threads, contexts, devices and injected failures:
//   walk SEED STEPS SETTLES [FAILURE_PERCENT]
//
// Run it alone in a group whose limit is well below the free memory of each card. After every step the shim's charges
// must cover the driver's truth, and no step may have grown past the limit. At SETTLES points, and at the end, it
// stands still until the two are equal. It prints its counts as JSON, or says which step broke which rule.
#include "base/clock.h"
#include "workloads/walk/judge.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>

enum { THREADS = 4, ALLOCATIONS = 96, CONCURRENT_STEPS = 40, SETTLE_SECONDS = 20 };

static struct walker {
  pthread_t thread;
  sem_t go;
  struct caller caller;
  void (*job)(struct walker *);
} walkers[THREADS];

static sem_t done;
static struct allocation allocations[ALLOCATIONS];
static atomic_bool taken[ALLOCATIONS];
static CUcontext contexts[MOST_DEVICES][2]; // the primary, and one that comes and goes
static struct figures last[MOST_DEVICES];
static int device_count;
static unsigned allocators = (1 << ALLOCATORS) - 1;
static uint64_t step, failure_percent = 12;
static char step_text[160]; // what the last step did, for an error message
static _Atomic uint64_t granted[ALLOCATORS], refused, injected, contexts_ended, settles;

#define DESCRIBE(caller, ...)                                                                                          \
  if ((caller)->is_alone) snprintf(step_text + strlen(step_text), sizeof step_text - strlen(step_text), __VA_ARGS__)

static void enter_context(struct caller *caller) {
  do {
    caller->device = random_below(&caller->seed, device_count);
    caller->context = contexts[caller->device][random_below(&caller->seed, 2)];
  } while (!caller->context);
  RETRY(cuCtxSetCurrent(caller->context));
}

// Sometimes has one of the thread's next few driver calls fail, be it the walk's own or the shim's. Returns its code.
static CUresult plan_failure(struct caller *caller) {
  if (!fail_call || random_below(&caller->seed, 100) >= failure_percent) return CUDA_SUCCESS;
  unsigned nth = 1 + random_below(&caller->seed, 10);
  CUresult code = random_below(&caller->seed, 2) ? CUDA_ERROR_UNKNOWN : CUDA_ERROR_OUT_OF_MEMORY;
  DESCRIBE(caller, "call %u failing with %u, ", nth, code);
  fail_call(nth, code);
  return code;
}

// Leaves the thread's stream busy for its next steps. Only the simulator runs a kernel that has no code.
static void launch(struct caller *caller) {
  CUmodule module;
  CUfunction spin;
  uint64_t duration_ns = random_below(&caller->seed, 300000);
  RETRY(cuModuleLoadData(&module, "simulated"));
  RETRY(cuModuleGetFunction(&spin, module, "spin"));
  RETRY(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, CU_STREAM_PER_THREAD, (void *[]){&duration_ns}, NULL));
  RETRY(cuModuleUnload(module));
}

static void use_memory(struct walker *walker) {
  struct caller *caller = &walker->caller;
  unsigned index = random_below(&caller->seed, ALLOCATIONS);
  if (atomic_exchange(&taken[index], true)) return;
  struct allocation *allocation = &allocations[index];
  enter_context(caller);
  DESCRIBE(caller, "on device %d, ", caller->device);
  if (fail_call && !random_below(&caller->seed, 8)) launch(caller);
  CUresult planned = plan_failure(caller), result = CUDA_SUCCESS;
  if (!random_below(&caller->seed, 10)) {
    DESCRIBE(caller, "tidy");
    trim_at_random(caller);
  } else if (allocation->bytes) {
    DESCRIBE(caller, "free %" PRIu64 " bytes (%s)", allocation->bytes, allocator_names[allocation->allocator]);
    allocation_free(caller, allocation);
  } else {
    enum allocator allocator = random_allocator(&caller->seed, allocators);
    uint64_t bytes = random_size(&caller->seed, 80 * MiB);
    result = allocation_make(caller, allocation, allocator, bytes);
    DESCRIBE(caller, "allocate %" PRIu64 " bytes (%s) = %u", bytes, allocator_names[allocator], result);
    granted[allocator] += !result;
  }
  bool was_injected = planned && !fail_call(0, 0);
  injected += was_injected;
  refused += result == CUDA_ERROR_OUT_OF_MEMORY && !was_injected;
  if (result && result != CUDA_ERROR_OUT_OF_MEMORY && !(was_injected && result == planned))
    quit(1, "step %" PRIu64 " (%s): unexpected error %u", step, step_text, result);
  taken[index] = false;
}

static void use_memory_repeatedly(struct walker *walker) {
  for (int i = 0; i < CONCURRENT_STEPS; i++) use_memory(walker);
}

static void forget_context(CUcontext *context) {
  for (unsigned i = 0; i < ALLOCATIONS; i++) allocation_forget_with(&allocations[i], *context);
  *context = NULL;
  contexts_ended++;
}

// A device always keeps one of its two, or NVML would not list the process there.
static void change_context(struct walker *walker) {
  struct caller *caller = &walker->caller;
  CUdevice device = random_below(&caller->seed, device_count);
  bool primary = random_below(&caller->seed, 2);
  CUcontext *context = &contexts[device][!primary], made;
  if (*context && !contexts[device][primary]) return;
  CUresult planned = plan_failure(caller);
  DESCRIBE(caller, "%s %s context on device %d", *context ? "end" : "make", primary ? "the primary" : "a", device);
  if (!*context) {
    if (!(primary ? cu.cuDevicePrimaryCtxRetain(&made, device) : cu.cuCtxCreate_v2(&made, 0, device))) *context = made;
  } else {
    if (primary && random_below(&caller->seed, 2)) RETRY(cuDevicePrimaryCtxReset_v2(device));
    if (primary) RETRY(cuDevicePrimaryCtxRelease_v2(device));
    if (!primary) RETRY(cuCtxDestroy_v2(*context));
    forget_context(context);
  }
  injected += planned && !fail_call(0, 0);
  RETRY(cuCtxSetCurrent(NULL));
}

static void free_all(struct walker *walker) {
  enter_context(&walker->caller);
  DESCRIBE(&walker->caller, "free everything");
  for (unsigned i = 0; i < ALLOCATIONS; i++) allocation_free(&walker->caller, &allocations[i]);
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
  snprintf(step_text, sizeof step_text, count > 1 ? "all threads at once" : "thread %u, ", first);
  for (struct walker *walker = &walkers[first]; walker < &walkers[first + count]; walker++) {
    walker->job = job;
    walker->caller.is_alone = count == 1;
    sem_post(&walker->go);
  }
  while (count) count -= !sem_wait(&done);
}

static void fail_rule(const char *rule, CUdevice device, struct figures now) {
  quit(1, "step %" PRIu64 " (%s): %s on device %d: charged %" PRIu64 ", truth %" PRIu64 ", limit %" PRIu64, step,
       step_text, rule, device, now.charged_bytes, now.truth_bytes, now.limit_bytes);
}

// Charges are shown only up to the limit.
static int64_t excess_of(struct figures now) { return now.charged_bytes - min64(now.truth_bytes, now.limit_bytes); }

static void check(void) {
  for (CUdevice device = 0; device < device_count; device++) {
    struct figures now = judge_read(device);
    if (excess_of(now) < -(int64_t)now.slack_bytes) fail_rule("the charges are below the truth", device, now);
    if (now.truth_bytes > now.limit_bytes + now.slack_bytes && now.truth_bytes > last[device].truth_bytes)
      fail_rule("use grew past the limit", device, now);
    last[device] = now;
  }
}

static void settle(void) {
  for (CUdevice device = 0; device < device_count; device++) {
    for (int waits = 0;; waits++, sleep_ns(10 * MILLISECOND)) {
      last[device] = judge_read(device);
      if ((uint64_t)llabs(excess_of(last[device])) <= last[device].slack_bytes) break;
      if (waits == SETTLE_SECONDS * 100) fail_rule("the charges did not come to equal the truth", device, last[device]);
    }
  }
  settles++;
}

// No hook sees this, so the charges may lag until they settle.
static void change_hidden_memory(uint64_t *seed) {
  static int64_t held_bytes[MOST_DEVICES];
  CUdevice device = random_below(seed, device_count);
  int64_t change_bytes = random_below(seed, 32) * PAGE - held_bytes[device];
  snprintf(step_text, sizeof step_text, "hidden memory changes by %" PRId64, change_bytes);
  if (!hidden_memory(last[device].card, change_bytes, random_below(seed, 2))) held_bytes[device] += change_bytes;
}

static void start(uint64_t *seed) {
  allocations_start();
  RETRY(cuDeviceGetCount(&device_count));
  if (device_count > MOST_DEVICES) device_count = MOST_DEVICES;
  for (CUdevice device = 0; device < device_count; device++)
    RETRY(cuDevicePrimaryCtxRetain(&contexts[device][0], device));
  judge_start(device_count);
  // NVML's figure for a process may leave these out.
  if (!fail_call) allocators &= ~(1 << MANAGED | 1 << EXPORTED);
  sem_init(&done, 0, 0);
  for (struct walker *walker = walkers; walker < walkers + THREADS; walker++) {
    walker->caller.seed = random_below(seed, UINT64_MAX);
    sem_init(&walker->go, 0, 0);
    if (pthread_create(&walker->thread, NULL, serve, walker)) quit(1, "walk: cannot start a thread");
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
  if (count != 4 && count != 5) quit(1, "usage: walk SEED STEPS SETTLES [FAILURE_PERCENT]");
  if (count == 5) failure_percent = strtoull(arguments[4], NULL, 10);
  uint64_t seed = strtoull(arguments[1], NULL, 10), steps = strtoull(arguments[2], NULL, 10);
  uint64_t period = steps / (strtoull(arguments[3], NULL, 10) + 1) + 1;
  start(&seed);
  check();
  settle();
  for (step = 1; step <= steps; step++) {
    uint64_t choice = random_below(&seed, 1000);
    if (choice < 5) {
      run(use_memory_repeatedly, 0, THREADS);
    } else {
      run(choice < 8 ? free_all : choice < 25 ? change_context : use_memory, random_below(&seed, THREADS), 1);
    }
    check();
    if (step % period) continue;
    if (hidden_memory && random_below(&seed, 2)) change_hidden_memory(&seed);
    settle();
  }
  run(free_all, 0, 1);
  check();
  settle();
  finish();
  return 0;
}
