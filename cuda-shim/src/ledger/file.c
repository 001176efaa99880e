#include "ledger/file.h"
#include "base/clock.h"
#include "ledger/pair.h"
#include "ledger/removal.h"
#include "settings/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

bool path_leads_to(const char *path, int fd) {
  struct stat named, opened;
  return !lstat(path, &named) && !fstat(fd, &opened) && named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

bool may_write_up_to(uint64_t bytes) {
  struct rlimit largest;
  return getrlimit(RLIMIT_FSIZE, &largest) || largest.rlim_cur >= bytes;
}

static bool is_zeroed(int fd) {
  struct stat file;
  uint64_t start[3];
  return !fstat(fd, &file) && file.st_size == sizeof(struct ledger_file) &&
         pread(fd, start, sizeof start, 0) == sizeof start && !(start[0] | start[1] | start[2]);
}

static bool check(int fd, const char *path, struct problem *problem) {
  struct stat file;
  struct {
    uint64_t magic;
    uint32_t version;
  } start = {0};
  if (fstat(fd, &file) || !S_ISREG(file.st_mode))
    return fail(problem, "the ledger %s is not a plain file; remove it, or use another path", path);
  bool ours = pread(fd, &start, sizeof start, 0) == sizeof start && start.magic == LEDGER_MAGIC;
  if (ours && start.version != LEDGER_VERSION)
    return fail(problem,
                "the ledger %s has format version %u, and this release reads %d; use one release for the whole "
                "group, or remove the file once the group is idle",
                path, start.version, LEDGER_VERSION);
  if (!ours && file.st_size)
    return fail(problem, "%s is not a ledger; name another path, or if it was one, remove it", path);
  return file.st_size == sizeof(struct ledger_file) ||
         fail(problem, "the ledger %s is %s; remove it, and a new one will be made", path,
              ours ? "damaged (it has the wrong size)" : "empty");
}

// A job of root's that has changed its user can make a ledger only among the links (see settings/folders.h). A second
// one at the path would be a second quota. It is checked under the draft's name, where that user can't swap it.
static int adopt(const char *path) {
  char draft[GROUP_PATH_MAX + 32];
  struct problem ignored;
  snprintf(draft, sizeof draft, "%s.adopted-%d", path, getpid());
  if (file_link_from_other_user(path, draft)) {
    int fd = open(draft, O_RDWR | LEDGER_OPEN_FLAGS);
    if (fd >= 0 && check(fd, path, &ignored) && !link(draft, path)) share_as_folder_is(fd, path);
    if (fd >= 0) close(fd);
    unlink(draft);
  }
  return open(path, O_RDWR | LEDGER_OPEN_FLAGS);
}

int ledger_open_checked(const char *path, int access, struct problem *problem) {
  int fd = open(path, access | LEDGER_OPEN_FLAGS);
  if (fd < 0 && errno == ENOENT && access == O_RDWR) fd = adopt(path);
  if (fd < 0) {
    if (errno == ELOOP)
      fail(problem, "the ledger %s is a symbolic link; remove it, or use the file's own path", path);
    else
      fail(problem, "cannot open the ledger %s: %m; check its path, owner and mode, or use another (VGPU_LEDGER)",
           path);
    return -1;
  }
  if (check(fd, path, problem)) return fd;
  bool zeroed = is_zeroed(fd);
  if (zeroed && access == O_RDWR) ledger_discard(path, fd);
  close(fd);
  errno = zeroed ? ENOENT : EINVAL;
  return -1;
}

// The space is allocated before the file has its name: a write to a mapped hole on a full disk would raise SIGBUS.
static bool fill(int fd) {
  struct stat file;
  if ((errno = posix_fallocate(fd, 0, sizeof(struct ledger_file))) || fstat(fd, &file)) return false;
  uint64_t start[] = {LEDGER_MAGIC, LEDGER_VERSION, clock_ns(CLOCK_REALTIME) ^ (uint64_t)file.st_ino << 40};
  _Static_assert(offsetof(struct ledger_header, identity) == 16, "the header begins with these three words");
  return pwrite(fd, start, sizeof start, 0) == sizeof start;
}

static bool create_file(const char *path, struct problem *problem) {
  char draft[GROUP_PATH_MAX + sizeof ".XXXXXX"];
  snprintf(draft, sizeof draft, "%s.XXXXXX", path);
  int fd = mkostemp(draft, O_CLOEXEC);
  if (fd >= 0) share_as_folder_is(fd, draft);
  bool made = fd >= 0 && fill(fd) && (!link(draft, path) || errno == EEXIST);
  int cause = errno;
  if (made) file_add_links(path);
  if (fd >= 0) unlink(draft), close(fd);
  // Other processes' drafts may have filled a small disk, and one of those may have become the ledger.
  if (made || (cause == ENOSPC && !access(path, F_OK))) return true;
  errno = cause;
  return fail(problem, "cannot make the ledger %s: %m; it needs 1 MiB in a writable folder, so %s, or set VGPU_LEDGER",
              path, cause == ENOSPC ? "free some space there" : "check that folder");
}

// A limit on the size of files is about the application's own, so it is raised for the moment where that is allowed.
// Passing it would raise SIGXFSZ.
static bool raise_size_limit(struct rlimit *own) {
  const rlim_t bytes = sizeof(struct ledger_file);
  return !getrlimit(RLIMIT_FSIZE, own) &&
         !setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, max64(own->rlim_max, bytes)});
}

