#include "settings/hami_cache.h"
#include "base/base.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// In each of the file's layouts the magic number comes first, and the count of cards and their UUIDs lie in the head.
enum { CACHE_MAGIC = 19920718, HEAD_BYTES = 2048 };

// The monitor maps the file once and for the pod's life, so it would not notice an unlink, and a truncation would crash
// it. Only a head with no cards ends the series. It is cleared through a mapping, since a write obeys `ulimit -f`.
void hami_cache_retire(const char *path) {
  int fd = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0) return;
  struct stat file;
  int32_t magic;
  bool is_cache = !fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_size >= HEAD_BYTES &&
                  pread(fd, &magic, sizeof magic, 0) == sizeof magic && magic == CACHE_MAGIC;
  void *head = is_cache ? mmap(NULL, HEAD_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
  close(fd);
  if (head == MAP_FAILED) return;
  memset(head, 0, HEAD_BYTES);
  munmap(head, HEAD_BYTES);
  unlink(path);
}
