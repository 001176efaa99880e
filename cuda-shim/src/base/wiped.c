#include "base/wiped.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#ifndef MADV_WIPEONFORK // glibc before 2.27
#define MADV_WIPEONFORK 18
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
#ifdef __SANITIZE_ADDRESS__ // the leak checker does not look for pointers in mappings by itself
  __lsan_register_root_region(start, bytes);
#endif
  return start;
}

// For kernels before 4.14, and emulators that accept the advice and ignore it.
static void wipe_in_child(void) {
  int saved = errno;
  for (unsigned i = 0; i < COUNT(regions); i++)
    if (regions[i].start) zeros(regions[i].start, regions[i].bytes);
  errno = saved;
}

void *wiped_region(void **region, size_t bytes) {
  void *found = LOAD(region);
  if (found) return found;
  int saved = errno;
  void *fresh = zeros(NULL, bytes);
  errno = saved;
  if (!fresh) return NULL;
  if (!CAS(region, &found, fresh)) return munmap(fresh, bytes), found;
  unsigned index = ADD(&region_count, 1) - 1;
  regions[index].bytes = bytes;
  STORE(&regions[index].start, fresh);
  if (!index) pthread_atfork(NULL, NULL, wipe_in_child);
  return fresh;
}