bool may_make_ledger(void) {
  struct rlimit own;
  return may_write_up_to(sizeof(struct ledger_file)) || (raise_size_limit(&own) && !setrlimit(RLIMIT_FSIZE, &own));
}

static bool create(const char *path, struct problem *problem) {
  struct rlimit own;
  if (may_write_up_to(sizeof(struct ledger_file))) return create_file(path, problem);
  if (!raise_size_limit(&own))
    return fail(problem, "cannot make the ledger %s: it needs 1 MiB; raise `ulimit -f`", path);
  bool made = create_file(path, problem);
  setrlimit(RLIMIT_FSIZE, &own);
  return made;
}

static struct ledger_file *map_span(void) {
  void *span = mmap(NULL, 2 * LEDGER_SPAN, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (span == MAP_FAILED) return NULL;
  madvise(span, 2 * LEDGER_SPAN, MADV_NOHUGEPAGE);
  return span;
}

int ledger_open(const struct group *group, struct ledger *ledger, struct problem *problem) {
  const char *path = group->ledger;
  if (!group_make_folder(group, problem)) return -1;
  int fd = ledger_open_checked(path, O_RDWR, problem);
  if (fd < 0 && errno == ENOENT && group->kind == GROUP_ENVIRONMENT) ledger_remove_idle_siblings(path), errno = ENOENT;
  // A ledger that has just been made is idle, and so may be removed.
  for (int tries = 0; tries < 3 && fd < 0 && errno == ENOENT && create(path, problem); tries++)
    fd = ledger_open_checked(path, O_RDWR, problem);
  if (fd < 0) return -1;
  struct stat file;
  if (!(ledger->file = map_span()) || fstat(fd, &file) ||
      mmap(ledger->file, sizeof *ledger->file, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED) {
    fail(problem, "cannot map the ledger %s: %m; set VGPU_LEDGER to a path on a local file system", path);
    if (ledger->file) ledger_unmap(ledger);
    close(fd);
    return -1;
  }
  madvise(ledger->file, 2 * LEDGER_SPAN, MADV_DONTFORK);
  ledger->device = file.st_dev;
  ledger->inode = file.st_ino;
  strcpy(ledger->path, path);
  strcpy(ledger->link, group->link);
  return fd;
}

bool ledger_open_private(struct ledger *ledger) {
  *ledger = (struct ledger){.file = map_span()};
  if (ledger->file) ledger->file->header.magic = LEDGER_MAGIC, ledger->file->header.identity = clock_ns(CLOCK_REALTIME);
  return ledger->file;
}

void ledger_unmap(struct ledger *ledger) { munmap(ledger->file, 2 * LEDGER_SPAN); }

bool ledger_is_open_as(const struct ledger *ledger, int fd) {
  struct stat file;
  return fd >= 0 && !fstat(fd, &file) && file.st_dev == ledger->device && file.st_ino == ledger->inode;
}

void ledger_close(const struct ledger *ledger, int fd) {
  if (ledger_is_open_as(ledger, fd)) close(fd);
}

int ledger_reopen(const struct ledger *ledger) {
  int fd = open(ledger->path, O_RDWR | LEDGER_OPEN_FLAGS);
  if (fd < 0 && errno == EACCES && *ledger->link) fd = open(ledger->link, O_RDWR | LEDGER_OPEN_FLAGS);
  if (fd < 0 || ledger_is_open_as(ledger, fd)) return fd;
  close(fd);
  errno = ENOENT;
  return -1;
}

int ledger_device_index(struct ledger_file *file, const struct uuid *uuid, uint64_t card_bytes) {
  struct pair name;
  memcpy(&name, uuid, sizeof name);
  for (int i = 0; i < LEDGER_DEVICES; i++) {
    struct ledger_device *device = &file->header.devices[i];
    struct pair found = {0};
    if (!pair_swap(&device->uuid, &found, name) && (found.low != name.low || found.high != name.high)) continue;
    ledger_raise_card_bytes(device, card_bytes);
    return i;
  }
  return -1;
}
