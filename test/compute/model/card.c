// Cards that give each process with work a slice in turn, and the driver's calls that the pacing makes. A process's
// streams run side by side.
//
// An even card has slices of 2 ms, switches for nothing, and stamps an event on an empty stream at once. An uneven one
// has slices of 0.5 to 4 ms, takes 50 µs to switch, and stamps an event only once its process has the card.
#include "model.h"

#include <stdlib.h>

#define SWITCH_NS (50 * MICROSECOND)

bool is_uneven, has_nvml;
struct driver driver;

static struct model_card {
  struct job *job, *last; // whose slice it is, and was
  uint64_t starts_ns, ends_ns;
  bool switches_in_group;
} cards[CARDS];

#define EACH_STREAM(stream, job)                                                                                       \
  for (CUstream stream = (job)->streams; stream < (job)->streams + (job)->group->streams; stream++)

static struct item *first_item(CUstream stream) {
  return stream->head < stream->tail ? &stream->items[stream->head % QUEUE] : NULL;
}

static bool has_work(struct job *job) {
  EACH_STREAM(stream, job) if (first_item(stream)) return true;
  return false;
}

static bool is_gated(CUstream stream, const struct item *item) {
  if (!item->gives_up_ns || now >= item->gives_up_ns) return false;
  for (uint64_t i = stream->head + 1; i < stream->tail; i++)
    if (!stream->items[i % QUEUE].event) return false;
  return true;
}

static bool spins(CUstream stream, const struct item *item) {
  return stream->job->group->arrivals < item->meeting || is_gated(stream, item);
}

// Takes off what is done.
static void retire(struct job *job) {
  EACH_STREAM(stream, job) {
    uint64_t head = stream->head;
    for (struct item *item; (item = first_item(stream)); stream->head++) {
      if (item->meeting && !item->has_arrived) job->group->arrivals += item->has_arrived = true;
      if (item->left_ns) break;
      if (item->event) item->event->at_ns = now;
      job->kernels -= !item->event;
      job->group->timeouts += item->gives_up_ns && now >= item->gives_up_ns;
    }
    if (stream->head != head) threads_note_progress(stream);
  }
}

static void schedule(unsigned number) {
  struct model_card *card = &cards[number];
  for (;;) {
    if (card->job && now >= card->starts_ns) retire(card->job);
    if (card->job && now < card->ends_ns && has_work(card->job)) return;
    unsigned first = card->last ? card->last->number + 1 : 0;
    card->job = NULL;
    for (unsigned i = 0; i < job_count && !card->job; i++) {
      struct job *job = &jobs[(first + i) % job_count];
      if (job->card == number && has_work(job)) card->job = job;
    }
    if (!card->job) return;
    card->starts_ns = now + (is_uneven && card->job != card->last ? SWITCH_NS : 0);
    card->ends_ns =
        card->starts_ns + (is_uneven ? MILLISECOND / 2 << (card->job->number * 3 + 1) % 4 : 2 * MILLISECOND);
    card->switches_in_group = card->last && card->last->group == card->job->group;
    card->last = card->job;
  }
}

uint64_t cards_next_ns(void) {
  uint64_t next_ns = NEVER;
  for (unsigned i = 0; i < CARDS; i++) schedule(i);
  for (const struct model_card *card = cards; card < cards + CARDS; card++) {
    if (!card->job) continue;
    next_ns = min64(next_ns, now < card->starts_ns ? card->starts_ns : card->ends_ns);
    EACH_STREAM(stream, card->job) {
      const struct item *item = first_item(stream);
      if (item && now >= card->starts_ns && !spins(stream, item)) next_ns = min64(next_ns, now + item->left_ns);
    }
  }
  return next_ns;
}

// No further than cards_next_ns.
void cards_advance(uint64_t until_ns) {
  uint64_t span_ns = until_ns - now;
  for (const struct model_card *card = cards; card < cards + CARDS; card++) {
    if (card->job && card == cards && (now >= card->starts_ns || card->switches_in_group))
      card->job->group->held_ns += span_ns;
    if (!card->job || now < card->starts_ns) continue;
    card->job->busy_ns += span_ns;
    if (card == cards) card->job->group->busy_ns += span_ns;
    EACH_STREAM(stream, card->job) {
      struct item *item = first_item(stream);
      if (item && !spins(stream, item)) item->left_ns -= span_ns, card->job->queued_ns -= span_ns;
    }
  }
  now = until_ns;
  for (unsigned i = 0; i < CARDS; i++) schedule(i);
}

void stream_add(CUstream stream, struct item item) {
  stream->items[stream->tail++ % QUEUE] = item;
  stream->job->kernels += !item.event;
  stream->job->queued_ns += item.left_ns;
  schedule(stream->job->card);
}

static CUresult succeed() { return CUDA_SUCCESS; }
static CUresult create_event(CUevent *event, unsigned flags) { return *event = calloc(1, sizeof **event), flags; }
static CUresult query_event(CUevent event) { return event->at_ns ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY; }
static CUresult elapsed(float *ms, CUevent from, CUevent to) {
  return *ms = (int64_t)(to->at_ns - from->at_ns) / 1e6, 0;
}

static CUresult record_event(CUevent event, CUstream stream) {
  event->at_ns = !is_uneven && !first_item(stream) ? now : 0;
  if (!event->at_ns) stream_add(stream, (struct item){.event = event});
  return CUDA_SUCCESS;
}

// Over the last sixth of a second.
static unsigned utilisation(const struct job *job) {
  uint64_t step = (now - START) / STEP_NS;
  return (job->busy_at[step] - job->busy_at[minus(step, 17)]) * 100.0 / (17 * STEP_NS) + 0.5;
}

static nvmlReturn_t whole_use(nvmlDevice_t device, nvmlUtilization_t *use) {
  use->gpu = 0;
  for (unsigned i = 0; i < job_count; i++) use->gpu += utilisation(&jobs[i]);
  return device && has_nvml ? NVML_SUCCESS : NVML_ERROR_FUNCTION_NOT_FOUND;
}

static nvmlReturn_t process_use(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples, unsigned *count,
                                unsigned long long since) {
  *count = 0;
  for (unsigned i = 0; device && i < job_count; i++)
    if (utilisation(&jobs[i]))
      samples[(*count)++] =
          (nvmlProcessUtilizationSample_t){.pid = i + 1, .timeStamp = since, .smUtil = utilisation(&jobs[i])};
  return *count ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

void cards_begin(void) {
  driver = (struct driver){.cuEventCreate = create_event,
                           .cuEventRecord = record_event,
                           .cuEventQuery = query_event,
                           .cuEventElapsedTime = elapsed,
                           .cuCtxPushCurrent_v2 = succeed,
                           .cuCtxPopCurrent_v2 = succeed,
                           .cuThreadExchangeStreamCaptureMode = succeed,
                           .nvmlDeviceGetUtilizationRates = whole_use,
                           .nvmlDeviceGetProcessUtilization = process_use};
}
