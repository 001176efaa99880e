#include "launcher/queue/inbox.h"
#include "launcher/queue/request.h"
#include "launcher/supervise.h"
#include "machine/files.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

// One with no reader is taken for a dead one's, so it gets its name last.
int inbox_make(uint64_t id, const char *suffix, inbox_path path) {
  inbox_path draft;
  snprintf(path, sizeof(inbox_path), "%s/%016" PRIx64 ".%.16s%s", request.folder, id, request.view, suffix);
  snprintf(draft, sizeof draft, "%s/%016" PRIx64 ".%d.pipe", request.folder, id, getpid());
  if (mkfifo(draft, 0600)) return -1;
  int fd = chmod(draft, 0600) ? -1 : open(draft, O_RDWR | NOTICE_OPEN_FLAGS);
  if (fd >= 0 && !fchmod(fd, 0622) && !rename(draft, path)) return fd;
  int cause = errno;
  unlink(draft);
  if (fd >= 0) close(fd);
  errno = cause;
  return -1;
}

int inbox_open(int folder, const char *name) {
  int fd = openat(folder, name, O_WRONLY | NOTICE_OPEN_FLAGS);
  if (fd < 0 && errno == ENXIO) unlinkat(folder, name, 0);
  struct stat file;
  if (fd < 0 || (!fstat(fd, &file) && S_ISFIFO(file.st_mode))) return fd;
  return close(fd), -1;
}

// Its reader may have just ended.
void inbox_wake(int fd) {
  sigset_t broken = signal_set_of(SIGPIPE), before;
  sigprocmask(SIG_BLOCK, &broken, &before);
  if (write(fd, "\n", 1) < 0 && errno == EPIPE) sigtimedwait(&broken, NULL, &(struct timespec){0});
  sigprocmask(SIG_SETMASK, &before, NULL);
}

char *inbox_read_line(int fd) {
  static char text[PIPE_BUF];
  static size_t start, end;
  char *newline = memchr(text + start, '\n', end - start);
  if (!newline) {
    end = end - start == sizeof text ? 0 : end - start; // no order is that long
    memmove(text, text + start, end);
    start = 0;
    ssize_t bytes = read(fd, text + end, sizeof text - end);
    if (bytes <= 0 || !(newline = memchr(text, '\n', end += bytes))) return NULL;
  }
  char *line = text + start;
  *newline = '\0';
  start = newline + 1 - text;
  return line;
}
