// Runs a timed call in several threads and processes at once, beside processes that only hold a context.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workloads/bench/bench.h"

enum { MAX_LANES = 2048, MAX_THREADS = 64, CONTEND_NS = 150000000 };

// Shared by all the processes.
static struct crowd {
  pthread_barrier_t start;
  uint32_t standing, joined, finished;
  double cpu_ns[MAX_LANES], wall_ns[MAX_LANES], p99_ns[MAX_LANES];
} * crowd;

static const struct call *call;
static uint64_t lanes, threads;
static void *context;

static void *run_lane(void *unused) {
  MUST(cu.cuCtxSetCurrent(context));
  struct lane lane = {.stream = driver_stream(), .block.bytes = option("bytes", 4 * KiB)};
  uint32_t index = ADD(&crowd->joined, 1) - 1;
  pthread_barrier_wait(&crowd->start);

  uint64_t repeats = option("repeats", 0), deadline_ns = read_ns(CLOCK_MONOTONIC) + CONTEND_NS;
  struct timing timing =
      repeats ? time_batch(call, &lane, repeats) : time_call(call, &lane, option("budget-us", 10000) * 1000);
  crowd->cpu_ns[index] = timing.cpu_ns;
  crowd->wall_ns[index] = timing.wall_ns;
  crowd->p99_ns[index] = timing.p99_ns;

  // The last lanes should meet as much contention as the first, but an unfair lock would starve them for ever.
  ADD(&crowd->finished, 1);
  while (LOAD(&crowd->finished) < lanes && read_ns(CLOCK_MONOTONIC) < deadline_ns) call->repeat(&lane, 16);
  return unused;
}

static void run_lanes(void) {
  driver_open();
  context = driver_enter(0);
  if (call->prepare) call->prepare();
  pthread_t others[MAX_THREADS];
  for (uint64_t i = 1; i < threads; i++) MUST(pthread_create(&others[i], NULL, run_lane, NULL));
  run_lane(NULL);
  for (uint64_t i = 1; i < threads; i++) MUST(pthread_join(others[i], NULL));
}

static void stand_by(void) {
  driver_open();
  for (uint64_t card = option("cards", 1); card--;) {
    driver_enter((int)card);
    leave_blocks(1, NULL);
  }
  ADD(&crowd->standing, 1);
  pthread_barrier_wait(&crowd->start);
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
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(1);
    run();
    for (;;) pause();
  }
}

static void gather(uint64_t members) {
  crowd = mmap(NULL, sizeof *crowd, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  MUST(crowd == MAP_FAILED);
  pthread_barrierattr_t shared;
  pthread_barrierattr_init(&shared);
  pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
  MUST(pthread_barrier_init(&crowd->start, &shared, (unsigned)members));

  signal(SIGCHLD, on_child_exit);
}

// Waits for their contexts, since what follows may fill the card.
static void start_bystanders(uint64_t count) {
  start_children(count, stand_by);
  while (LOAD(&crowd->standing) < count) sleep_ns(1000000);
}

void add_bystanders(uint64_t count) {
  if (count > MAX_LANES) quit(2, "a run has at most %d processes", MAX_LANES);
  if (!count) return;
  gather(count);
  start_bystanders(count);
}

void job_stand(void) {
  uint64_t processes = option("processes", 1);
  if (!processes || processes > MAX_LANES) quit(2, "processes must be 1 to %d", MAX_LANES);
  gather(processes);
  start_children(processes - 1, stand_by);
  stand_by();
  printf("{\"processes\":%u}\n", (unsigned)processes);
  wait_for_end_of_input();
}

void job_time(const char *call_name) {
  call = call_named(call_name);
  uint64_t processes = option("processes", 1), idle = option("idle", 0);
  threads = option("threads", 1);
  lanes = times(processes, threads);
  if (!lanes || threads > MAX_THREADS || plus(lanes, idle) > MAX_LANES)
    quit(2, "a run has 1 to %d threads a process, and at most %d in all", MAX_THREADS, MAX_LANES);

  gather(lanes + idle);
  start_bystanders(idle);
  start_children(processes - 1, run_lanes);
  run_lanes();
  while (LOAD(&crowd->finished) < lanes) sleep_ns(1000000);

  printf("{\"cpuNs\":%.2f,\"wallNs\":%.2f,\"p99Ns\":%.0f", quantile(crowd->cpu_ns, lanes, 0.5),
         quantile(crowd->wall_ns, lanes, 0.5), quantile(crowd->p99_ns, lanes, 0.5));
  end_with_limit_check();
}
