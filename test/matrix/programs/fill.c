// Takes 64 MiB blocks from the first card until one is refused, on two threads, and says how many it got. It is built
// as a program, and as a library for the runtimes that need one to reach the driver.
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SMALL_BLOCKS = 1000, MOST_BLOCKS = 64, BLOCK_BYTES = 64 << 20, ENDED_FULL = 3 };

#ifdef LINKED
int cuInit(), cuDevicePrimaryCtxRetain(), cuCtxSetCurrent(), cuMemAlloc_v2(), cuMemFree_v2(), cuMemGetInfo_v2();
#define CALL(name, ...) name(__VA_ARGS__)
#else
// Opened once: at every dlopen, ThreadSanitizer reads the process's whole map again.
static void *driver;
#define CALL(name, ...) ((int (*)())dlsym(driver ?: (driver = dlopen("libcuda.so.1", RTLD_NOW)), #name))(__VA_ARGS__)
#endif

static void *context;
static pthread_barrier_t emptied;
static int blocks;

static void *take_blocks(void *unused) {
  uint64_t block, small[SMALL_BLOCKS];
  size_t free_bytes;
  if (CALL(cuCtxSetCurrent, context)) abort();
  for (int i = 0; i < SMALL_BLOCKS; i++)
    if (CALL(cuMemAlloc_v2, &small[i], (size_t)4096) || CALL(cuMemGetInfo_v2, &free_bytes, NULL)) abort();
  for (int i = 0; i < SMALL_BLOCKS; i++) CALL(cuMemFree_v2, small[i]);
  pthread_barrier_wait(&emptied);
  while (__atomic_load_n(&blocks, __ATOMIC_RELAXED) < MOST_BLOCKS && !CALL(cuMemAlloc_v2, &block, (size_t)BLOCK_BYTES))
    __atomic_add_fetch(&blocks, 1, __ATOMIC_RELAXED);
  return unused;
}

int fill(void) {
  int error = CALL(cuInit, 0);
  if (error || (error = CALL(cuDevicePrimaryCtxRetain, &context, 0))) return printf("error %d\n", error), 1;
  pthread_t other;
  if (pthread_barrier_init(&emptied, NULL, 2) || pthread_create(&other, NULL, take_blocks, NULL)) abort();
  take_blocks(NULL);
  pthread_join(other, NULL);
  usleep(600000); // the shim's own thread gets a turn
  printf("%d blocks\n", blocks);
  fflush(stdout);
  return ENDED_FULL;
}

int Java_Fill_fill(void *environment, void *class) { return fill(); }

void *napi_register_module_v1(void *environment, void *exports) { return fill(), exports; }

#ifndef LIBRARY
// With an argument, it first makes the mistake that a sanitizer is there to find.
int main(int argc, char **argv) {
  if (argc > 1 && ((volatile char *)malloc(argc))[argc] | *(volatile char *)malloc(1)) puts("");
  return fill();
}
#endif
