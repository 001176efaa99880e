// Threads as coroutines, and the clock, the sleeps and the futex that the shim sees.
#include "model.h"

#include <linux/futex.h>
#include <stdarg.h>
#include <stdlib.h>
#include <ucontext.h>

enum { THREADS = 4 * JOBS, STACK_BYTES = 1 << 16 };
#define SLACK_NS (50 * MICROSECOND) // Linux's default; a wake-up takes up to as much again

static struct thread {
  ucontext_t context;
  struct job *job;
  void (*run)(struct job *job, unsigned number);
  unsigned number;
  uint64_t wakes_ns;
  const void *awaited;
  uint64_t most_items;
} threads[THREADS], *current;
static unsigned thread_count;
static ucontext_t scheduler;
static uint64_t pause_ns; // when the scheduler next has something else to do

uint64_t now = START;
struct job *current_job;
int64_t clock_offset_ns;
bool has_race_checker;
void race_checker_pass(void) {}
struct process *this_process(void) {
  return &current_job->process;
}

static void enter(void) {
  current->run(current->job, current->number);
  thread_sleep(NEVER);
}

void thread_start(struct job *job, void (*run)(struct job *job, unsigned number), unsigned number, uint64_t at_ns) {
  struct thread *thread = &threads[thread_count++];
  *thread = (struct thread){.job = job, .run = run, .number = number, .wakes_ns = at_ns};
  getcontext(&thread->context);
  thread->context.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
  makecontext(&thread->context, enter, 0);
}

static struct thread *earliest(void) {
  struct thread *first = threads;
  for (struct thread *each = threads; each < threads + thread_count; each++) {
    uint64_t freeze_ms = each->job->group->freeze_ms;
    if (freeze_ms && now >= START + freeze_ms * MILLISECOND) each->wakes_ns = NEVER;
    if (each->wakes_ns < first->wakes_ns) first = each;
  }
  return first;
}

// Runs the cards until some thread is due. NULL if none is before the pause.
static struct thread *next_due(void) {
  struct thread *first;
  while ((first = earliest())->wakes_ns > now) {
    if (now >= pause_ns) return NULL;
    cards_advance(min64(min64(first->wakes_ns, pause_ns), cards_next_ns()));
  }
  return first;
}

static void switch_to(ucontext_t *from, struct thread *next) {
  if (current) current->job->pacing_on = pacing_on;
  if ((current = next)) current_job = next->job, pacing_on = next->job->pacing_on, next->awaited = NULL;
  if (from != (next ? &next->context : &scheduler)) swapcontext(from, next ? &next->context : &scheduler);
}

void thread_sleep(uint64_t ns) {
  current->wakes_ns = plus(now, ns);
  switch_to(&current->context, next_due());
}

void threads_run(uint64_t until_ns) {
  pause_ns = until_ns;
  switch_to(&scheduler, next_due());
}

void thread_await(CUstream stream, uint64_t most_items) {
  if (stream->tail - stream->head <= most_items) return;
  current->awaited = stream;
  current->most_items = most_items;
  thread_sleep(NEVER);
}

static void wake(const void *awaited, uint64_t items, uint64_t after_ns) {
  for (struct thread *each = threads; each < threads + thread_count; each++)
    if (each->awaited == awaited && items <= each->most_items) each->wakes_ns = min64(each->wakes_ns, now + after_ns);
}

void threads_note_progress(CUstream stream) { wake(stream, stream->tail - stream->head, 0); }

int clock_gettime(clockid_t clock, struct timespec *time) {
  (void)clock;
  *time = (struct timespec){now / SECOND, now % SECOND};
  return 0;
}

long syscall(long number, ...) {
  va_list arguments;
  va_start(arguments, number);
  if (number == SYS_futex) {
    const void *word = va_arg(arguments, void *);
    bool wakes = (va_arg(arguments, int) & FUTEX_CMD_MASK) == FUTEX_WAKE;
    (void)va_arg(arguments, int);
    if (wakes) return va_end(arguments), wake(word, 0, SLACK_NS), 0;
    current->awaited = word;
  }
  const struct timespec *time = va_arg(arguments, struct timespec *);
  va_end(arguments);
  thread_sleep(time->tv_sec * SECOND + time->tv_nsec + SLACK_NS + rand() % SLACK_NS);
  return 0;
}
