#include "quota/levels.h"
#include "base/log.h"
#include "ledger/alone.h"
#include "ledger/budget.h"
#include "ledger/control.h"
#include "ledger/liveness.h"
#include "ledger/record.h"
#include "quota/charges.h"
#include "quota/holders.h"
#include "quota/own_notice.h"
#include "quota/priority.h"
#include "settings/folders.h"

#include <stdlib.h>
#include <sys/stat.h>

static bool inherits(const struct level *level) { return level->group.kind == GROUP_BESIDE; }

static bool has_ledger(const struct level *level) { return !lstat(level->group.ledger, &(struct stat){0}); }

// Gives the ledger this process's limits for every card. Returns whether the group was idle.
static bool enter_group(struct membership *membership, const struct level *level, struct member *member) {
  struct ledger_header *header = &member->ledger.file->header;
  const struct member *old = membership->member;
  if (level->group.kind == GROUP_POD || (old && membership->is_of_pod))
    __atomic_or_fetch(&header->flags, LEDGER_OF_POD, __ATOMIC_RELAXED);
  if (old) ledger_carry_live(&member->ledger, &old->ledger, old->identity, member_has_slot(old));
  if (old && member_has_slot(old)) membership->general = LOAD(&old->ledger.file->header.environment.low);
  card_limits general = level->offered_to == NO_LEVEL ? level->brought.general : 0;
  bool first =
      member_enter(member, ANY_DEVICE, old ? limits_merge(membership->general, general) : general, inherits(level));
  membership->general = LOAD(&header->environment.low);
  membership->is_of_pod = LOAD(&header->flags) & LEDGER_OF_POD;
  return first;
}

static bool find_entry(struct ledger_entry *entry, struct member *member, unsigned level, const struct card *card,
                       uint64_t card_bytes, struct problem *problem) {
  struct ledger_file *file = member->ledger.file;
  int index = ledger_device_index(file, &card->uuid, card_bytes);
  if (index < 0)
    return fail(problem,
                "a group can use %d cards, and %s has no room for more; hide some (CUDA_VISIBLE_DEVICES), or "
                "remove the file once the group is idle",
                LEDGER_DEVICES, member->ledger.path);
  *entry = (struct ledger_entry){.file = file,
                                 .device = &file->header.devices[index],
                                 .account = &member->slot->accounts[index],
                                 .identity = member->identity,
                                 .index = index,
                                 .slot = member->index,
                                 .is_reported = card->process->path->levels[level].is_reported,
                                 .level = level,
                                 .member = member};
  return true;
}

// Applies the level's files, and these limits from the environment, to a card's entry.
static void enter_card(const struct level *level, const struct card *card, struct ledger_entry *entry,
                       card_limits from_environment) {
  struct ledger_device *device = entry->device;
  bool first = member_enter(entry->member, entry->index, from_environment, inherits(level));
  // A run's peak is of all its processes, also of those that come one after another.
  if (first && level->group.kind != GROUP_RUN && level->group.kind != GROUP_REPORT) STORE(&device->peak, 0);
  if (first) STORE(&device->context_cost, 0), budget_restart(&entry->file->header, device, machine_now_ns());
  if (first || *level->group.installed_conf)
    STORE(&device->installed, level_installed_on(level, card->nvml_index, &card->uuid));
  // The ledger knows no indices, so a saved limit that names one is applied here.
  card_limits by_index = limits_for_card_alone(&level->saved, card->nvml_index, &(struct uuid){0}), none = 0;
  CAS(&device->live, &none, by_index);
  entry->environment = LOAD(&device->environment.low);
}

// With the process's lock held.
static void put_entry(struct card *card, struct ledger_entry *entry) {
  struct ledger_entry *place = card->entries;
  while (place < card->entries_end && place->level < entry->level) place++;
  if (place < card->entries_end && place->level == entry->level) {
    entry->report = place->report;
    if (member_has_slot(place->member)) {
      entry->former = place->file, entry->former_index = place->index;
      ledger_raise_peak(entry->device, LOAD(&place->device->peak));
    }
  } else {
    memmove(place + 1, place, (card->entries_end++ - place) * sizeof *place);
  }
  *place = *entry;
  entry_publish(card, place);
}

