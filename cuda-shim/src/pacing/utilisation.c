#include "pacing/utilisation.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

#include <stdlib.h>

#define PERIOD_NS (SECOND / 6) // NVML's shortest
#define SLACK_NS (80.0 * MILLISECOND)

// Who used the card over NVML's last period.
struct usage {
  bool known;         // NVML answered, and can tell the group's processes from others
  unsigned percent;   // the group's
  unsigned processes; // of the group, at work
  unsigned named;     // processes at work, the group's or not
  bool neighbour;
};

// Such a process's work would be taken for a neighbour's, and refunded.
static bool has_unknown_pid(const struct ledger_file *file, unsigned device) {
  for (const struct ledger_slot *slot = file->slots; slot < file->slots + ledger_slots_used(&file->header); slot++)
    if (LOAD(&slot->ticket) && !LOAD(&slot->nvml_pid) && LOAD(&slot->accounts[device].kinds[KIND_OVERHEAD]))
      return true;
  return false;
}

static int by_pid(const void *a, const void *b) {
  unsigned first = ((const nvmlProcessUtilizationSample_t *)a)->pid,
           second = ((const nvmlProcessUtilizationSample_t *)b)->pid;
  return (first > second) - (first < second);
}

// Some drivers fill the rest of the buffer with zeros or rubbish.
static unsigned keep_sound(nvmlProcessUtilizationSample_t *samples, unsigned count) {
  unsigned kept = 0;
  for (unsigned i = 0; i < count; i++)
    if (samples[i].smUtil <= 100 && (samples[i].pid || samples[i].smUtil)) samples[kept++] = samples[i];
  return kept;
}

// Some drivers give several samples for a process.
static void add_up(struct usage *usage, const struct ledger_file *file, nvmlProcessUtilizationSample_t *samples,
                   unsigned count) {
  qsort(samples, count, sizeof *samples, by_pid);
  for (unsigned first = 0, next; first < count; first = next) {
    unsigned sum = 0;
    for (next = first; next < count && samples[next].pid == samples[first].pid; next++) sum += samples[next].smUtil;
    unsigned percent = sum / (next - first);
    usage->named += percent > 0;
    if (ledger_has_nvml_pid(file, samples[first].pid, NULL))
      usage->percent += percent, usage->processes += percent > 0;
    else
      usage->neighbour |= percent > 1;
  }
}

static struct usage ask(nvmlDevice_t device, const struct ledger_file *file, struct utilisation_check *check) {
  struct usage usage = {0};
  nvmlUtilization_t whole;
  unsigned count = 2 * LEDGER_SLOTS;
  nvmlProcessUtilizationSample_t *samples = device ? malloc(count * sizeof *samples) : NULL;
  if (samples && driver.nvmlDeviceGetUtilizationRates(device, &whole) == NVML_SUCCESS) {
    // The figures are means since then, so an idle spell must not be in it.
    uint64_t since_us = (clock_ns(CLOCK_REALTIME) - PERIOD_NS) / MICROSECOND;
    if (check->nvml_time_us > since_us - PERIOD_NS / MICROSECOND) since_us = check->nvml_time_us;
    nvmlReturn_t result = driver.nvmlDeviceGetProcessUtilization(device, samples, &count, since_us);
    if (result != NVML_SUCCESS) count = 0;
    count = keep_sound(samples, count);
    for (unsigned i = 0; i < count; i++) check->nvml_time_us = max64(check->nvml_time_us, samples[i].timeStamp);
    add_up(&usage, file, samples, count);
    // With no sample yet for a busy card, there is nothing to go by.
    usage.known = count || (result == NVML_ERROR_NOT_FOUND && !whole.gpu);
    // A neighbour in another PID namespace may have no sample of its own.
    usage.neighbour |= usage.known && whole.gpu > usage.percent + usage.processes + 5;
    usage.percent = min64(usage.percent, 100);
  }
  free(samples);
  return usage;
}

// The sums fade by 1/`memory` at each check. `prior_ns` of agreement keeps the first few from deciding.
static double ratio(uint64_t sums[2], uint64_t true_ns, uint64_t timed_ns, unsigned memory, uint64_t prior_ns) {
  sums[0] += true_ns - sums[0] / memory;
  sums[1] += timed_ns - sums[1] / memory;
  return (sums[0] + prior_ns) / (double)(sums[1] + prior_ns);
}

static double clamp(double value, double least, double most) {
  return value < least ? least : value > most ? most : value;
}

// Alone, events are nearly exact, but a long launch may hide among the untimed ones. Only what is past the slack is
// made good, since work in progress is in NVML's figure and not in ours.
static int64_t due_alone(struct utilisation_check *check) {
  int64_t past_ns = check->owed_ns - clamp(check->owed_ns, -SLACK_NS, SLACK_NS);
  check->owed_ns -= (check->owed_ns - past_ns) / 32;
  return past_ns;
}

