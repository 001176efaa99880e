#include "pacing/utilisation.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

#include <stdlib.h>

#define PERIOD_NS (SECOND / 6)     // NVML's shortest
#define NEIGHBOUR_MEMORY_NS SECOND // a neighbour counts as busy for this long after its last work
#define ALONE_LAPSES_NS (1500 * MILLISECOND)

// Who used the card over NVML's last period.
struct usage {
  bool known;         // NVML answered, and can tell the group's processes from others
  unsigned percent;   // the group's
  unsigned processes; // of the group, at work
  bool neighbour;
};

// Such a process's work would be taken for a neighbour's.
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
  }
  free(samples);
  return usage;
}

void note_neighbour(struct ledger_budget *budget, bool is_busy, uint64_t now) {
  if (is_busy) STORE(&budget->check.neighbour_ns, now);
  uint64_t seen_ns = LOAD(&budget->check.neighbour_ns);
  STORE(&budget->alone_until_ns, seen_ns && now < seen_ns + NEIGHBOUR_MEMORY_NS ? 0 : now + ALONE_LAPSES_NS);
}

static double clamp(double value, double least, double most) {
  return value < least ? least : value > most ? most : value;
}

static void publish_share(struct ledger_budget *budget, int64_t used_ns, uint64_t span_ns) {
  uint64_t date = date_ms();
  double weight = date - budget->share_ms > 2000 ? 1 : clamp(span_ns / (double)SECOND, 0, 1);
  budget->share = clamp(budget->share + weight * (used_ns / (double)span_ns * SCALE_ONE - budget->share), 0, SCALE_ONE);
  STORE(&budget->share_ms, date);
}

// False unless this process is the one to look, of the group's.
static bool publish_share_if_due(struct ledger_budget *budget, uint64_t now) {
  struct utilisation_check *check = &budget->check;
  uint64_t last = LOAD(&check->at_ns);
  if ((last <= now + SECOND && now < last + PERIOD_NS) || !CAS(&check->at_ns, &last, now)) return false;
  uint64_t used_ns = LOAD(&budget->used_ns) - check->used_ns;
  check->used_ns += used_ns;
  check->timed_ns = LOAD(&budget->timed_ns);
  if (last) publish_share(budget, used_ns, now - last);
  return true;
}

void check_utilisation_if_due(struct card *card, const struct compute_limits *limits, uint64_t now) {
  for (unsigned i = 1; i < limits->count; i++) publish_share_if_due(limits->levels[i].budget, now);
  if (!limits->count || !publish_share_if_due(limits->budget, now)) return;
  // A query takes milliseconds.
  if (!limits->can_rest || !LOAD(&card->process->launched) || has_unknown_pid(limits->file, limits->device)) return;
  struct usage usage = ask(LOAD(&card->nvml), limits->file, &limits->budget->check);
  if (usage.known) note_neighbour(limits->budget, usage.neighbour, now);
}
