// From the start to the end.
#include "base/clock.h"
#include "launcher/queue/descendants.h"
#include "launcher/queue/entry.h"
#include "launcher/queue/lines.h"
#include "launcher/queue/queue.h"
#include "launcher/queue/request.h"
#include "launcher/supervise.h"
#include "settings/environment.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

// Past those that a script picks for its redirections.
enum { INHERITED_FD = 300 };

// A process that has changed its user, or is stuck in the driver, may outlast SIGKILL.
#define KILLING_NS (10 * SECOND)

static uint64_t grace_end_ns;

static bool is_leaving(void) { return entry_notice()->state == LAUNCHER_LEAVING; }

void queue_before_start(void) {
  if (!request.is_preemptible) return;
  descendants_adopt();
  entry_signal_orders();
}

// CUDA numbers cards as NVML does only in the order of the bus. Released vLLMs read nothing but indices here.
void queue_enter_job(void) {
  char uuids[NOTICE_CARDS * UUID_TEXT] = "", visible[NOTICE_CARDS * UUID_TEXT] = "", uuid[UUID_TEXT];
  const struct notice_cards *held = &entry_notice()->held;
  for (unsigned i = 0; i < held->count; i++) {
    const struct allowed_card *card = request.cards;
    while (!uuid_equal(&card->uuid, &held->uuids[i])) card++;
    uuid_format(&card->uuid, uuid);
    strcat(strcat(uuids, i ? "," : ""), uuid);
    strcat(strcat(visible, i ? "," : ""), request.has_stale_indices ? uuid : card->visible_as);
  }
  if (setenv(CARDS_VARIABLE, uuids, true) || setenv("CUDA_VISIBLE_DEVICES", visible, true))
    give_up("cannot start the command");
  // The copy passes through exec, and keeps the notice live for as long as any process has it.
  if (fcntl(entry.own.fd, F_DUPFD, INHERITED_FD) < 0) fcntl(entry.own.fd, F_SETFD, 0);
}

static bool has_command_ended(void) {
  siginfo_t ended = {0};
  return waitid(P_PID, supervised.command, &ended, WEXITED | WNOHANG | WNOWAIT) || ended.si_pid;
}

// Anyone can send an order, so there must be a job that outranks ours, and that is keeping room.
static bool is_outranked_by(const char *id) {
  struct seen_notice seen;
  const struct launcher_notice *other = &seen.notice.launcher;
  return notice_read(request.folder, strtoull(id, NULL, 16), &seen) && seen.notice.header.kind == NOTICE_LAUNCHER &&
         other->state == LAUNCHER_WAITING && other->priority > request.priority && other->held.count;
}

static void begin_leaving(void) {
  entry_notice()->state = LAUNCHER_LEAVING;
  entry_publish();
  grace_end_ns = plus(now_ns(), request.grace_ns);
  descendants_signal(SIGTERM);
  descendants_signal(SIGCONT);
  lines_say("leaving", true, "a job of higher priority needs this one's room. Sent SIGTERM; SIGKILL follows in %g s.",
            (double)request.grace_ns / SECOND);
}

void queue_attend(void) {
  if (!supervised.command) return;
  entry_keep();
  struct order order;
  for (unsigned lines = LINES_AT_ONCE; entry_next_order(&order, &lines);)
    if (request.is_preemptible && !is_leaving() && !strcmp(order.verb, "leave") && is_outranked_by(order.rest) &&
        !has_command_ended())
      begin_leaving();
  if (request.is_preemptible) descendants_reap();
  if (is_leaving() && now_ns() >= grace_end_ns) descendants_signal(SIGKILL);
}

// The rest of the job has what is left of the grace period.
static void outlast_descendants(void) {
  sigset_t children = signal_set_of(SIGCHLD);
  while (descendants_signal(now_ns() >= grace_end_ns ? SIGKILL : 0) && now_ns() < plus(grace_end_ns, KILLING_NS)) {
    sigtimedwait(&children, NULL, &(struct timespec){.tv_nsec = 250 * MILLISECOND});
    descendants_reap();
    struct order ignored;
    for (unsigned lines = LINES_AT_ONCE; entry_next_order(&ignored, &lines);) continue;
  }
  descendants_reap();
}

bool queue_finish(void) {
  bool was_preempted = is_leaving();
  if (was_preempted) outlast_descendants();
  entry_close();
  if (was_preempted) lines_say("preempted", true, "preempted, so the status is %d. Run it again.", STATUS_PREEMPTED);
  return was_preempted;
}
