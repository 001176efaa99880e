// Joining the group: at first use, and again if its ledger is deleted.
#include "base/log.h"
#include "ledger/budget.h"
#include "ledger/control.h"
#include "ledger/liveness.h"
#include "quota/charges.h"
#include "quota/overhead.h"
#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool read_cap(char *const *environment, card_limits *cap, struct problem *problem) {
  const char *size = environment_get(environment, "VGPU_CAP_MEMORY"),
             *share = environment_get(environment, "VGPU_CAP_COMPUTE");
  memory_limit memory = 0;
  compute_limit compute = 0;
  if (size && !memory_parse(size, DIALECT_ENVIRONMENT, &memory, problem))
    return fail(problem, "VGPU_CAP_MEMORY: %s", problem->text);
  if (share && !compute_parse(share, DIALECT_COMMAND, &compute, problem))
    return fail(problem, "VGPU_CAP_COMPUTE: %s", problem->text);
  *cap = limits_of(memory, compute);
  return true;
}

static bool read_settings(struct process *process, struct problem *problem) {
  const struct loaded *given = loaded();
  size_t count = 0;
  while (given->settings[count]) count++;
  char **environment = calloc(count + 2, sizeof *environment);
  if (!environment) return fail(problem, "out of host memory");
  memcpy(environment, given->settings, count * sizeof *environment);
  environment[count] = given->home;
  struct group *group = &process->group;
  bool read = limits_from_environment(environment, &process->own, problem) &&
              read_cap(environment, &process->cap, problem) && group_find(environment, given->folder, group, problem) &&
              limits_from_file(group->installed_conf, &process->installed, problem) &&
              limits_from_file(group->saved_conf, &process->saved, problem);
  free(environment);
  return read;
}

// vgpu.conf may also set the log level, which the environment overrides, and turn control off.
static bool installed_disables(const struct process *process) {
  struct problem ignored;
  struct conf *conf = conf_read(process->group.installed_conf, &ignored);
  if (!conf) return false;
  log_set_level(environment_log_level(loaded()->settings, environment_log_level(conf->settings, LOG_DEFAULT)));
  bool disables = environment_disables_control(conf->settings);
  free(conf);
  return disables;
}

static struct member *new_member(const char *path, struct problem *problem) {
  struct member *member = malloc(sizeof *member);
  if (member ? member_join(member, path, problem) : fail(problem, "out of host memory")) return member;
  free(member);
  return NULL;
}

static struct member *join_ledger(struct process *process, struct problem *problem) {
  const struct group *group = &process->group;
  struct member *member = group_make_folder(group, problem) ? new_member(group->ledger, problem) : NULL;
  if (!member) return NULL;
  if (group->kind == GROUP_POD) __atomic_or_fetch(&member->ledger.file->header.flags, LEDGER_OF_POD, __ATOMIC_RELAXED);
  if (ledger_apply_saved(&member->ledger, group->saved_conf, &process->saved, problem)) return member;
  member_leave(member);
  free(member);
  return NULL;
}

static void join_tallies(struct process *process) {
  const char *value = environment_get(loaded()->settings, "VGPU_TALLY");
  char *paths = value ? strdup(value) : NULL, *rest = paths;
  struct problem problem;
  for (const char *path; (path = strsep(&rest, ":")) && process->tally_count < TALLIES;) {
    if (!*path) continue;
    if ((process->tallies[process->tally_count] = new_member(path, &problem)))
      process->tally_count++;
    else
      log_line(LOG_INFO, "this process is left out of the run's report: %s", problem.text);
  }
  free(paths);
}

static bool has_limits(const struct process *process) {
  return process->cap || !limits_empty(&process->own) || !limits_empty(&process->installed) ||
         !limits_empty(&process->saved);
}

static enum join_status join_group(struct process *process) {
  struct problem problem;
  bool read = read_settings(process, &problem);
  if (*process->group.installed_conf && installed_disables(process)) return JOIN_UNCOUNTED;
  if (read && (process->member = join_ledger(process, &problem))) {
    join_tallies(process);
    log_line(LOG_INFO, "joined %s", process->group.ledger);
    return JOIN_OK;
  }
  // A ledger that exists may hold a limit that this process was not given.
  if (!read || has_limits(process) || !access(process->group.ledger, F_OK)) {
    log_line(LOG_ERROR, "%s", problem.text);
    return JOIN_FAILED;
  }
  log_line(LOG_INFO, "no limit is set, and use is not counted: %s", problem.text);
  return JOIN_UNCOUNTED;
}

