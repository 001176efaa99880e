#include "launcher/held_files.h"
#include "ledger/record.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static struct held {
  const char *suffix;
  unsigned count;
  int fds[HELD_FILES_MAX];
  struct stat last;
} kinds[] = {{.suffix = ""}, {.suffix = RECORD_SUFFIX}};

static void update(struct held *held, const char *ledger) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s%s", ledger, held->suffix);
  int opened = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (opened < 0) return;
  struct stat file;
  if (!fstat(opened, &file) && (file.st_ino != held->last.st_ino || file.st_dev != held->last.st_dev)) {
    if (held->count == HELD_FILES_MAX) close(held->fds[--held->count]);
    // Not in the place of a standard descriptor that the caller has closed.
    int fd = fcntl(opened, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (fd >= 0) held->fds[held->count++] = fd, held->last = file;
  }
  close(opened);
}

void held_files_update(const char *ledger) {
  update(&kinds[0], ledger);
  update(&kinds[1], ledger);
}

static char *hand_over(const struct held *held, char *text) {
  for (unsigned i = 0; i < held->count; i++) {
    fcntl(held->fds[i], F_SETFD, 0);
    text += sprintf(text, "%s%d", i ? "," : "", held->fds[i]);
  }
  return text;
}

char *held_files_hand_over(void) {
  static char text[2 * HELD_FILES_MAX * sizeof "2147483647" + 32];
  char *end = hand_over(&kinds[0], text + sprintf(text, "{\"ledgers\":["));
  end = hand_over(&kinds[1], end + sprintf(end, "],\"records\":["));
  sprintf(end, "]}");
  return text;
}
