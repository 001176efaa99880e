// Work in streams. Most of it is placed on the process's clock as it is launched, and needs nothing more. Work whose
// end can't be known yet, and all that follows it in its stream, waits in a backlog that a thread keeps trying.
#include "driver.h"

#include <stdlib.h>

#define RETRY_NS (MS / 5)
#define SPIN_NS MS // how far ahead a waiting kernel keeps the card busy

struct task {
  struct task *next;
  enum { RUN, RECORD, WAIT } kind;
  struct kernel kernel;
  bool started;
  struct mark *mark;
};

static struct slab marks = SLAB(struct mark, 1 << 21);
static struct progress progress[CARDS]; // as last seen
static bool retrying;

static void poll_card(unsigned card) { progress[card] = schedule_poll(card, self); }

static bool has_reached(unsigned card, uint64_t served_ns) {
  if (progress[card].served_ns < served_ns) poll_card(card);
  return progress[card].served_ns >= served_ns;
}

// Sleeps for the least time in which the process's clock can reach `served_ns`, or else until a backlog's next try.
static void sleep_until(unsigned card, uint64_t served_ns) {
  sleep_unlocked(served_ns > progress[card].served_ns ? served_ns - progress[card].served_ns : RETRY_NS);
}

// The legacy stream and the blocking ones wait for each other.
static uint64_t tail_of(CUstream stream) {
  CUcontext context = stream->context;
  if (stream->flags & CU_STREAM_NON_BLOCKING) return stream->tail_ns;
  return max64(stream->tail_ns, stream == context->legacy ? context->blocking_tail_ns : context->legacy->tail_ns);
}

static void extend(CUstream stream, uint64_t tail_ns) {
  CUcontext context = stream->context;
  stream->tail_ns = max64(stream->tail_ns, tail_ns);
  context->tail_ns = max64(context->tail_ns, tail_ns);
  if (!(stream->flags & CU_STREAM_NON_BLOCKING)) context->blocking_tail_ns = max64(context->blocking_tail_ns, tail_ns);
}

static void run(CUstream stream, uint64_t duration_ns) {
  if (duration_ns) extend(stream, schedule_submit(stream->context->card, self, tail_of(stream), duration_ns));
}

static bool try_kernel(CUstream stream, struct kernel *kernel, bool *started) {
  unsigned card = stream->context->card;
  if (kernel->add || kernel->target) {
    if (!*started && !has_reached(card, tail_of(stream))) return false;
    if (!*started) machine->counters[kernel->counter] += kernel->add;
    *started = true;
    if (machine->counters[kernel->counter] < kernel->target) {
      extend(stream, schedule_submit(card, self, 0, SPIN_NS));
      return false;
    }
  }
  run(stream, kernel->duration_ns);
  return true;
}

static void place_mark(CUstream stream, struct mark *mark) {
  static uint64_t timed_turns[CARDS];
  poll_card(mark->card);
  const struct progress *now = &progress[mark->card];
  mark->placed = true;
  mark->served_ns = tail_of(stream);
  mark->turn = now->turns - (now->turns > 0);
  if (mark->served_ns <= now->served_ns) mark->time_ns = now->now_ns;
  extend(stream, mark->served_ns);
  if (now->turns - timed_turns[mark->card] < TURNS / 8) return;
  // Time the marks that nobody has asked about, while the card's history still has them.
  timed_turns[mark->card] = now->turns;
  EACH(struct mark, other, marks) mark_has_passed(other, false);
}

static bool try_task(CUstream stream, struct task *task) {
  struct mark *mark = task->mark;
  if (task->kind == RUN) return try_kernel(stream, &task->kernel, &task->started);
  if (task->kind == RECORD) {
    place_mark(stream, mark);
  } else if (mark->placed && mark->card == stream->context->card) {
    extend(stream, mark->served_ns);
  } else if (!mark_has_passed(mark, false)) {
    return false;
  }
  mark_release(mark);
  return true;
}

