// Joining a process's groups, at first use, and entering its cards.
#include "base/clock.h"
#include "base/log.h"
#include "pacing/pacing.h"
#include "quota/charges.h"
#include "quota/levels.h"
#include "quota/own_notice.h"
#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <stdlib.h>

static bool find_path(struct process *process, struct problem *problem) {
  process->path = calloc(1, sizeof *process->path);
  char **folders = loaded_library_folders();
  bool found = process->path && folders
                   ? path_find(loaded()->environment, (const char **)folders, process->path, problem)
                   : fail(problem, "out of host memory");
  free(folders);
  return found;
}

// vgpu.conf may also set the log level, which the environment overrides, and turn control off.
static bool installed_disables(const struct path *path) {
  struct problem ignored;
  char file[GROUP_PATH_MAX];
  struct conf *conf =
      print_path(file, &ignored, "%s/vgpu.conf", path->installed_folder) ? conf_read(file, &ignored) : NULL;
  if (!conf) return false;
  log_set_level(environment_log_level(loaded()->settings, environment_log_level(conf->settings, LOG_DEFAULT)));
  bool disables = environment_disables_control(conf->settings);
  free(conf);
  return disables;
}

static enum join_status join_groups(struct process *process) {
  struct problem problem;
  process->pid = getpid();
  process->joined_ms = date_ms();
  clock_find_offset();
  STORE(&pacing_on, PACING_ONCE); // a forked child has its parent's
  bool found = find_path(process, &problem);
  if (process->path && *process->path->installed_folder && installed_disables(process->path)) return JOIN_UNCOUNTED;
  if (!found || !path_keeps_user_limit(process->path, &problem) || !own_notice_begin(process, &problem) ||
      !levels_join(process, &problem))
    return log_line(LOG_ERROR, "%s", problem.text), JOIN_FAILED;
  for (unsigned i = 0; i < process->path->count; i++) process->is_reported |= process->path->levels[i].is_reported;
  return process->member ? JOIN_OK : JOIN_UNCOUNTED;
}

enum join_status quota_join(void) {
  if (loaded()->disabled) return JOIN_UNCOUNTED;
  struct process *process = this_process();
  if (!process) return JOIN_FAILED;
  if (!LOAD(&process->joined)) {
    struct section section = process_enter(process);
    if (!process->joined) process->status = join_groups(process);
    STORE(&process->joined, true);
    process_leave(process, section);
  }
  return process->status;
}

bool quota_is_limited(void) {
  if (quota_join() != JOIN_OK) return false;
  struct process *process = this_process();
  bool limited = false;
  struct section section = process_enter(process);
  for (unsigned i = 0; i < process->path->count; i++) {
    const struct member *member = process->memberships[i].member;
    limited |= level_has_limits(&process->path->levels[i]);
    for (unsigned d = 0; member && d < LEDGER_DEVICES; d++)
      limited |= resolve_limits(ledger_sources(&member->ledger.file->header, &member->ledger.file->header.devices[d]))
                     .limits != 0;
  }
  process_leave(process, section);
  return limited;
}

static struct card *known_card(struct process *process, const struct uuid *uuid) {
  for (unsigned i = 0; i < LOAD(&process->card_count); i++)
    if (uuid_equal(&process->cards[i].uuid, uuid)) return &process->cards[i];
  return NULL;
}

// What NVML says of a card, or else the API that asked.
struct card_facts {
  nvmlDevice_t nvml;
  int index;
  unsigned machine_count; // of cards; zero if unknown
  uint64_t bytes;
};

static struct card_facts ask_nvml(struct process *process, const struct uuid *uuid, uint64_t card_bytes, int index) {
  int saved = errno;
  struct card_facts facts = {.nvml = nvml_find(uuid, &process->nvml_held, false), .index = index, .bytes = card_bytes};
  unsigned nvml_index;
  nvmlMemory_t memory;
  if (facts.nvml && driver.nvmlDeviceGetIndex(facts.nvml, &nvml_index) == NVML_SUCCESS) facts.index = nvml_index;
  if (facts.nvml && driver.nvmlDeviceGetMemoryInfo(facts.nvml, &memory) == NVML_SUCCESS && memory.total)
    facts.bytes = memory.total;
  if (facts.nvml && environment_get(loaded()->environment, VISIBLE_VARIABLE) &&
      driver.nvmlDeviceGetCount_v2(&facts.machine_count) != NVML_SUCCESS)
    facts.machine_count = 0;
  errno = saved;
  return facts;
}

static struct card *add_card(struct process *process, const struct uuid *uuid, struct card_facts facts) {
  if (process->card_count == LEDGER_DEVICES) {
    log_line(LOG_ERROR, "a group can use %d cards; hide some (CUDA_VISIBLE_DEVICES)", LEDGER_DEVICES);
    return NULL;
  }
  struct problem problem;
  struct card *card = &process->cards[process->card_count];
  card->process = process;
  card->number = process->card_count;
  card->uuid = *uuid;
  card->page_bytes = USUAL_PAGE_BYTES;
  card->nvml = facts.nvml;
  card->nvml_index = facts.index;
  card->environment_index = limits_index_in_environment(loaded()->environment, facts.index, uuid, facts.machine_count);
  card->entries_end = card->entries;
  card->known_bytes = 0;
  if (!levels_enter_card(process, card, facts.bytes, &problem)) return log_line(LOG_ERROR, "%s", problem.text), NULL;
  own_notice_add_card(card);
  STORE(&process->card_count, card->number + 1);
  return card;
}

enum join_status quota_card(const struct uuid *uuid, uint64_t card_bytes, int index, struct card **card) {
  enum join_status status = quota_join();
  if (status != JOIN_OK) return status;
  struct process *process = this_process();
  if ((*card = known_card(process, uuid))) return JOIN_OK;

  struct card_facts facts = ask_nvml(process, uuid, card_bytes, index);
  process_sweep(process, 0); // it may have joined long ago
  struct section section = process_enter(process);
  if (!(*card = known_card(process, uuid))) *card = add_card(process, uuid, facts);
  process_leave(process, section);
  return *card ? JOIN_OK : JOIN_FAILED;
}

void quota_card_holds(struct card *card, uint64_t bytes) {
  card_lock(card);
  STORE(&card->known_bytes, max64(card->known_bytes, bytes));
  EACH_ENTRY (entry, card) ledger_raise_card_bytes(entry->device, bytes);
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
