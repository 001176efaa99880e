#include "ledger/record.h"
#include "settings/folders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int create(const char *path) {
  int fd = open(path, O_RDWR | O_CREAT | O_EXCL | LEDGER_OPEN_FLAGS, 0600);
  if (fd < 0) return errno == EEXIST ? open(path, O_RDWR | LEDGER_OPEN_FLAGS) : -1;
  share_as_folder_is(fd, path);
  file_add_links(path);
  return fd;
}

char *record_path_of(const char *ledger_path, record_path path) {
  snprintf(path, sizeof(record_path), "%s" RECORD_SUFFIX, ledger_path);
  return path;
}

int record_open(const char *ledger_path, int access) {
  record_path path;
  int fd = open(record_path_of(ledger_path, path), access | LEDGER_OPEN_FLAGS);
  if (fd < 0 && errno == ENOENT && access == O_RDWR) fd = create(path);
  if (fd < 0) return -1;
  struct stat file;
  uint64_t magic = 0;
  bool plain = !fstat(fd, &file) && S_ISREG(file.st_mode);
  if (plain && !file.st_size && access == O_RDWR) record_write(fd, 0, &(uint64_t){RECORD_MAGIC}, sizeof magic);
  if (plain) record_read(fd, 0, &magic, sizeof magic);
  if (magic == RECORD_MAGIC) return fd;
  close(fd);
  errno = EINVAL;
  return -1;
}

int ledger_open_record(const struct ledger *ledger) {
  int fd = *ledger->path ? record_open(ledger->path, O_RDWR) : -1;
  return fd < 0 && errno == EACCES && *ledger->link ? record_open(ledger->link, O_RDWR) : fd;
}

void record_read(int fd, size_t offset, void *to, size_t bytes) {
  ssize_t got = pread(fd, to, bytes, offset);
  size_t filled = got < 0 ? 0 : got;
  memset((char *)to + filled, 0, bytes - filled);
}

void record_write(int fd, size_t offset, const void *from, size_t bytes) {
  if (may_write_up_to(offset + bytes) && pwrite(fd, from, bytes, offset) < 0) return;
}

bool record_fetch(const char *ledger_path, size_t offset, void *to, size_t bytes) {
  int fd = record_open(ledger_path, O_RDONLY);
  if (fd >= 0) record_read(fd, offset, to, bytes), close(fd);
  return fd >= 0;
}

bool record_find_refusal(int fd, unsigned device, const struct ledger_refusal *brief, struct record_refusal *found) {
  struct record_refusal all[LEDGER_REFUSALS];
  record_read(fd, offsetof(struct record, refusals) + device * sizeof all, all, sizeof all);
  found->time_ms = 0;
  for (const struct record_refusal *each = all; each < all + LEDGER_REFUSALS; each++)
    if (each->pid == brief->pid && each->bytes == brief->bytes && brief->time_ms - each->time_ms < RECORD_REPEAT_MS &&
        each->time_ms > found->time_ms)
      *found = *each;
  return found->time_ms;
}

void record_set_parent(const struct ledger *ledger, const char *parent) {
  char known[GROUP_PATH_MAX] = "";
  record_fetch(ledger->path, offsetof(struct record, parent), known, sizeof known - 1);
  int fd = strcmp(known, parent) ? ledger_open_record(ledger) : -1;
  if (fd < 0) return;
  record_write(fd, offsetof(struct record, parent), parent, strlen(parent) + 1);
  close(fd);
}
