// What each process does: its tick, and threads that launch as the CUDA hooks do.
#include "model.h"

#include <stdlib.h>

#define TICK_NS (500 * MILLISECOND)
#define GATE_TIMEOUT_NS (100 * MILLISECOND)
enum { DRIVER_QUEUE = 1024, MEET_KEY = 1 << 30, GATE_KEY, EXTRA_KEY };

static uint64_t starts_ns(const struct job *job) {
  return START + job->group->start_ms * MILLISECOND + (job->number + 1) * 37 * MICROSECOND;
}

static void tick(struct job *job, unsigned number) {
  for (uint64_t due_ns = now + TICK_NS + number;;) {
    pacing_sleep(&job->process, minus(due_ns, now));
    pacing_tick(&job->process);
    if (now >= due_ns) pacing_review(), due_ns = now + TICK_NS;
  }
}

static void launch(struct job *job, CUstream stream, uint64_t key, struct item item, uint64_t host_ns) {
  struct model_group *group = job->group;
  struct launch launch = {.key = key, .lane = (uintptr_t)stream};
  uint64_t began_ns = now;
  if (pacing_on && !(job->pacer && pacer_pass(job->pacer, key, launch.lane, now))) {
    pacing_attach(&job->pacer, job->process.cards, &event_timer, job);
    launch.pacer = job->pacer;
    pacing_await(&launch);
    if (launch.timing) timer_start(&launch, stream), group->timed++;
  }
  group->longest_hold_ns = max64(group->longest_hold_ns, now - began_ns);
  if (host_ns) thread_sleep(host_ns);
  while (job->kernels >= DRIVER_QUEUE && stream->tail > stream->head)
    thread_await(stream, (stream->tail - stream->head) * 7 / 8);
  if (item.gives_up_ns) item.gives_up_ns += now;
  stream_add(stream, item);
  group->most_queued_ns = max64(group->most_queued_ns, job->queued_ns);
  if (launch.timing) timer_stop(&launch, stream), pacer_end(&launch, LAUNCH_TIMED, now);
}

static bool is_first(const struct job *job) { return job == jobs || job[-1].group != job->group; }

static uint64_t length_ns(const struct job *job, uint64_t count) {
  static const int mixed_us[] = {20, 20, 100, 100, 500, 2000, 10000, 50000};
  const struct model_group *group = job->group;
  if (group->long_every && (count + 1) % group->long_every == 0) return 50 * MILLISECOND;
  if (group->first_kernel_us && is_first(job)) return group->first_kernel_us * MICROSECOND;
  if (group->new_kernel_us && has_come(group->change_ms)) return group->new_kernel_us * MICROSECOND;
  if (group->vary_percent)
    return group->kernel_us * (100 - group->vary_percent + rand() % (2 * group->vary_percent + 1)) * 10;
  return (group->kernel_us ?: mixed_us[rand() % COUNT(mixed_us)]) * MICROSECOND;
}

static void step(struct job *job, CUstream stream, uint64_t count) {
  struct model_group *group = job->group;
  uint64_t name = 1 + count % group->names, host_ns = group->launch_us * MICROSECOND;
  if (group->gated && count % group->batch == 0)
    launch(job, stream, GATE_KEY, (struct item){.left_ns = MICROSECOND, .gives_up_ns = GATE_TIMEOUT_NS}, host_ns);
  if (group->extra_every && is_first(job) && count % group->extra_every == 0)
    launch(job, stream, EXTRA_KEY, (struct item){.left_ns = 20 * MICROSECOND}, host_ns);
  uint64_t load_ns = count < (uint64_t)group->names ? group->load_ms * MILLISECOND : 0;
  if (group->kernel_us >= 0)
    launch(job, stream, name * name * name, (struct item){.left_ns = length_ns(job, count)}, host_ns + load_ns);
  stream += group->meets_aside;
  uint64_t parties = (group->streams - group->meets_aside) * group->processes;
  if (group->meet_us)
    launch(job, stream, MEET_KEY,
           (struct item){.left_ns = group->meet_us * MICROSECOND, .meeting = ++stream->meetings * parties}, host_ns);
  group->launches++;
}

static uint64_t launches_by[JOBS][STREAMS];

static void work(struct job *job, unsigned number) {
  struct model_group *group = job->group;
  if (!number && group->shim) job->process.cards->in_use = true, pacing_review(), thread_start(job, tick, 0, now);
  thread_sleep(starts_ns(job) - now);
  for (uint64_t *count = &launches_by[job->number][number], began_ns = now; !has_come(group->stop_ms);) {
    step(job, &job->streams[group->threads > 1 ? number : *count % (group->streams - group->meets_aside)], *count);
    if (++*count % (group->batch ?: NEVER)) continue;
    for (unsigned i = 0; i < group->streams; i++)
      if (group->threads == 1 || i == number) thread_await(&job->streams[i], 0);
    if (group->requests < REQUESTS) group->request_ns[group->requests++] = now - began_ns;
    thread_sleep(max64(group->pause_us * MICROSECOND, minus(began_ns + group->period_us * MICROSECOND, now)));
    began_ns = now;
  }
}

void job_start(struct job *job) {
  for (unsigned i = 0; i < STREAMS; i++) job->streams[i].job = job;
  for (unsigned i = 0; i < job->group->threads && !job->group->lie; i++)
    thread_start(job, work, i, max64(starts_ns(job) - TICK_NS, START));
}

uint64_t job_fewest_launches(const struct job *job) {
  uint64_t fewest = NEVER;
  for (unsigned i = 0; i < job->group->threads; i++) fewest = min64(fewest, launches_by[job->number][i]);
  return fewest;
}