enum join_status quota_join(void) {
  if (loaded()->disabled) return JOIN_UNCOUNTED;
  struct process *process = this_process();
  if (!process) return JOIN_FAILED;
  if (!LOAD(&process->joined)) {
    struct section section = process_enter(process);
    if (!process->joined) process->status = join_group(process);
    STORE(&process->joined, true);
    process_leave(process, section);
  }
  return process->status;
}

bool quota_is_limited(void) {
  if (quota_join() != JOIN_OK) return false;
  const struct process *process = this_process();
  const struct ledger_header *header = &LOAD(&process->member)->ledger.file->header;
  bool limited = has_limits(process);
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) limited |= ledger_card_limits(header, &header->devices[i]) != 0;
  return limited;
}

static bool find_entry(struct ledger_entry *entry, struct member *member, const struct card *card,
                       uint64_t card_bytes) {
  int index = ledger_device_index(member->ledger.file, &card->uuid, card_bytes);
  if (index >= 0)
    *entry = (struct ledger_entry){.member = member,
                                   .device = &member->ledger.file->header.devices[index],
                                   .account = &member->slot->accounts[index],
                                   .index = index};
  return index >= 0;
}

// Applies this process's settings to the card's entry in the group's ledger.
static void apply_settings(const struct process *process, const struct card *card, const struct ledger_entry *entry,
                           card_limits from_environment) {
  struct ledger_device *device = entry->device;
  bool first = member_enter(entry->member, entry->index, from_environment, process->group.kind == GROUP_BESIDE);
  if (first) STORE(&device->peak, 0), STORE(&device->context_cost, 0);
  if (first) budget_restart(&entry->member->ledger.file->header, &device->budget, now_ns());
  if (first || *process->group.installed_conf)
    STORE(&device->installed, limits_for_card(&process->installed, card->nvml_index, &card->uuid));
  // The ledger knows no indices, so a saved limit that names one is applied here.
  card_limits by_index = limits_for_card_alone(&process->saved, card->nvml_index, &(struct uuid){0}), none = 0;
  CAS(&device->live, &none, by_index);
  if (!entry->member->slot->own) entry->member->slot->own = limits_merge(process->cap, card->own);
}

static struct card *known_card(struct process *process, const struct uuid *uuid) {
  for (unsigned i = 0; i < LOAD(&process->card_count); i++)
    if (uuid_equal(&process->cards[i].uuid, uuid)) return &process->cards[i];
  return NULL;
}

static struct card *add_card(struct process *process, struct card fresh, uint64_t card_bytes) {
  if (process->card_count == LEDGER_DEVICES || !find_entry(&fresh.entry, process->member, &fresh, card_bytes)) {
    log_line(LOG_ERROR,
             "a group can use %d cards, and %s has no room for more; hide some (CUDA_VISIBLE_DEVICES), or "
             "remove the file once the group is idle",
             LEDGER_DEVICES, process->group.ledger);
    return NULL;
  }
  fresh.process = process;
  fresh.number = process->card_count;
  fresh.own = limits_for_card(&process->own, fresh.nvml_index, &fresh.uuid);
  fresh.own_limit_bytes = min64(card_limit(&fresh, fresh.own), card_limit(&fresh, process->cap));
  apply_settings(process, &fresh, &fresh.entry, fresh.own);
  for (unsigned i = 0; i < process->tally_count; i++) {
    struct ledger_entry *entry = &fresh.tallies[fresh.tally_count];
    if (!find_entry(entry, process->tallies[i], &fresh, card_size(&fresh))) continue;
    member_enter(entry->member, entry->index, 0, false);
    fresh.tally_count++;
  }
  process->cards[fresh.number] = fresh;
  STORE(&process->card_count, fresh.number + 1);
  return &process->cards[fresh.number];
}

enum join_status quota_card(const struct uuid *uuid, uint64_t card_bytes, int index, struct card **card) {
  enum join_status status = quota_join();
  if (status != JOIN_OK) return status;
  struct process *process = this_process();
  if ((*card = known_card(process, uuid))) return JOIN_OK;

