// From the arrival to the start.
#include "base/clock.h"
#include "launcher/queue/ancestors.h"
#include "launcher/queue/entry.h"
#include "launcher/queue/leader.h"
#include "launcher/queue/lines.h"
#include "launcher/queue/queue.h"
#include "launcher/queue/request.h"
#include "launcher/supervise.h"
#include "ledger/removal.h"

#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

// How long to sleep before looking whether the leader works. The leader gives those further back more.
enum { LEAST_PATIENCE_MS = 250, MOST_PATIENCE_MS = 20000 };

// A job whose time is up still gets one answer, if that comes within this.
#define LAST_CHANCE_NS (10 * SECOND)

static struct standing standing;
static bool has_waited;
static unsigned patience_ms = LEAST_PATIENCE_MS;

static void leave_queue(void) {
  entry_close();
  ledger_remove_if_idle(request.ledger, false);
}

#define END(status, event, ...) (leave_queue(), lines_say(event, true, __VA_ARGS__), _exit(status))

// True if a limit has changed. One that can't be read stays as it was: the job's own processes will say why.
static bool refresh_limits(void) {
  struct launcher_notice fresh = *entry_notice();
  struct problem ignored;
  if (!ancestors_read(&fresh, &ignored) || !memcmp(&fresh, entry_notice(), sizeof fresh)) return false;
  *entry_notice() = fresh;
  return true;
}

// Only as many as it wants, of those that it may take.
static bool parse_cards(const char *list, struct notice_cards *cards) {
  *cards = (struct notice_cards){0};
  for (const struct allowed_card *card = request.cards; card < request.cards + request.card_count; card++) {
    char uuid[UUID_TEXT];
    uuid_format(&card->uuid, uuid);
    if (strstr(list, uuid)) cards->uuids[cards->count++] = card->uuid;
  }
  return cards->count == request.cards_wanted;
}

static void hold(struct notice_cards cards, bool is_claiming) {
  struct launcher_notice *notice = entry_notice();
  notice->held = cards;
  notice->is_claiming = is_claiming;
  notice->held_ns = clock_ns(CLOCK_REALTIME);
  entry_publish();
}

// The order must still stand once everyone can see that the job runs.
static bool start(const struct order *order) {
  struct launcher_notice *notice = entry_notice();
  if (!notice->is_claiming || order->revision != notice->revision) return false;
  unsigned healthy;
  request.has_stale_indices = sscanf(order->rest, "%u", &healthy) == 1 && healthy != request.healthy_card_count;
  notice->state = LAUNCHER_RUNNING;
  notice->started_ns = clock_ns(CLOCK_REALTIME);
  if (entry_publish() && date_ms() <= order->lapse_ms) return true;
  notice->state = LAUNCHER_WAITING;
  notice->started_ns = 0;
  hold(notice->held, true);
  utimensat(AT_FDCWD, request.folder, NULL, 0); // a process that saw the job run looks again only if the folder changes
  return false;
}

static void take_standing(const struct order *order) {
  struct standing told;
  unsigned patience;
  if (sscanf(order->rest, "%u %u %15s %" SCNx64 " %" SCNu64 " %u", &told.place, &told.length, told.reason, &told.group,
             &told.room_bytes, &patience) != 6)
    return;
  // A ledger takes most of a megabyte of /dev/shm, and a container may have only 64.
  if (!has_waited) ledger_remove_if_idle(request.ledger, false);
  has_waited = true;
  standing = told;
  patience_ms = max64(LEAST_PATIENCE_MS, min64(patience, MOST_PATIENCE_MS));
  if (strcmp(told.reason, "never"))
    lines_say_standing(&told);
  else if (refresh_limits())
    entry_publish();
  else if (order->revision == entry_notice()->revision)
    END(1, "failed",
        "a reserve of %s no longer fits: a limit above it has been lowered, or a card has gone. "
        "See 'vgpu-ctl status'.",
        request.size_text);
}

// True once the job may start.
static bool obey(const struct order *order) {
  struct notice_cards cards;
  bool is_claim = !strcmp(order->verb, "claim");
  leader_was_heard();
  if (!strcmp(order->verb, "start")) return start(order);
  if (!strcmp(order->verb, "wait")) {
    take_standing(order);
  } else if (!strcmp(order->verb, "drop")) {
    hold((struct notice_cards){0}, false);
  } else if (!strcmp(order->verb, "head") && !entry_notice()->head_ns) {
    entry_notice()->head_ns = clock_ns(CLOCK_REALTIME);
    entry_publish();
  } else if ((is_claim || !strcmp(order->verb, "keep")) && parse_cards(order->rest, &cards)) {
    refresh_limits();
    hold(cards, is_claim);
  }
  return false;
}

