// Runs a timed call in several threads and processes at once, beside processes that only hold a context.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workloads/bench/bench.h"

enum { MAX_WORKERS = 2048, MAX_THREADS = 64, CONTEND_NS = 150000000 };

// Shared by all the processes.
static struct {
  pthread_barrier_t start;
  uint32_t ready, joined, finished;
  double cpu_ns[MAX_WORKERS], wall_ns[MAX_WORKERS], p99_ns[MAX_WORKERS];
} * shared;

static const struct call *call;
static uint64_t workers, threads;
static CUcontext context;

static void *run_worker(void *unused) {
  MUST(cu.cuCtxSetCurrent(context));
  struct worker worker = {.stream = driver_stream(), .block.bytes = option("bytes", 4 * KiB)};
  uint32_t index = ADD(&shared->joined, 1) - 1;
  pthread_barrier_wait(&shared->start);

  uint64_t repeats = option("repeats", 0), deadline_ns = now_ns() + CONTEND_NS;
  struct timing timing =
      repeats ? time_batch(call, &worker, repeats) : time_call(call, &worker, option("budget-us", 10000) * 1000);
  shared->cpu_ns[index] = timing.cpu_ns;
  shared->wall_ns[index] = timing.wall_ns;
  shared->p99_ns[index] = timing.p99_ns;

  // The last workers should meet as much contention as the first, but an unfair lock would starve them for ever.
  ADD(&shared->finished, 1);
  while (LOAD(&shared->finished) < workers && now_ns() < deadline_ns) call->repeat(&worker, 16);
  return unused;
}

static void run_workers(void) {
  context = driver_start();
  if (call->prepare) call->prepare();
  pthread_t others[MAX_THREADS];
  for (uint64_t i = 1; i < threads; i++) MUST(pthread_create(&others[i], NULL, run_worker, NULL));
  run_worker(NULL);
  for (uint64_t i = 1; i < threads; i++) MUST(pthread_join(others[i], NULL));
}

static void hold_contexts(void) {
  driver_open();
  for (uint64_t card = option("cards", 1); card--;) {
    driver_enter((int)card);
    allocate_live_blocks(1, NULL);
  }
  ADD(&shared->ready, 1);
  pthread_barrier_wait(&shared->start);
}

// The others would wait for it for ever, so the run ends as the child did.
static void on_child_exit(int number) {
  int status;
  (void)number;
  if (waitpid(-1, &status, WNOHANG) <= 0) return;
  if (WIFSIGNALED(status)) raise(WTERMSIG(status));
  _exit(1);
}

static void start_children(uint64_t count, void (*run)(void)) {
  pid_t parent = getpid();
  while (count--) {
    pid_t pid = fork();
    MUST(pid < 0);
    if (pid) continue;
    quit_with_parent();
    if (getppid() != parent) _exit(1);
    run();
    for (;;) pause();
  }
}

static void prepare_children(uint64_t count) {
  shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  MUST(shared == MAP_FAILED);
  pthread_barrierattr_t attributes;
  pthread_barrierattr_init(&attributes);
  pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  MUST(pthread_barrier_init(&shared->start, &attributes, (unsigned)count));

  signal(SIGCHLD, on_child_exit);
}

// Waits for their contexts, since what follows may fill the card.
static void start_idle_processes(uint64_t count) {
  start_children(count, hold_contexts);
  while (LOAD(&shared->ready) < count) sleep_ns(MILLISECOND);
}

void add_idle_processes(uint64_t count) {
  if (count > MAX_WORKERS) quit(2, "a run has at most %d processes", MAX_WORKERS);
  if (!count) return;
  prepare_children(count);
  start_idle_processes(count);
}

void job_stand(void) {
  uint64_t processes = option("processes", 1);
  if (!processes || processes > MAX_WORKERS) quit(2, "processes must be 1 to %d", MAX_WORKERS);
  prepare_children(processes);
  start_children(processes - 1, hold_contexts);
  hold_contexts();
  printf("{\"processes\":%u}\n", (unsigned)processes);
  wait_for_end_of_input();
}

void job_time(const char *call_name) {
  call = call_named(call_name);
  uint64_t processes = option("processes", 1), idle = option("idle", 0);
  threads = option("threads", 1);
  workers = times(processes, threads);
  if (!workers || threads > MAX_THREADS || plus(workers, idle) > MAX_WORKERS)
    quit(2, "a run has 1 to %d threads a process, and at most %d in all", MAX_THREADS, MAX_WORKERS);

  prepare_children(workers + idle);
  start_idle_processes(idle);
  start_children(processes - 1, run_workers);
  run_workers();
  while (LOAD(&shared->finished) < workers) sleep_ns(MILLISECOND);

  printf("{\"cpuNs\":%.2f,\"wallNs\":%.2f,\"p99Ns\":%.0f", quantile(shared->cpu_ns, workers, 0.5),
         quantile(shared->wall_ns, workers, 0.5), quantile(shared->p99_ns, workers, 0.5));
  end_with_limit_check();
}