// In a crowd events run high, by a factor that changes. A driver may put a whole period down to the process that ran
// at its end, so where it names only one, and the events don't bear it out, only the mean of many figures counts.
static void correct(const struct compute_limits *limits, struct usage usage, uint64_t span_ns, uint64_t timed_ns,
                    uint64_t used_ns, bool crowded, uint64_t now) {
  struct ledger_budget *budget = limits->budget;
  struct utilisation_check *check = &budget->check;
  uint64_t true_ns = usage.percent * span_ns / 100;
  check->owed_ns += true_ns - used_ns;
  double scale;
  int64_t due_ns;
  if (!crowded) {
    scale = clamp(ratio(check->recent[0], true_ns, timed_ns, 64, 2 * SECOND), 0.25, 1);
    if (scale > 0.93) scale = 1;
    due_ns = due_alone(check);
  } else if (usage.named > 1 || (usage.percent && true_ns <= timed_ns + span_ns / 50)) {
    scale = ratio(check->recent[1], true_ns, timed_ns, 8, 20 * MILLISECOND);
    due_ns = check->owed_ns / 3;
  } else {
    scale = ratio(check->recent[1], true_ns, timed_ns, 128, SECOND / 2);
    due_ns = check->owed_ns = 0;
  }
  STORE(&budget->scale, clamp(scale, 1.0 / 32, 1) * SCALE_ONE);
  check->owed_ns -= due_ns;
  check->used_ns += due_ns;
  ADD(&budget->used_ns, due_ns);
  if (limits->levels->percent < 100) bucket_correct(&budget->bucket, limits->levels->percent, due_ns, now);
}

static void publish_share(struct ledger_budget *budget, int64_t used_ns, uint64_t span_ns) {
  uint64_t date = date_ms();
  double weight = date - budget->share_ms > 2000 ? 1 : clamp(span_ns / (double)SECOND, 0, 1);
  budget->share = clamp(budget->share + weight * (used_ns / (double)span_ns * SCALE_ONE - budget->share), 0, SCALE_ONE);
  STORE(&budget->share_ms, date);
}

// A group inside the one that is checked has only its events to go by.
static void publish_inner_share(struct ledger_budget *budget, uint64_t now) {
  struct utilisation_check *check = &budget->check;
  uint64_t last = LOAD(&check->at_ns);
  if (now - last < PERIOD_NS || !CAS(&check->at_ns, &last, now)) return;
  uint64_t used_ns = LOAD(&budget->used_ns) - check->used_ns;
  check->used_ns += used_ns;
  if (last) publish_share(budget, used_ns, now - last);
}

void check_utilisation_if_due(struct card *card, uint64_t now) {
  card_lock(card);
  struct compute_limits limits = compute_limits_of(card, now);
  card_unlock(card);
  for (unsigned i = 1; i < limits.count; i++) publish_inner_share(limits.levels[i].budget, now);
  struct ledger_budget *budget = limits.budget;
  struct utilisation_check *check = &budget->check;
  uint64_t last = LOAD(&check->at_ns), span_ns = now - last;
  // An idle process gives way to a busy one, whose long kernel it would know nothing of.
  uint64_t period_ns = LOAD(&card->process->launched) ? PERIOD_NS : 2 * PERIOD_NS;
  if (!limits.limited || (last <= now + SECOND && now < last + period_ns) || !CAS(&check->at_ns, &last, now)) return;

  uint64_t timed_ns = LOAD(&budget->timed_ns) - check->timed_ns, used_ns = LOAD(&budget->used_ns) - check->used_ns;
  check->timed_ns += timed_ns;
  check->used_ns += used_ns;
  uint64_t used_before = check->used_ns - used_ns;
  // An idle group asks nothing: a query takes milliseconds.
  if (timed_ns || LOAD(&card->process->launched)) {
    struct usage usage = ask(LOAD(&card->nvml), limits.file, check);
    if (usage.neighbour) check->neighbour_ns = now;
    if (usage.neighbour || usage.known)
      STORE(&budget->alone_until_ns,
            check->neighbour_ns && now - check->neighbour_ns < 2 * SECOND ? 0 : now + 1500 * MILLISECOND);
    // NVML may show the group's processes under PIDs that we don't know, so it is believed only once it has shown one.
    bool shown = usage.percent || check->recent[0][0] || check->recent[1][0];
    if (has_unknown_pid(limits.file, limits.device))
      STORE(&budget->scale, 0);
    else if (usage.known && shown && span_ns < SECOND)
      correct(&limits, usage, span_ns, timed_ns, used_ns, check->neighbour_ns && now - check->neighbour_ns < SECOND,
              now);
  }
  if (last) publish_share(budget, check->used_ns - used_before, span_ns);
}
