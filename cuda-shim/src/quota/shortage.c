#include "quota/shortage.h"
#include "base/clock.h"
#include "base/log.h"
#include "machine/survey.h"
#include "quota/charges.h"
#include "quota/lease.h"
#include "quota/overhead.h"
#include "quota/own_notice.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define WAIT_AGAIN_AFTER (10 * SECOND)
#define HOST_PID_NAMESPACE 0xeffffffc // the kernel's PROC_PID_INIT_INO
enum { NAMED = 3 };

struct card_holder {
  uint64_t bytes;
  uint32_t pid;   // in our namespace; zero if it is not, or may not be
  uint32_t other; // by which it is known otherwise
  int64_t uid;    // or -1
};

struct largest {
  struct card_holder holders[NAMED];
  unsigned count; // of all
};

static void offer(struct largest *largest, struct card_holder holder) {
  if (!holder.bytes) return;
  largest->count++;
  for (struct card_holder *place = largest->holders, lower; place < largest->holders + NAMED; place++)
    if (holder.bytes > place->bytes) lower = *place, *place = holder, holder = lower;
}

// NVML's list has programs outside the shim, and the notices have the processes of other containers.
static void find_largest(struct card *card, struct survey *survey, struct process_list *list, struct largest *largest) {
  uint64_t our_pids = card->process->notice->own.notice.header.pid_namespace;
  bool lists_our_pids = our_pids == HOST_PID_NAMESPACE || card->process->nvml_pid == card->process->pid;
  bool has_figures = process_list_total(list) && !LOAD(&card->is_estimated);
  for (struct surveyed_process *each = survey->processes; each < survey->processes + survey->process_count; each++) {
    bool is_ours = our_pids && each->pid_namespace == our_pids;
    struct listed_process *listed = (struct listed_process *)process_list_find(list, each->nvml_pid
                                                                                         ?: is_ours ? each->pid
                                                                                                    : 0);
    uint64_t bytes = listed && has_figures ? listed->bytes : minus(each->use.added_bytes, each->use.removed_bytes);
    offer(largest,
          (struct card_holder){min64(bytes, survey->card_bytes), is_ours ? each->pid : 0, each->pid, each->uid});
    if (listed) listed->bytes = 0;
    lists_our_pids |= listed && is_ours && listed->pid == each->pid;
  }
  for (unsigned i = 0; has_figures && i < list->count; i++) {
    const struct listed_process *listed = &list->processes[i];
    offer(largest, (struct card_holder){listed->bytes, lists_our_pids ? listed->pid : 0, listed->pid, -1});
  }
}

static int describe(struct card_holder holder, const char *before, char *text, size_t room) {
  char path[32], command[17] = "", user[GROUP_NAME_MAX + 1] = "", home[GROUP_PATH_MAX];
  struct stat file;
  snprintf(path, sizeof path, "/proc/%u/comm", holder.pid);
  int fd = holder.pid ? open(path, O_RDONLY | O_CLOEXEC) : -1;
  if (fd >= 0 && read(fd, command, sizeof command - 1) > 0) command[strcspn(command, "\n")] = '\0';
  if (fd >= 0 && holder.uid < 0 && !fstat(fd, &file)) holder.uid = file.st_uid;
  if (fd >= 0) close(fd);
  if (holder.uid >= 0) account_find(holder.uid, user, home);
  return snprintf(text, room, "%s%s (%u%s%.24s) with %" PRIu64 " MiB", before, *command ? command : "a process",
                  holder.other, *user ? ", user " : "", user, holder.bytes / MiB);
}

void card_holders_describe(struct card *card, char text[CARD_HOLDERS_TEXT]) {
  struct section section = section_begin();
  int length = 0;
  struct survey survey = {.uuid = card->uuid, .card_bytes = card_size(card), .has_turned = true};
  notices_visit(card->process->notice->own.folder, survey_add, &survey);
  struct process_list *list = overhead_process_list(card);
  struct largest largest = {0};
  find_largest(card, &survey, list, &largest);
  free(list);
  survey_free(&survey);
  *text = '\0';
  for (unsigned i = 0; i < min64(largest.count, NAMED); i++)
    length += describe(largest.holders[i], i ? ", " : "; held by ", text + length, CARD_HOLDERS_TEXT - length);
  if (largest.count > NAMED) snprintf(text + length, CARD_HOLDERS_TEXT - length, " and %u more", largest.count - NAMED);
  section_end(section);
}

// A program outside the shim may keep the room for good, so a wait that came to nothing is not repeated at once.
COLD bool quota_await_card(struct claim *claim, uint64_t *since_ns) {
  struct card *card = claim->card;
  uint64_t now = now_ns();
  if (!*since_ns) *since_ns = now;
  card_lock(card);
  bool waits = card_is_within_reserve(card, minus(claim->exposed_bytes, claim->reserved_bytes)) &&
               now >= card->lease.wait_again_ns;
  if (waits && now - *since_ns >= RESERVE_PATIENCE) waits = false, card->lease.wait_again_ns = now + WAIT_AGAIN_AFTER;
  card_unlock(card);
  if (waits) sleep_ns(min64((now - *since_ns) / 4 + 200 * MICROSECOND, 20 * MILLISECOND));
  return waits;
}

COLD void quota_ran_out(struct card *card, uint64_t bytes) {
  quota_count(card, COUNT_DRIVER_OOMS);
  card_lock(card);
  lease_settle(card, true);
  enum log_level level = next_refusal_level(card->process);
  card_unlock(card);
  if (level != LOG_WARNING && !log_shows(level)) return;

  int saved = errno;
  char name[UUID_TEXT], asked[32] = "a context", used[64] = "", holders[CARD_HOLDERS_TEXT];
  uuid_format(&card->uuid, name);
  if (bytes) snprintf(asked, sizeof asked, "%" PRIu64 " MiB", round_up(bytes, MiB) / MiB);
  uint64_t used_bytes = overhead_card_used(card);
  if (used_bytes != NO_FIGURE)
    snprintf(used, sizeof used, ", with %" PRIu64 " of its %" PRIu64 " MiB in use", used_bytes / MiB,
             card_size(card) / MiB);
  card_holders_describe(card, holders);
  struct problem line;
  fail(&line, "%s on %.12s: the card itself is out of memory%s%s", asked, name, used, holders);
  log_line(level, "the driver refused %s; see `vgpu-ctl status --all`", line.text);
  struct section section = process_enter(card->process);
  leave_closing_line(&line);
  process_leave(card->process, section);
  errno = saved;
}