// Exported memory is followed within the outermost group. But runs that share only `default` are separate jobs, and one
// must not go on paying for what another has imported.
static unsigned level_of_exports(const struct process *process) {
  const struct level *levels = process->path->levels;
  unsigned outermost = 0;
  while (!process->memberships[outermost].member) outermost++;
  for (unsigned i = outermost; levels[outermost].group.kind == GROUP_DEFAULT && i < process->path->count; i++)
    if (levels[i].group.kind == GROUP_RUN && process->memberships[i].member) return i;
  return outermost;
}

static bool move_cards(struct process *process, unsigned number, struct member *member, struct problem *problem) {
  struct membership *membership = &process->memberships[number];
  const struct level *level = &process->path->levels[number];
  struct ledger_entry *entries = calloc(process->card_count + 1, sizeof *entries);
  bool found = entries || fail(problem, "out of host memory");
  for (unsigned i = 0; found && i < process->card_count; i++)
    found = find_entry(&entries[i], member, number, &process->cards[i], LOAD(&process->cards[i].known_bytes), problem);
  if (!found) return free(entries), false;

  priority_enter(process, number, member, enter_group(membership, level, member));
  for (unsigned i = 0; i < process->card_count; i++) {
    struct card *card = &process->cards[i];
    const struct ledger_entry *old = card_entry_at(card, number);
    card_limits environment = old ? old->environment : 0;
    if (old && member_has_slot(old->member)) environment = LOAD(&old->device->environment.low);
    enter_card(level, card, &entries[i], environment);
  }
  struct member *old = membership->member;
  lock_take(&process->lock);
  // The group's other processes are told to move too. Until they have, each counts what the rest hold.
  if (old && *member->ledger.path) __atomic_store_n(&old->ledger.file->header.identity, ABANDONED, __ATOMIC_SEQ_CST);
  for (unsigned i = 0; i < process->card_count; i++) put_entry(&process->cards[i], &entries[i]);
  STORE(&member->slot->nvml_pid, process->nvml_pid);
  if (old) STORE(&old->slot->alive_futex, 0); // its mapping stays, since other threads may still be reading it
  for (unsigned i = 0; i < process->card_count; i++) holders_count_unmoved(&process->cards[i]);
  STORE(&membership->member, member);
  own_notice_add_level(process, number);
  process->exports_level = level_of_exports(process);
  STORE(&process->member, process->memberships[process->exports_level].member);
  lock_drop(&process->lock);
  free(entries);
  return true;
}

static void note_runs_inside(const struct path *path, unsigned number, const struct member *member) {
  bool is_in_run = false;
  while (++number < path->count) is_in_run |= path->levels[number].group.kind == GROUP_RUN;
  uint32_t *flags = &member->ledger.file->header.flags;
  if (is_in_run && member->ticket == 1) __atomic_or_fetch(flags, LEDGER_OF_RUNS, __ATOMIC_RELAXED);
  if (!is_in_run) __atomic_and_fetch(flags, ~LEDGER_OF_RUNS, __ATOMIC_RELAXED);
}

static void record_parents(const struct process *process) {
  const char *parent = "";
  for (unsigned i = 0; i < process->path->count; i++) {
    const struct member *member = process->memberships[i].member;
    if (!member) continue;
    if (*member->ledger.path) record_set_parent(&member->ledger, parent);
    if (process->path->levels[i].group.kind != GROUP_REPORT) parent = process->path->levels[i].group.ledger;
  }
}

