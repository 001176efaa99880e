#include "base/wiped.h"
#include "base/sanitizers.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifndef MADV_WIPEONFORK // glibc before 2.27
#define MADV_WIPEONFORK 18
#define MADV_KEEPONFORK 19
#endif

static struct {
  void *start;
  size_t bytes;
} regions[8];
static unsigned region_count;

static void *zeros(void *at, size_t bytes) {
  void *start = mmap(at, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0), -1, 0);
  if (start == MAP_FAILED) return NULL;
  madvise(start, bytes, MADV_WIPEONFORK); // covers a raw clone too, which runs no handler
  madvise(start, bytes, MADV_NOHUGEPAGE);
  return start;
}

// For kernels before 4.14, and emulators that accept the advice and ignore it.
static void wipe_in_child(void) {
  int saved = errno;
  for (unsigned i = 0; i < COUNT(regions); i++)
    if (regions[i].start) zeros(regions[i].start, regions[i].bytes);
  errno = saved;
}

// Pages of a heap block that is never freed, where a leak checker may be about; or else NULL, for any pages.
static void *place_for(size_t bytes) {
  enum { LARGEST_PAGE = 64 * KiB };
  void *block;
  return malloc_is_replaced() && !posix_memalign(&block, LARGEST_PAGE, round_up(bytes, LARGEST_PAGE)) ? block : NULL;
}

void *wiped_region(void **region, size_t bytes) {
  void *found = LOAD(region);
  if (found) return found;
  int saved = errno;
  race_checker_find();
  void *block = place_for(bytes), *fresh = zeros(block, bytes);
  errno = saved;
  if (!fresh) return NULL;
  if (!CAS(region, &found, fresh)) {
    if (block) madvise(block, bytes, MADV_KEEPONFORK);
    block ? free(block) : (void)munmap(fresh, bytes);
    return found;
  }
  unsigned index = ADD(&region_count, 1) - 1;
  regions[index].bytes = bytes;
  STORE(&regions[index].start, fresh);
  if (!index) pthread_atfork(NULL, NULL, wipe_in_child);
  return fresh;
}
