#include "launcher/queue/entry.h"
#include "base/clock.h"
#include "launcher/queue/ancestors.h"
#include "launcher/queue/inbox.h"
#include "launcher/queue/leader.h"
#include "launcher/queue/request.h"
#include "ledger/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

struct entry entry = {.inbox = -1};
static inbox_path path;
static bool signals_orders;

static bool make_inbox(void) {
  int fd = inbox_make(entry.own.notice.header.id, INBOX_SUFFIX, path);
  if (fd < 0) return false;
  if (entry.inbox >= 0) close(entry.inbox);
  entry.inbox = fd;
  if (signals_orders) entry_signal_orders();
  return true;
}

// The inbox comes first: a leader takes a notice without one for that of a launcher that does not answer.
bool entry_open(struct problem *problem) {
  notice_begin(&entry.own, request.folder, NOTICE_LAUNCHER);
  entry.own.notice.header.arrival_ns = request.arrival_ns;
  struct launcher_notice *notice = entry_notice();
  notice->priority = request.priority;
  notice->is_preemptible = request.is_preemptible;
  notice->cards_wanted = request.cards_wanted;
  notice->size = request.size;
  notice->group = notice_group_id(request.ledger);
  notice->enclosing = request.enclosing;
  for (unsigned i = 0; i < request.card_count; i++)
    notice->allowed.uuids[notice->allowed.count++] = request.cards[i].uuid;
  if (!ancestors_read(notice, problem) || !machine_folder_make(request.folder, problem)) return false;
  if (!make_inbox())
    return fail(problem, "cannot make a named pipe in %s: %m; give it mode 1777, or set VGPU_MACHINE_DIR",
                request.folder);
  return notice_publish(&entry.own, problem);
}

bool entry_publish(void) {
  struct problem ignored;
  entry_notice()->revision++;
  bool is_published = notice_write(&entry.own) && notice_keep(&entry.own, &ignored);
  leaders_wake();
  return is_published;
}

void entry_keep(void) {
  struct problem ignored;
  int before = entry.own.fd;
  notice_keep(&entry.own, &ignored);
  bool has_new_inbox = !path_leads_to(path, entry.inbox) && make_inbox();
  if (has_new_inbox || entry.own.fd != before) leaders_wake();
}

void entry_signal_orders(void) {
  signals_orders = true;
  fcntl(entry.inbox, F_SETOWN, getpid());
  fcntl(entry.inbox, F_SETSIG, SIGCHLD);
  fcntl(entry.inbox, F_SETFL, O_NONBLOCK | O_ASYNC);
}

void entry_close(void) {
  notice_let_go(&entry.own);
  if (entry.inbox >= 0) unlink(path), close(entry.inbox);
  entry.inbox = -1;
  leaders_wake();
}

bool entry_next_order(struct order *order, unsigned *lines_left) {
  static bool has_missed;
  for (const char *line; *lines_left && (line = inbox_read_line(entry.inbox));) {
    --*lines_left;
    int length = 0;
    if (sscanf(line, "%7s %" SCNu64 " %" SCNu64 "%n", order->verb, &order->revision, &order->lapse_ms, &length) != 3)
      continue;
    order->rest = line + length;
    if (date_ms() <= order->lapse_ms) return true;
    has_missed = true;
  }
  if (has_missed) leaders_wake(); // we were stopped, and have been passed over
  has_missed = false;
  return false;
}
