// Keeping a process's ledgers true: dropping the dead, leaving a ledger that has been deleted or overwritten, and
// taking in the limit that root gives its user.
#include "base/log.h"
#include "ledger/liveness.h"
#include "ledger/removal.h"
#include "quota/charges.h"
#include "quota/holders.h"
#include "quota/levels.h"
#include "settings/text.h"

#include <sys/stat.h>

static void warn_once(struct membership *membership, const struct level *level, const char *what, const char *why) {
  if (!membership->has_failed) log_line(LOG_WARNING, "group %s: %s %s", group_label(&level->group), what, why);
  membership->has_failed = true;
}

// A copy of the same ledger that was written over it has the process's slot, but older charges.
static bool holds_our_charges(struct process *process, const struct member *member, unsigned number) {
  bool holds = member_has_slot(member);
  lock_take(&process->lock);
  for (unsigned i = 0; holds && i < LOAD(&process->card_count); i++) {
    const struct ledger_entry *entry = card_entry_at(&process->cards[i], number);
    holds =
        entry->member != member || !entry_is_current(entry) || entry_charged(entry) == process->cards[i].charged_bytes;
  }
  lock_drop(&process->lock);
  return holds;
}

// Where no new ledger can be had, the old one's limit must still hold.
static void stay(struct process *process, unsigned number, bool is_whole) {
  struct member *member = process->memberships[number].member;
  if (!is_whole) return (void)level_move_to_private(process, number);
  lock_take(&process->lock);
  member->identity = LOAD(&member->ledger.file->header.identity);
  for (struct card *card = process->cards; card < process->cards + process->card_count; card++) {
    struct ledger_entry *entry = card_entry_at(card, number);
    entry->identity = member->identity;
    entry_publish(card, entry);
  }
  lock_drop(&process->lock);
}

static void leave_ledger(struct process *process, unsigned number, struct member *member) {
  struct membership *membership = &process->memberships[number];
  struct problem problem;
  struct section section = process_enter(process);
  if (membership->member == member) {
    bool is_whole = holds_our_charges(process, member, number);
    int fd = ledger_reopen(&member->ledger);
    if (fd >= 0) ledger_discard(member->ledger.path, fd), close(fd);
    if (level_move(process, number, &problem)) {
      membership->has_failed = false;
    } else {
      stay(process, number, is_whole);
      warn_once(membership, &process->path->levels[number], "its ledger was lost; its limit still holds here, but",
                problem.text);
    }
  }
  process_leave(process, section);
}

static uint64_t file_stamp(const char *path, uint64_t stamp) {
  struct stat file = {0};
  stat(path, &file);
  return hash_mix(hash_mix(hash_mix(stamp, file.st_ino), file.st_ctim.tv_sec), file.st_ctim.tv_nsec);
}

// Root's files alone decide, whatever has been written to the ledger.
static void apply_user_limits(struct process *process, unsigned number) {
  lock_take(&process->lock);
  for (struct card *card = process->cards; card < process->cards + process->card_count; card++) {
    const struct ledger_entry *entry = card_entry_at(card, number);
    card_limits limits = level_installed_on(&process->path->levels[number], card->nvml_index, &card->uuid);
    struct sources sources = ledger_sources(&entry->file->header, entry->device);
    if (sources.installed != limits) STORE(&entry->device->installed, limits);
    if (sources.live || sources.general_live) STORE(&entry->device->live, 0), STORE(&entry->file->header.live, 0);
  }
  lock_drop(&process->lock);
}

static void follow_user_limits(struct process *process, unsigned number) {
  struct membership *membership = &process->memberships[number];
  struct level *level = &process->path->levels[number];
  struct problem problem;
  struct section section = process_enter(process);
  if (membership->member || path_has_users(process->path)) {
    group_find_user_conf(&level->group);
    uint64_t stamp = file_stamp(level->group.installed_conf, file_stamp(level->group.fallback_conf, 1));
    bool current = membership->member ? stamp == membership->files_stamp || level_read_installed(level, &problem)
                                      : level_move(process, number, &problem);
    bool has_changed = current && stamp != membership->files_stamp;
    if (current) membership->files_stamp = stamp, membership->has_failed = false, apply_user_limits(process, number);
    // A running job can't be refused. It has the limit of the user whom it is taken for.
    if (has_changed && !path_keeps_user_limit(process->path, &problem)) log_line(LOG_WARNING, "%s", problem.text);
    if (!current) warn_once(membership, level, "its limit cannot be brought up to date:", problem.text);
  }
  process_leave(process, section);
}

// Another process may have brought the group's limit, and may have gone by the time that the ledger is overwritten.
static void remember_environment(struct card *card) {
  EACH_ENTRY (entry, card) {
    card_limits own = LOAD(&entry->device->environment.low), general = LOAD(&entry->file->header.environment.low);
    if (entry_is_current(entry)) entry->environment = own, card->process->memberships[entry->level].general = general;
  }
}

void process_sweep(struct process *process, unsigned most_live) {
  int saved = errno;
  for (unsigned i = 0; i < process->path->count; i++) {
    struct member *member = LOAD(&process->memberships[i].member);
    if (member && (LOAD(&member->ledger.file->header.identity) != member->identity ||
                   !holds_our_charges(process, member, i) || !ledger_sweep(&member->ledger, most_live)))
      leave_ledger(process, i, member);
    if (process->path->levels[i].group.kind == GROUP_USER) follow_user_limits(process, i);
  }
  lock_take(&process->lock);
  for (unsigned i = 0; i < LOAD(&process->card_count); i++) {
    holders_count_unmoved(&process->cards[i]);
    remember_environment(&process->cards[i]);
  }
  lock_drop(&process->lock);
  errno = saved;
}
