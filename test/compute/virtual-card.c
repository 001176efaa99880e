// Runs the shim's pacing against a modelled card on a virtual clock, and prints the share that each group got.
// usage: virtual-card SECONDS NVML SEED GROUP…
// NVML is `fresh` (the last sixth of a second), `held` (the same, updated only that often), `slow` (one sample a
// second, given once), `one` (held, and all put down to the process that ran at its end), `partial` (fresh, but only a
// group's first process knows its PID) or `none`. GROUP is
// limit,strict,processes,streams,kernel_us,batch,period_us,start_ms[,names,long_every]. A kernel_us of 0 mixes 20 µs to
// 50 ms, and a negative one waits for the other streams' and processes' kernels first. After each `batch` launches a
// process waits for them, then for its next period. Launches go round `names` kernels, and one in `long_every` takes 50
// ms. A limit of 100 is a neighbour without the shim.
#include "hooks/cuda/timer.h"
#include "pacing/utilisation.h"
#include "quota/charges.h"

#include <stdio.h>
#include <stdlib.h>

#define STEP (5 * MICROSECOND)
#define START (1000 * SECOND)
enum { GROUPS = 4, JOBS = 32, STREAMS = 8, QUEUE = 4096, LONGEST_MS = 30000 };

struct CUevent_st {
  uint64_t at; // zero while pending
};

struct CUstream_st {
  struct item {
    CUevent event;
    int64_t left;
    uint64_t meeting; // the group's count of arrivals that it waits for
    bool arrived;
  } items[QUEUE];
  uint64_t head, tail, meetings;
};

static struct team {
  unsigned limit, strict, processes, streams, batch, period_us, start_ms, names, long_every;
  int kernel_us;
  struct ledger_file *file;
  uint64_t busy, launches, timed, arrivals, busy_at[LONGEST_MS];
} teams[GROUPS];

static struct job {
  struct team *team;
  struct member member;
  struct process process;
  struct pacer pacer;
  struct CUstream_st streams[STREAMS];
  struct launch launch;
  uint64_t wakes, ticks, period_ends, launches, busy, busy_at[LONGEST_MS];
  unsigned in_batch;
} * jobs;

static unsigned team_count, job_count, turn_at[LONGEST_MS];
static uint64_t now = START;
static const char *nvml_mode;
struct driver driver;
bool has_race_checker;
void race_checker_pass(void) {}

static CUresult succeed() { return CUDA_SUCCESS; }
static CUresult create_event(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof **event), flags; }
static CUresult query_event(CUevent event) { return event->at ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }
static CUresult elapsed(float *ms, CUevent from, CUevent to) { return *ms = (int64_t)(to->at - from->at) / 1e6, 0; }

static CUresult record_event(CUevent event, CUstream stream) {
  event->at = stream->head == stream->tail ? now : 0;
  if (!event->at) stream->items[stream->tail++ % QUEUE] = (struct item){.event = event};
  return CUDA_SUCCESS;
}

static uint64_t sampled_ms(void) {
  uint64_t ms = (now - START) / MILLISECOND;
  return ms - ms % (strchr("ho", *nvml_mode) ? 167 : *nvml_mode == 's' ? 1000 : 1);
}

static unsigned utilisation(const struct job *job) {
  uint64_t ms = sampled_ms(), span_ms = *nvml_mode == 's' ? 1000 : 167;
  return (job->busy_at[ms] - job->busy_at[minus(ms, span_ms)]) * 100.0 / (span_ms * MILLISECOND) + 0.5;
}

static unsigned whole_percent(void) {
  unsigned percent = 0;
  for (unsigned i = 0; i < job_count; i++) percent += utilisation(&jobs[i]);
  return percent;
}

static nvmlReturn_t whole_use(nvmlDevice_t device, nvmlUtilization_t *use) {
  use->gpu = whole_percent();
  return device && *nvml_mode != 'n' ? NVML_SUCCESS : NVML_ERROR_FUNCTION_NOT_FOUND;
}