static void pop_task(CUstream stream) {
  struct task *task = stream->backlog;
  stream->backlog = task->next;
  stream->context->backlog_count--;
  free(task);
}

static void *retry_backlogs(void *unused) {
  LOCK();
  while (retrying) {
    sleep_unlocked(RETRY_NS);
    retrying = false;
    EACH(struct CUstream_st, stream, streams) {
      while (stream->backlog && try_task(stream, stream->backlog)) pop_task(stream);
      retrying |= stream->backlog != NULL;
    }
  }
  return unused;
}

static void submit(CUstream stream, struct task task) {
  if (task.mark) task.mark->references++;
  if (!stream->backlog && try_task(stream, &task)) return;
  struct task *waiting = resize(NULL, 1, sizeof task);
  *waiting = task;
  *(stream->backlog ? &stream->last_task->next : &stream->backlog) = waiting;
  stream->last_task = waiting;
  stream->context->backlog_count++;
  if (!retrying) retrying = start_thread(retry_backlogs);
}

void queue_kernel(CUstream stream, const struct kernel *kernel) {
  submit(stream, (struct task){.kind = RUN, .kernel = *kernel});
}

void queue_admit(CUcontext context) {
  while (context->ends_ns) {
    uint64_t oldest_ns = context->ends_ns[context->launches % QUEUE_DEPTH];
    if (has_reached(context->card, oldest_ns) && context->backlog_count < QUEUE_DEPTH) return;
    sleep_until(context->card, oldest_ns);
  }
}

void queue_launched(CUstream stream) {
  CUcontext context = stream->context;
  if (!context->ends_ns) context->ends_ns = resize(NULL, QUEUE_DEPTH, sizeof *context->ends_ns);
  context->ends_ns[context->launches++ % QUEUE_DEPTH] = stream->tail_ns;
}

struct mark *queue_mark(CUstream stream) {
  struct mark *mark = slab_new(&marks);
  if (!mark) return NULL;
  mark->references = 1;
  mark->card = stream->context->card;
  submit(stream, (struct task){.kind = RECORD, .mark = mark});
  return mark;
}

void queue_wait_for(CUstream stream, struct mark *mark) { submit(stream, (struct task){.kind = WAIT, .mark = mark}); }

void queue_drop(CUstream stream) {
  for (; stream->backlog; pop_task(stream)) {
    if (stream->backlog->kind == RECORD) stream->backlog->mark->time_ns = now_ns();
    mark_release(stream->backlog->mark);
  }
}

bool stream_is_done(CUstream stream, bool wait) {
  unsigned card = stream->context->card;
  uint64_t id = stream->id, tail_ns = tail_of(stream);
  for (bool placed = !stream->backlog; stream->object.live && stream->id == id;
       sleep_until(card, placed ? tail_ns : 0)) {
    if (!placed) tail_ns = tail_of(stream);
    placed |= !stream->backlog;
    if (placed && has_reached(card, tail_ns)) return true;
    if (!wait) return false;
  }
  return true;
}

void context_wait(CUcontext context) {
  while (context->backlog_count) sleep_unlocked(RETRY_NS);
  unsigned card = context->card;
  for (uint64_t tail_ns = context->tail_ns; !has_reached(card, tail_ns);) sleep_until(card, tail_ns);
}

bool mark_has_passed(struct mark *mark, bool wait) {
  while (!mark->time_ns) {
    if (mark->placed && has_reached(mark->card, mark->served_ns))
      mark->time_ns = schedule_time_of(mark->card, self, mark->served_ns, mark->turn, progress[mark->card].turns);
    if (mark->time_ns || !wait) break;
    sleep_until(mark->card, mark->served_ns);
  }
  return mark->time_ns;
}

void mark_release(struct mark *mark) {
  if (mark && --mark->references == 0) slab_delete(&marks, mark);
}
