#include "ledger/alone.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "ledger/member.h"
#include "settings/folders.h"
#include "settings/text.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#define PATIENCE (2 * SECOND)
#define NO_LEDGER                                                                                                      \
  "group %s has no ledger, since `ulimit -f` is too low to make one, so it can have only one GPU process"
#define FIX "raise that limit to 1 MiB, or first run `vgpu-ctl set-limit` for the group without it"

typedef char lock_path[GROUP_PATH_MAX + sizeof ".alone"];

// Gives the group's byte.
static uint64_t find_lock(const struct group *group, lock_path path) {
  const char *file = strrchr(group->ledger, '/') + 1;
  snprintf(path, sizeof(lock_path), "%.*s.alone", (int)(file - group->ledger), group->ledger);
  return text_hash(file) >> 2;
}

void *alone_begin(const struct group *group, struct problem *problem) {
  lock_path path;
  uint64_t byte = find_lock(group, path);
  void *hold = NULL;
  // From among the links, the lock would not be the one that root's own processes look at.
  if (!strcmp(group->ledger, group->link) || !group_make_folder(group, problem)) return NULL;
  hold_off_fork();
  int fd = open(path, O_RDWR | O_CREAT | O_EXCL | LEDGER_OPEN_FLAGS, 0600);
  if (fd >= 0) share_as_folder_is(fd, path);
  if (fd < 0) fd = open(path, O_RDWR | LEDGER_OPEN_FLAGS);
  if (fd >= 0 && byte_lock(fd, byte, F_WRLCK)) hold = locks_keep(fd);
  if (fd >= 0) close(fd);
  allow_fork();
  fd = hold ? open(path, O_RDONLY | LEDGER_OPEN_FLAGS) : -1;
  bool is_kept = fd >= 0 && byte_is_locked(fd, byte);
  if (fd >= 0) close(fd);
  if (is_kept && access(group->ledger, F_OK)) return hold;
  locks_let_go(hold);
  return fail(problem, NO_LEDGER "; " FIX, group_label(group)), NULL;
}

bool alone_wait_for_end(const struct group *group, struct problem *problem) {
  lock_path path;
  uint64_t byte = find_lock(group, path), start = now_ns();
  int fd = open(path, O_RDONLY | LEDGER_OPEN_FLAGS);
  if (fd < 0) return true;
  bool is_held;
  while ((is_held = byte_is_locked(fd, byte)) && now_ns() - start < PATIENCE) sleep_ns(10 * MILLISECOND);
  close(fd);
  return !is_held || fail(problem,
                          "a process of group %s keeps its use to itself, since its `ulimit -f` is too low to make a "
                          "ledger, and it is stopped or idle; resume or end it",
                          group_label(group));
}