static void look_around(void) {
  entry_keep();
  if (!leader_ensure())
    END(1, "failed", "the queue's leader ends as soon as it starts. To see why, run: %s %s", request.node,
        request.leader_script);
  if (entry_notice()->head_ns && !strcmp(standing.reason, "limit") && refresh_limits()) entry_publish();
}

// Those that would end or stop the process, where the caller has not ignored or blocked them.
static int catch_signals(sigset_t *caught) {
  static const int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
  sigset_t blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked);
  sigemptyset(caught);
  for (unsigned i = 0; i < COUNT(numbers); i++) {
    struct sigaction action;
    if (!sigaction(numbers[i], NULL, &action) && action.sa_handler == SIG_DFL && !sigismember(&blocked, numbers[i]))
      sigaddset(caught, numbers[i]);
  }
  int fd = signalfd(-1, caught, SFD_CLOEXEC | SFD_NONBLOCK);
  if (fd < 0) give_up("cannot wait for signals");
  sigprocmask(SIG_BLOCK, caught, NULL);
  return fd;
}

// No room is kept for a job that is stopped.
static void take_signal(int fd, const sigset_t *caught) {
  struct signalfd_siginfo got;
  if (read(fd, &got, sizeof got) != sizeof got) return;
  if (got.ssi_signo == SIGTSTP)
    hold((struct notice_cards){0}, false);
  else
    leave_queue();
  raise(got.ssi_signo);
  sigprocmask(SIG_UNBLOCK, caught, NULL);
  sigprocmask(SIG_BLOCK, caught, NULL);
  leaders_wake();
}

// So that no file of ours takes the place of one that the caller has closed. The command finds it closed still.
static void fill_standard_descriptors(void) {
  int fd;
  while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO) continue;
  if (fd >= 0) close(fd);
}

static void announce_start(void) {
  char indices[NOTICE_CARDS * 16] = "", *end = indices;
  const struct notice_cards *held = &entry_notice()->held;
  for (unsigned i = 0; i < held->count; i++)
    for (const struct allowed_card *card = request.cards; card < request.cards + request.card_count; card++)
      if (uuid_equal(&card->uuid, &held->uuids[i])) end += sprintf(end, "%s%d", i ? "," : "", card->index);
  double seconds = (double)minus(clock_ns(CLOCK_REALTIME), request.arrival_ns) / SECOND;
  if (request.has_stale_indices) lines_say("renumbered", false, "a card has come or gone");
  lines_say("cards", false, "%s", indices);
  lines_say("started", lines_have_shown_standing(), "starting on card%s %s after %.0f s in the queue.",
            held->count > 1 ? "s" : "", indices, seconds);
}

static void wait_for_start(int signals, const sigset_t *caught) {
  uint64_t time_up_ns = plus(now_ns(), minus(request.wait_ns, minus(clock_ns(CLOCK_REALTIME), request.arrival_ns)));
  for (uint64_t looked_ns = 0;;) {
    struct order order;
    for (unsigned lines = LINES_AT_ONCE; entry_next_order(&order, &lines);)
      if (obey(&order)) return;
    uint64_t now = now_ns();
    uint64_t end_ns = plus(time_up_ns, standing.place && !entry_notice()->is_claiming ? 0 : LAST_CHANCE_NS);
    if (now >= end_ns) END(STATUS_GAVE_UP, "gave-up", "gave up waiting %s.", lines_awaited());
    if (!looked_ns || now >= looked_ns + patience_ms * MILLISECOND) look_around(), looked_ns = now;

    struct pollfd files[] = {{.fd = entry.inbox, .events = POLLIN}, {.fd = signals, .events = POLLIN}};
    poll(files, COUNT(files), (min64(end_ns, looked_ns + patience_ms * MILLISECOND) - now) / MILLISECOND + 1);
    if (files[1].revents) take_signal(signals, caught);
  }
}

void queue_wait(char **environment) {
  fill_standard_descriptors();
  request_read(environment);
  sigset_t caught;
  int signals = catch_signals(&caught);
  struct problem problem;
  if (!entry_open(&problem)) END(1, "failed", "%s", problem.text);
  wait_for_start(signals, &caught);
  close(signals);
  if (has_waited && !ancestors_prepare_launch(&problem)) END(1, "failed", "%s", problem.text);
  announce_start();
  sigprocmask(SIG_UNBLOCK, &caught, NULL);
}
