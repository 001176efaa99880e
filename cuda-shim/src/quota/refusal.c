// Counting a refusal in every group on the path, and saying whose limit it met and who held the memory.
#include "base/clock.h"
#include "base/log.h"
#include "ledger/record.h"
#include "ledger/snapshot.h"
#include "quota/charges.h"
#include "quota/holders.h"
#include "quota/report.h"
#include "quota/shortage.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define LOG_INTERVAL (10 * SECOND)

struct cause {
  struct ledger_entry entry; // of the group, unless it is the card
  bool is_card, is_for_others;
  uint64_t limit_bytes, used_bytes, kept_bytes; // the last for others
};

// Keeps the largest, in order.
static void list_holders(const struct ledger_entry *entry, struct record_refusal *refusal) {
  struct record_holder *list = refusal->holders;
  struct holder holder;
  for (unsigned cursor = 0; holders_next(entry, &cursor, &holder); refusal->holder_count++) {
    unsigned place = RECORD_HOLDERS;
    while (place && list[place - 1].bytes < holder.bytes) place--;
    if (place == RECORD_HOLDERS) continue;
    memmove(&list[place + 1], &list[place], (RECORD_HOLDERS - 1 - place) * sizeof *list);
    list[place] = (struct record_holder){.bytes = holder.bytes, .pid = holder.pid};
    memcpy(list[place].command, entry->file->slots[cursor - 1].command, sizeof list->command - 1);
  }
}

// As a problem, since that keeps other processes' names from reaching a terminal as controls.
static void describe(struct problem *line, struct card *card, const struct cause *cause,
                     const struct ledger_refusal *brief, const struct record_refusal *refusal) {
  char name[UUID_TEXT], holders[CARD_HOLDERS_TEXT] = "", kept[64] = "";
  uuid_format(&card->uuid, name);
  int length = 0;
  for (unsigned i = 0; i < min64(refusal->holder_count, 2); i++)
    length += sprintf(holders + length, "%s %s (%u) with %" PRIu64 " MiB", i ? "," : ", held by",
                      refusal->holders[i].command, refusal->holders[i].pid, refusal->holders[i].bytes / MiB);
  if (refusal->holder_count > 2) sprintf(holders + length, " and %u more", refusal->holder_count - 2);
  if (cause->kept_bytes) sprintf(kept, ", and %" PRIu64 " more are kept for other jobs", cause->kept_bytes / MiB);
  fail(line, "%" PRIu64 " MiB (%s) on %.12s", round_up(brief->bytes, MiB) / MiB,
       brief->kind == KIND_OVERHEAD ? "a context" : kind_names[brief->kind], name);
  if (card->is_barred) return (void)fail(line, "%s: this job was placed on other cards", line->text);
  if (cause->is_card) card_holders_describe(card, holders);
  fail(line, "%s: %s%s uses %" PRIu64 " of its %" PRIu64 " MiB%s%s", line->text, cause->is_card ? "the card" : "group ",
       cause->is_card ? "" : refusal->group, brief->used_bytes / MiB, refusal->limit_bytes / MiB, kept, holders);
}

// The launcher prints this once the command has ended: see launcher/closing_line.h.
void leave_closing_line(const struct problem *line) {
  const char *path = environment_get(loaded()->settings, REFUSAL_VARIABLE);
  int fd = path ? open(path, O_WRONLY | LEDGER_OPEN_FLAGS) : -1;
  if (fd < 0 && path && errno == ENOENT) fd = open(path, O_WRONLY | O_CREAT | O_EXCL | LEDGER_OPEN_FLAGS, 0600);
  if (fd < 0) return;
  record_write(fd, 0, line->text, strlen(line->text) + 1);
  close(fd);
}

struct destination {
  const struct ledger *ledger;
  size_t offset;
};

static COLD void explain(struct card *card, const struct cause *cause, const struct ledger_refusal *brief,
                         const struct destination *destinations, unsigned count, enum log_level level) {
  struct record_refusal refusal = {
      .time_ms = brief->time_ms, .bytes = brief->bytes, .limit_bytes = cause->limit_bytes, .pid = brief->pid};
  snprintf(refusal.group, sizeof refusal.group, "%.127s",
           cause->is_card ? "(the card)" : group_label(&card->process->path->levels[cause->entry.level].group));
  if (!cause->is_card) list_holders(&cause->entry, &refusal);
  struct problem line;
  describe(&line, card, cause, brief, &refusal);
  log_line(level, "refused %s; see `vgpu-ctl status%s`", line.text, cause->is_for_others ? " --all" : "");
  if (!count) return;

  struct section section = process_enter(card->process);
  for (const struct destination *to = destinations; to < destinations + count; to++) {
    int fd = ledger_open_record(to->ledger);
    if (fd >= 0) record_write(fd, to->offset, &refusal, sizeof refusal), close(fd);
  }
  leave_closing_line(&line);
  process_leave(card->process, section);
  report_use(card);
}

int next_refusal_level(struct process *process) {
  uint64_t now = coarse_now_ns();
  if (process->logged_ns && now - process->logged_ns < LOG_INTERVAL) return LOG_DEBUG;
  process->logged_ns = now;
  return LOG_WARNING;
}

// The group with the least room; or, where it was room for others that was lacking, whatever has to hold that too.
static struct cause find_cause(struct card *card) {
  const struct room *room = &card->lease.room;
  struct cause cause = {.entry = *card_fullest_entry(card), .is_for_others = card->lease.was_refused};
  const struct ledger_entry *entry =
      cause.is_for_others && !card->is_barred && room->level != NO_LEVEL ? card_entry_at(card, room->level) : NULL;
  if (entry) cause.entry = *entry;
  cause.is_card = cause.is_for_others && !entry;
  cause.limit_bytes = card->is_barred ? 0 : cause.is_card ? card_size(card) : entry_limit(&cause.entry);
  cause.used_bytes = cause.is_card ? minus(cause.limit_bytes, room->free_bytes) : entry_used(&cause.entry);
  if (cause.is_for_others)
    cause.kept_bytes = minus(minus(cause.limit_bytes, cause.used_bytes), room->bytes > 0 ? room->bytes : 0);
  return cause;
}

COLD void quota_refuse(struct card *card, enum kind kind, uint64_t bytes, uint64_t charged_bytes) {
  struct process *process = card->process;
  uint64_t date = date_ms();
  struct destination destinations[LEVELS_MAX];
  unsigned count = 0;
  card_lock(card);
  struct cause cause = find_cause(card);
  struct ledger_refusal brief = {date, bytes, minus(cause.used_bytes, charged_bytes), process->pid, kind};
  // A group at its limit may be refused in a loop.
  bool repeats = date - card->refused.time_ms < RECORD_REPEAT_MS && card->refused.bytes == bytes &&
                 card->refused.used_bytes == brief.used_bytes;
  if (!repeats) card->refused = brief;
  EACH_ENTRY (entry, card) {
    unsigned place = ADD(&entry->device->counters[COUNT_REFUSALS], 1) % LEDGER_REFUSALS;
    entry->device->refusals[place] = brief;
    entry->report.refusals++;
    size_t offset = (entry->index * LEDGER_REFUSALS + place) * sizeof(struct record_refusal);
    if (!repeats)
      destinations[count++] = (struct destination){&entry->member->ledger, offsetof(struct record, refusals) + offset};
  }
  enum log_level level = next_refusal_level(process);
  card_unlock(card);
  if (count || log_shows(level)) explain(card, &cause, &brief, destinations, count, level);
}
