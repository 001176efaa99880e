#include "quota/priority.h"
#include "base/log.h"

#include <unistd.h>

static unsigned read_recorded(const struct member *member, struct priorities *priorities) {
  const struct ledger *ledger = &member->ledger;
  unsigned found = *ledger->path ? priorities_read(ledger->path, member->identity, priorities) : 0;
  return found || !*ledger->link ? found : priorities_read(ledger->link, member->identity, priorities);
}

// A record that was lost, or that a new ledger has yet to fill, gets back what the process remembers.
static void exchange(struct priorities *remembered, const struct member *member) {
  unsigned found = read_recorded(member, remembered);
  for (unsigned source = SOURCE_SET_LIMIT; source < SOURCES; source++) {
    if (found >> source & 1 || !remembered->from[source]) continue;
    int fd = ledger_reopen(&member->ledger); // the record may be that of a later ledger
    if (fd >= 0) close(fd), priority_write(&member->ledger, source, remembered->from[source]);
  }
}

void priority_enter(struct process *process, unsigned number, const struct member *member, bool is_idle) {
  const struct level *level = &process->path->levels[number];
  struct membership *membership = &process->memberships[number];
  struct priorities *priorities = &membership->priorities;
  if (membership->member) return exchange(priorities, member);

  priorities->from[SOURCE_SET_LIMIT] = level->saved.priority;
  exchange(priorities, member);
  struct priorities before = *priorities;
  enum priority_setting brought =
      level->offered_to == NO_LEVEL ? level->brought.priority : process->memberships[level->offered_to].left_over;
  priorities_take_installed(priorities, level);
  membership->left_over = priorities_take_brought(priorities, level, is_idle, brought);
  for (unsigned source = SOURCE_INSTALLED; source < SOURCES; source++)
    if (priorities->from[source] != before.from[source])
      priority_write(&member->ledger, source, priorities->from[source]);
}

static enum priority_setting priority_at(struct process *process, unsigned number) {
  const struct level *level = &process->path->levels[number];
  struct membership *membership = &process->memberships[number];
  struct priorities *priorities = &membership->priorities;
  if (!membership->member) return PRIORITY_UNSET;
  exchange(priorities, membership->member);
  if (level->group.kind != GROUP_USER) return priority_in_force(priorities);
  // Root's files alone decide, whatever has been written to the record.
  enum priority_setting installed = level_installed_priority(level);
  if (priorities->from[SOURCE_INSTALLED] != installed)
    priority_write(&membership->member->ledger, SOURCE_INSTALLED, priorities->from[SOURCE_INSTALLED] = installed);
  return installed;
}

void priority_review(struct process *process) {
  enum priority_setting priority = PRIORITY_UNSET;
  for (unsigned i = 0; i < process->path->count; i++) priority = priority_inside(priority, priority_at(process, i));
  if (priority_rank(priority) != process->priority)
    log_line(LOG_INFO, "its priority is now %s", priority_name(priority ? priority : PRIORITY_SET_NORMAL));
  STORE(&process->priority, priority_rank(priority));
}