  int saved = errno;
  struct card fresh = {.uuid = *uuid,
                       .page_bytes = USUAL_PAGE_BYTES,
                       .nvml_index = index,
                       .nvml = nvml_find(uuid, &process->nvml_held, false)};
  unsigned nvml_index;
  nvmlMemory_t memory;
  if (fresh.nvml && driver.nvmlDeviceGetIndex(fresh.nvml, &nvml_index) == NVML_SUCCESS) fresh.nvml_index = nvml_index;
  if (fresh.nvml && driver.nvmlDeviceGetMemoryInfo(fresh.nvml, &memory) == NVML_SUCCESS && memory.total)
    card_bytes = memory.total;
  errno = saved;

  struct section section = process_enter(process);
  if (!(*card = known_card(process, uuid))) *card = add_card(process, fresh, card_bytes);
  process_leave(process, section);
  return *card ? JOIN_OK : JOIN_FAILED;
}

void quota_card_holds(struct card *card, uint64_t bytes) {
  card_lock(card);
  ledger_raise_card_bytes(card->entry.device, bytes);
  for (unsigned i = 0; i < card->tally_count; i++) ledger_raise_card_bytes(card->tallies[i].device, bytes);
  card_unlock(card);
}

void quota_set_mps(struct card *card) { STORE(&card->via_mps, true); }

void quota_set_page(struct card *card, uint64_t bytes) {
  card_lock(card);
  card->page_bytes = bytes;
  card_unlock(card);
}

bool quota_knows(const struct uuid *uuid) {
  int saved = errno;
  struct process *process = this_process();
  bool known = process && (known_card(process, uuid) || nvml_find(uuid, &process->nvml_held, false));
  errno = saved;
  return known;
}

static void move_card(struct card *card, struct ledger_entry *entry) {
  card_limits none = 0;
  CAS(&entry->device->replaced, &none, LOAD(&card->entry.device->replaced));
  entry_change(entry, card->charged_bytes, UNITS_MAX);
  ledger_raise_peak(entry->device, LOAD(&card->entry.device->peak));
  STORE(&entry->account->pending, LOAD(&card->entry.account->pending));
  memcpy(entry->account->kinds, card->entry.account->kinds, sizeof entry->account->kinds);
  if (charge_overhead_is_estimated(card)) entry->member->slot->estimated |= 1u << entry->index;
  card->entry = *entry;
}

static bool rejoin(struct process *process, struct problem *problem) {
  struct member *old = process->member, *member = NULL;
  if (limits_from_file(process->group.saved_conf, &process->saved, problem)) member = join_ledger(process, problem);
  if (!member) return false;
  struct ledger_entry entries[LEDGER_DEVICES];
  for (unsigned i = 0; i < process->card_count; i++) {
    if (find_entry(&entries[i], member, &process->cards[i], card_size(&process->cards[i]))) continue;
    member_leave(member);
    free(member);
    return fail(problem, "the new ledger has no room for this process's cards");
  }
  __atomic_or_fetch(&member->ledger.file->header.flags, LOAD(&old->ledger.file->header.flags), __ATOMIC_RELAXED);
  // A group with a name has its live limits saved. Any other's are only in the old ledger.
  struct limits live;
  ledger_live_limits(&member->ledger.file->header, &live);
  if (!*process->group.saved_conf && limits_empty(&live)) {
    ledger_live_limits(&old->ledger.file->header, &live);
    ledger_apply_limits(&member->ledger, &live);
  }
  for (unsigned i = 0; i < process->card_count; i++)
    apply_settings(process, &process->cards[i], &entries[i], LOAD(&process->cards[i].entry.device->environment.low));

  lock_take(&process->lock);
  for (unsigned i = 0; i < process->card_count; i++) move_card(&process->cards[i], &entries[i]);
  STORE(&member->slot->nvml_pid, process->nvml_pid);
  STORE(&process->member, member);
  lock_drop(&process->lock);
  // The old mapping stays: other threads may still be reading it.
  return true;
}

void process_sweep(struct process *process, unsigned most_live) {
  int saved = errno;
  struct member *member = LOAD(&process->member);
  bool present = ledger_sweep(&member->ledger, most_live);
  errno = saved;
  if (present) return;
  struct problem problem;
  struct section section = process_enter(process);
  if (process->member == member) {
    bool failed = !rejoin(process, &problem);
    if (failed && !process->rejoin_failed)
      log_line(LOG_WARNING, "the group's ledger was deleted; its limit still holds here, but %s", problem.text);
    process->rejoin_failed = failed;
  }
  process_leave(process, section);
}
