// usage: model SECONDS even|uneven nvml|none SEED GROUP…, where a GROUP is NAME=NUMBER,… as in model.h.
// Prints a line of JSON for each group.
#include "model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static struct model_group groups[GROUPS];
static unsigned group_count;
struct job *jobs;
unsigned job_count;

static card_limits limits_with(unsigned cap, bool is_strict) {
  return limits_of(0, cap | (is_strict ? COMPUTE_STRICT : 0));
}

static struct ledger_file *new_ledger(unsigned cap, bool is_strict) {
  struct ledger_file *file = aligned_alloc(64, sizeof *file);
  memset(file, 0, sizeof *file);
  file->header.identity = rand();
  if (cap) file->header.live = limits_with(cap, is_strict);
  for (unsigned i = 0; i < CARDS; i++) budget_restart(&file->header, &file->header.devices[i], now);
  return file;
}

static void join(struct job *job, struct ledger_file *file, unsigned index) {
  unsigned slot = file->header.slots_used++;
  file->header.devices[index].uuid.low = job->card + 1;
  file->slots[slot] = (struct ledger_slot){.ticket = job->number + 1, .nvml_pid = job->number + 1};
  *job->process.cards->entries_end++ = (struct ledger_entry){.file = file,
                                                             .device = &file->header.devices[index],
                                                             .identity = file->header.identity,
                                                             .index = index,
                                                             .slot = slot};
}

static void read_group(struct model_group *group, char *text) {
#define DEFAULT(name, value) group->name = value;
  GROUP_OPTIONS(DEFAULT)
  for (char *word; (word = strsep(&text, ",")) && *word;) {
    const char *name = strsep(&word, "=");
#define READ(option, value) !strcmp(name, #option) ? group->option = atoll(word):
    GROUP_OPTIONS(READ)(fprintf(stderr, "no option %s\n", name), exit(2), 0);
  }
  if (group->threads > 1) group->streams = group->threads;
}

static void add_group(struct model_group *group) {
  static struct ledger_file *parent;
  if (group->parent_cap && !parent) parent = new_ledger(group->parent_cap, true);
  group->file = new_ledger(group->cap, group->strict);
  for (unsigned i = 0; i < group->processes; i++) {
    struct job *job = &jobs[job_count];
    job->group = group, job->number = job_count++, job->card = i % group->cards;
    job->process.card_count = 1, job->process.priority = group->priority;
    struct card *card = job->process.cards;
    card->process = &job->process, card->entries_end = card->entries, card->nvml = (nvmlDevice_t)1;
    if (group->parent_cap) join(job, parent, CARDS - 1 - job->card); // each ledger has its own order
    join(job, group->file, job->card);
    job_start(job);
  }
}

static void print_us(const char *name, const uint64_t *ns, uint64_t count) {
  printf("\"%s\":[", name);
  for (uint64_t i = 0; i < count; i++) printf("%s%" PRIu64, i ? "," : "", ns[i] / MICROSECOND);
  printf("],");
}

static void print_group(const struct model_group *group, unsigned steps) {
  uint64_t by_process[JOBS], count = 0, fewest = NEVER;
  for (const struct job *job = jobs; job < jobs + job_count; job++)
    if (job->group == group) by_process[count++] = job->busy_ns, fewest = min64(fewest, job_fewest_launches(job));
  printf("{");
  print_us("busyUs", group->busy_at, steps + 1);
  print_us("heldUs", group->held_at, steps + 1);
  print_us("processUs", by_process, count);
  print_us("requestUs", group->request_ns, group->requests);
  printf("\"launches\":%" PRIu64 ",\"timed\":%" PRIu64 ",\"timeouts\":%" PRIu64 ",\"fewestLaunches\":%" PRIu64
         ",\"longestHoldMs\":%.1f,\"mostQueuedMs\":%.1f}\n",
         group->launches, group->timed, group->timeouts, fewest, group->longest_hold_ns / 1e6,
         group->most_queued_ns / 1e6);
}

int main(int count, char **arguments) {
  unsigned steps = min64(atoi(arguments[1]) * (SECOND / STEP_NS), STEPS - 2);
  is_uneven = !strcmp(arguments[2], "uneven");
  has_nvml = !strcmp(arguments[3], "nvml");
  srand(atoi(arguments[4]));
  static struct job all_jobs[JOBS];
  jobs = all_jobs;
  cards_begin();
  for (int i = 5; i < count; i++, group_count++)
    read_group(&groups[group_count], arguments[i]), add_group(&groups[group_count]);

  for (unsigned step = 0; step <= steps; step++) {
    for (struct model_group *group = groups; group < groups + group_count; group++) {
      group->busy_at[step] = group->busy_ns, group->held_at[step] = group->held_ns;
      if (group->new_cap >= 0 && step * STEP_NS == group->change_ms * MILLISECOND)
        group->file->header.live = limits_with(group->new_cap, group->strict);
    }
    for (struct job *job = jobs; job < jobs + job_count; job++) {
      job->busy_at[step] = job->busy_ns;
      if (job->group->new_priority && has_come(job->group->change_ms)) job->process.priority = job->group->new_priority;
    }
    if (step < steps) threads_run(now + STEP_NS);
  }
  for (unsigned i = 0; i < group_count; i++) print_group(&groups[i], steps);
  fflush(stdout);
  _exit(0); // past the pacing's exit handlers
}