static bool join_level(struct process *process, unsigned number, struct problem *problem) {
  struct level *level = &process->path->levels[number];
  struct member *member = malloc(sizeof *member);
  group_follow_user(&level->group);
  if (!member) return fail(problem, "out of host memory");
  if (!member_join(member, &level->group, process->joined_ms, problem)) return free(member), false;
  if (level->group.kind == GROUP_DEFAULT) note_runs_inside(process->path, number, member);
  struct membership *membership = &process->memberships[number];
  if (ledger_apply_saved(&member->ledger, &level->group, &level->saved, problem) &&
      (membership->member || alone_wait_for_end(&level->group, problem)) &&
      move_cards(process, number, member, problem)) {
    locks_let_go(membership->alone);
    membership->alone = NULL;
    return log_line(LOG_INFO, "joined %s", level->group.ledger), true;
  }
  member_leave(member);
  free(member);
  return false;
}

// It tries for the ledger again at each tick, as after the loss of one, but has nothing to warn of.
static bool join_alone(struct process *process, unsigned number, struct problem *problem) {
  struct membership *membership = &process->memberships[number];
  const struct level *level = &process->path->levels[number];
  if (membership->member || !level_has_limits(level) || may_make_ledger() || has_ledger(level)) return false;
  void *hold = alone_begin(&level->group, problem);
  if (!hold) return has_ledger(level) && join_level(process, number, problem);
  if (!level_move_to_private(process, number)) return locks_let_go(hold), fail(problem, "out of host memory");
  membership->alone = hold;
  membership->has_failed = true;
  return true;
}

bool level_move(struct process *process, unsigned number, struct problem *problem) {
  if (!level_read_files(&process->path->levels[number], problem)) return false;
  if (!join_level(process, number, problem) && !join_alone(process, number, problem)) return false;
  record_parents(process);
  return true;
}

bool level_move_to_private(struct process *process, unsigned number) {
  struct problem ignored;
  struct member *member = malloc(sizeof *member);
  bool joined = member && member_join_private(member, process->joined_ms);
  if (joined) ledger_apply_limits(&member->ledger, &process->path->levels[number].saved);
  if (joined && move_cards(process, number, member, &ignored)) return true;
  free(member);
  return false;
}

bool levels_join(struct process *process, struct problem *problem) {
  for (unsigned i = 0; i < process->path->count; i++) {
    struct level *level = &process->path->levels[i];
    bool may_be_needless = level->offered_to != NO_LEVEL && !process->memberships[level->offered_to].left_over;
    if (may_be_needless || (level->group.kind == GROUP_USER && !path_has_users(process->path))) continue;
    if (!level_read_files(level, problem)) return false;
    if (join_level(process, i, problem) || join_alone(process, i, problem)) continue;
    // A ledger that exists may hold a limit that this process was not given.
    if (level_has_limits(level) || (level->group.kind != GROUP_REPORT && has_ledger(level))) return false;
    log_line(LOG_INFO, "group %s has no limit, and its use is not counted: %s", group_label(&level->group),
             problem->text);
  }
  record_parents(process);
  priority_review(process);
  return true;
}

bool levels_enter_card(struct process *process, struct card *card, uint64_t card_bytes, struct problem *problem) {
  card_limits left_over[LEVELS_MAX] = {0};
  for (unsigned i = 0; i < process->path->count; i++) {
    const struct level *level = &process->path->levels[i];
    bool is_offered = level->offered_to != NO_LEVEL;
    card_limits own = is_offered ? left_over[level->offered_to]
                                 : limits_for_card(&level->brought, card->environment_index, &card->uuid);
    if (is_offered && own && !process->memberships[i].member && !level_move(process, i, problem)) return false;
    struct member *member = process->memberships[i].member;
    if (!member) continue;

    struct ledger_entry *entry = card->entries_end++;
    if (!find_entry(entry, member, i, card, card_bytes, problem)) return false;
    const struct ledger_header *header = &entry->file->header;
    enter_card(level, card, entry, limits_offered(own, level->brought.general, LOAD(&header->environment.low)));
    left_over[i] = limits_left_over(own, ledger_sources(header, entry->device), LOAD(&entry->device->replaced));
    STORE(&card->known_bytes, max64(card->known_bytes, LOAD(&entry->device->card_bytes)));
  }
  EACH_ENTRY (entry, card) ledger_raise_card_bytes(entry->device, card->known_bytes);
  return true;
}
