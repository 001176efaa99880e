#include "launcher/queue/leader.h"
#include "base/clock.h"
#include "launcher/queue/inbox.h"
#include "launcher/queue/keeper.h"
#include "launcher/queue/request.h"
#include "settings/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define STALE_NS (1500 * MILLISECOND) // as in lib/scheduling/leader/inboxes.ts
enum { MOST_UNHEARD = 8, MOST_ENTRIES = 1 << 17, TIME_DIGITS = 16 };

static int known = -1; // the inbox of the one that last worked
static bool is_own;    // whether we started that one
static unsigned unheard;

static bool is_dead(int fd) {
  struct pollfd inbox = {.fd = fd};
  return poll(&inbox, 1, 0) > 0;
}

static bool works(int fd) {
  struct stat file;
  if (fd < 0 || is_dead(fd) || fstat(fd, &file) || !file.st_nlink) return false;
  uint64_t beat = file.st_atim.tv_sec * SECOND + file.st_atim.tv_nsec, now = clock_ns(CLOCK_REALTIME);
  return minus(now, beat) < STALE_NS && minus(beat, now) < STALE_NS;
}

// Wakes them all. Gives the inbox of one that works for our view, and whose name comes before `before`; or -1.
static int wake_and_find(const char *before) {
  DIR *folder = opendir(request.folder);
  int found = -1;
  struct dirent *entry;
  for (unsigned count = 0; folder && count < MOST_ENTRIES && (entry = readdir(folder)); count++) {
    const char *name = entry->d_name;
    int fd = ends_with(name, LEADER_SUFFIX) && strlen(name) > TIME_DIGITS ? inbox_open(dirfd(folder), name) : -1;
    if (fd < 0) continue;
    inbox_wake(fd);
    if (found < 0 && strcmp(name, before) < 0 && starts_with(name + TIME_DIGITS + 1, request.view) && works(fd))
      found = fd;
    else
      close(fd);
  }
  if (folder) closedir(folder);
  return found;
}

void leaders_wake(void) { wake_and_find(""); }

// The reader of a pipe must see its end when the job closes it.
static void keep_only(int inbox) {
  int null = open("/dev/null", O_RDWR), moved = fcntl(inbox, F_DUPFD, LEADER_FD + 1);
  for (int fd = 0; fd < LEADER_FD; fd++) dup2(null, fd);
  DIR *all = dup2(moved, LEADER_FD) < 0 ? NULL : opendir("/proc/self/fd");
  if (!all) _exit(1);
  for (struct dirent *entry; (entry = readdir(all));)
    if (atoi(entry->d_name) > LEADER_FD && atoi(entry->d_name) != dirfd(all)) close(atoi(entry->d_name));
}

static _Noreturn void become_leader(int inbox, const char *path) {
  if (setsid() < 0 || fork() != 0 || chdir("/")) _exit(0);
  keep_only(inbox);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  environ = request.environment;
  static const char *const for_command[] = {"LD_PRELOAD", "NODE_OPTIONS", "NODE_EXTRA_CA_CERTS"};
  for (unsigned i = 0; i < COUNT(for_command); i++) unsetenv(for_command[i]);
  execl("/proc/self/exe", "vgpu-keeper", KEEP_OPTION, request.node, request.leader_script, path, request.health_folder,
        NULL);
  _exit(1);
}

// Of launchers that try at once, the earliest goes on.
static void start_leader(void) {
  inbox_path path;
  int inbox = inbox_make(clock_ns(CLOCK_REALTIME), LEADER_SUFFIX, path);
  if (inbox < 0) {
    unheard++;
    return;
  }
  known = wake_and_find(strrchr(path, '/') + 1);
  if (known >= 0) {
    unlink(path);
  } else {
    pid_t child = fork();
    if (child == 0) become_leader(inbox, path);
    // A stop that was meant for our process group may catch it as it leaves that.
    for (int status; child > 0 && waitpid(child, &status, WUNTRACED) > 0 && WIFSTOPPED(status);) kill(child, SIGCONT);
    known = inbox_open(AT_FDCWD, path);
    is_own = true;
  }
  close(inbox);
}

bool leader_ensure(void) {
  if (works(known)) return true;
  if (known >= 0) unheard += is_own && is_dead(known), close(known);
  is_own = false;
  known = wake_and_find("~");
  if (known >= 0) return true;
  if (unheard >= MOST_UNHEARD) return false;
  start_leader();
  return true;
}

void leader_was_heard(void) { unheard = 0; }
