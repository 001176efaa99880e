#include "launcher/closing_line.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 // on both architectures, since Linux 5.3
#endif

#define NAME "vgpu-watcher"
#define OPENING "vgpu-ctl: the last refusal was of "
enum { TEXT_BYTES = 512 };

// Its folder decides who can reach it, and the command may change its user.
static int create(const char *path) {
  int fd = open(path, O_RDONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd >= 0) fchmod(fd, 0666);
  return fd;
}

bool closing_line_make_file(const char *path) {
  int fd = create(path);
  return fd >= 0 && !close(fd);
}

// Any process of the job can write to the file, so nothing in it may reach a terminal as a control.
static void print_line(int file) {
  unsigned char text[TEXT_BYTES + 1] = "";
  if (pread(file, text, TEXT_BYTES, 0) <= 0 || !*text) return;
  char line[sizeof OPENING + 4 * TEXT_BYTES + 1], *end = stpcpy(line, OPENING);
  for (const unsigned char *c = text; *c; c++) end += sprintf(end, *c >= ' ' && *c <= '~' ? "%c" : "\\x%02x", *c);
  fprintf(stderr, "%s\n", line);
}

// The reader of a pipe must see its end when the command closes it.
static void close_all_but(int file, int command) {
  DIR *all = opendir("/proc/self/fd");
  if (!all) _exit(1);
  for (struct dirent *entry; (entry = readdir(all));) {
    int fd = atoi(entry->d_name);
    if (*entry->d_name != '.' && fd != STDERR_FILENO && fd != file && fd != command && fd != dirfd(all)) close(fd);
  }
  closedir(all);
}

// Otherwise `pgrep -f` would find the command twice.
static void replace_arguments(char **argv) {
  size_t room = strlen(argv[0]) + 1;
  for (char **word = argv; *word; word++) memset(*word, 0, strlen(*word));
  snprintf(argv[0], room, "%s", NAME);
  prctl(PR_SET_NAME, NAME);
}

static _Noreturn void detach_and_watch(const char *given_path, int file, int command, char **argv) {
  char *path = strdup(given_path);
  if (!path || setsid() < 0 || chdir("/")) _exit(1);
  close_all_but(file, command);
  replace_arguments(argv);
  pid_t watcher = fork();
  if (watcher != 0) _exit(watcher < 0);

  while (poll(&(struct pollfd){.fd = command, .events = POLLIN}, 1, -1) < 0 && errno == EINTR) continue;
  // If the file was deleted meanwhile, the shim makes another at its next refusal.
  int newest = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
  unlink(path);
  print_line(newest < 0 ? file : newest);
  _exit(0);
}

static bool adopts_orphans(void) {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return is_subreaper || getpid() == 1;
}

bool closing_line_watch(const char *path, char **argv) {
  if (adopts_orphans() || fcntl(STDERR_FILENO, F_GETFD) < 0) return false;
  int command = syscall(SYS_pidfd_open, getpid(), 0);
  if (command < 0) return false;
  int file = create(path), status = 1;
  // A fork whose end sends no SIGCHLD, which would stay pending for a command that has it blocked.
  pid_t child = file < 0 ? -1 : syscall(SYS_clone, 0L, 0L, 0L, 0L, 0L);
  if (child == 0) detach_and_watch(path, file, command, argv);
  if (child > 0) waitpid(child, &status, __WALL);
  if (file >= 0 && status != 0) unlink(path);
  if (file >= 0) close(file);
  close(command);
  return status == 0;
}