static nvmlReturn_t process_use(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count,
                                unsigned long long since) {
  static uint64_t epoch_us; // ahead of the real clock, which the first query goes by
  if (!epoch_us) epoch_us = since + 3600 * SECOND / MICROSECOND;
  uint64_t stamp = epoch_us + sampled_ms() * 1000;
  *count = 0;
  if (*nvml_mode == 's' && stamp <= since) return NVML_ERROR_NOT_FOUND;
  for (unsigned i = 0; device && i < job_count; i++) {
    unsigned percent = *nvml_mode != 'o' ? utilisation(&jobs[i]) : i == turn_at[sampled_ms()] ? whole_percent() : 0;
    if (percent)
      samples[(*count)++] = (nvmlProcessUtilizationSample_t){.pid = i + 1, .timeStamp = stamp, .smUtil = percent};
  }
  return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

static uint64_t queued(const struct job *job) {
  uint64_t count = 0;
  for (unsigned i = 0; i < job->team->streams; i++) count += job->streams[i].tail - job->streams[i].head;
  return count;
}

static void run_streams(struct job *job) {
  for (CUstream stream = job->streams; stream < job->streams + job->team->streams; stream++) {
    for (bool ran = false; stream->head < stream->tail; stream->head++) {
      struct item *item = &stream->items[stream->head % QUEUE];
      if (item->event) {
        item->event->at = now + STEP;
        continue;
      }
      if (ran) break;
      ran = true;
      if (item->meeting && !item->arrived) job->team->arrivals += item->arrived = true;
      if (job->team->arrivals < item->meeting || (item->left -= STEP) > 0) break;
    }
  }
  job->busy += STEP;
  job->team->busy += STEP;
}

// Processes take turns in slices of 2 ms.
static void run_card(void) {
  static unsigned turn;
  static uint64_t ends;
  for (unsigned tried = 0; (now >= ends || !queued(&jobs[turn])) && tried < job_count; tried++)
    turn = (turn + 1) % job_count, ends = now + 2 * MILLISECOND;
  if (queued(&jobs[turn])) run_streams(&jobs[turn]), turn_at[(now - START) / MILLISECOND + 1] = turn;
}

static bool may_launch(struct job *job, CUstream stream) {
  struct launch *launch = &job->launch;
  uint64_t name = 1 + job->launches % job->team->names, key = name * name * name; // scattered, as addresses are
  if (job->team->limit == 100 || (!launch->arrived_ns && pacer_pass(&job->pacer, key, (uintptr_t)stream))) return true;
  if (!launch->arrived_ns) *launch = (struct launch){.key = key, .lane = (uintptr_t)stream, .pacer = &job->pacer};
  pacer_collect_timings(&job->pacer, now);
  uint64_t wait = pacer_admit(launch, now);
  if (wait) job->wakes = now + wait + 50 * MICROSECOND + rand() % (50 * MICROSECOND);
  return !wait;
}

static void run_host(struct job *job) {
  static const int mixed_us[] = {20, 20, 100, 100, 500, 2000, 10000, 50000};
  struct team *team = job->team;
  if (team->limit < 100 && now >= job->ticks) {
    job->ticks = now + 4 * MILLISECOND;
    pacer_collect_timings(&job->pacer, now);
    check_utilisation_if_due(job->process.cards, now);
  }
  if (now < job->wakes || queued(job) >= 1024) return;
  if (team->batch && job->in_batch == team->batch) {
    if (queued(job) || now < job->period_ends) return;
    job->in_batch = 0;
  }
  if (!job->in_batch && !job->launch.arrived_ns) job->period_ends = now + team->period_us * MICROSECOND;
  CUstream stream = &job->streams[job->launches % team->streams];
  if (!may_launch(job, stream)) return;
  if (job->launch.timing) timer_start(&job->launch, stream);
  int length_us = team->kernel_us ? abs(team->kernel_us) : mixed_us[rand() % COUNT(mixed_us)];
  if (team->long_every && (job->launches + 1) % team->long_every == 0) length_us = 50000;
  team->timed += job->launch.timing != NULL;
  stream->items[stream->tail++ % QUEUE] =
      (struct item){.left = length_us * MICROSECOND,
                    .meeting = team->kernel_us < 0 ? ++stream->meetings * team->streams * team->processes : 0};
  if (job->launch.timing) timer_stop(&job->launch, stream), pacer_end(&job->launch, LAUNCH_TIMED, now);
  job->launch = (struct launch){0};
  job->in_batch++, job->launches++, team->launches++;
}

static void add_team(struct team *team, const char *text) {
  team->names = 1;
  if (sscanf(text, "%u,%u,%u,%u,%d,%u,%u,%u,%u,%u", &team->limit, &team->strict, &team->processes, &team->streams,
             &team->kernel_us, &team->batch, &team->period_us, &team->start_ms, &team->names, &team->long_every) < 8)
    exit(2);
  struct ledger_file *file = team->file = aligned_alloc(64, sizeof *file);
  memset(file, 0, sizeof *file);
  file->header.live = limits_of(0, team->limit | (team->strict ? COMPUTE_STRICT : 0));
  budget_restart(&file->header, &file->header.devices->budget, now);
  for (; file->header.slots_used < team->processes; file->header.slots_used++) {
    struct job *job = &jobs[job_count++];
    file->slots[file->header.slots_used] = (struct ledger_slot){
        .ticket = job_count, .nvml_pid = *nvml_mode == 'p' && file->header.slots_used ? 0 : job_count};
    file->slots[file->header.slots_used].accounts->kinds[KIND_OVERHEAD] = 1;
    job->team = team;
    job->member = (struct member){.ledger.file = file, .index = file->header.slots_used};
    job->wakes = START + team->start_ms * MILLISECOND;
    job->process.launched = 1;
    job->pacer.card = job->process.cards;
    job->pacer.timer = &event_timer;
    *job->pacer.card =
        (struct card){.process = &job->process,
                      .entries_end = job->pacer.card->entries + 1,
                      .entries = {{.file = file, .device = file->header.devices, .slot = job->member.index}},
                      .nvml = (nvmlDevice_t)1};
  }
}

int main(int count, char **arguments) {
  unsigned total_ms = min64(atoi(arguments[1]) * 1000, LONGEST_MS - 2);
  nvml_mode = arguments[2];
  driver = (struct driver){.cuEventCreate = create_event,
                           .cuEventRecord = record_event,
                           .cuEventQuery = query_event,
                           .cuEventElapsedTime = elapsed,
                           .cuCtxPushCurrent_v2 = succeed,
                           .cuCtxPopCurrent_v2 = succeed,
                           .cuThreadExchangeStreamCaptureMode = succeed,
                           .nvmlDeviceGetUtilizationRates = whole_use,
                           .nvmlDeviceGetProcessUtilization = process_use};
  srand(atoi(arguments[3]));
  jobs = calloc(JOBS, sizeof *jobs);
  for (int i = 4; i < count; i++) add_team(&teams[team_count++], arguments[i]);

  for (unsigned ms = 0; ms <= total_ms; ms++) {
    turn_at[ms + 1] = turn_at[ms];
    for (unsigned i = 0; i < team_count; i++) teams[i].busy_at[ms] = teams[i].busy;
    for (unsigned i = 0; i < job_count; i++) jobs[i].busy_at[ms] = jobs[i].busy;
    for (uint64_t end = now + MILLISECOND; now < end; now += STEP) {
      for (unsigned i = 0; i < job_count; i++) run_host(&jobs[i]);
      run_card();
    }
  }

  // A line for each group: its launches, how many were timed, then its busy microseconds so far at every 10 ms.
  for (const struct team *team = teams; team < teams + team_count; team++, puts("")) {
    printf("%llu %llu", (unsigned long long)team->launches, (unsigned long long)team->timed);
    for (unsigned ms = 0; ms <= total_ms; ms += 10)
      printf(" %llu", (unsigned long long)(team->busy_at[ms] / MICROSECOND));
  }
}
