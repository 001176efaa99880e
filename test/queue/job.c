// A job for the queue's long tests.
//
//   job BYTES MS   on each card, takes BYTES in blocks, frees some and takes them again, and holds them for MS.
//                  Status 3 if the context or a block is refused.
//   job greedy     for ever: takes all that it can get, holds it a moment, and gives it back
//   job taking     for ever: holds 256 MiB, and every millisecond takes a page and frees it at once
//   job freeing    the same, but holds the page too, and frees it and takes it again at once
#include <dlfcn.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CALL(name, ...) ((int (*)())dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__)
#define MUST(name, ...) must(#name, CALL(name, __VA_ARGS__))
enum { PAGE = 2 << 20, BLOCKS = 8, MOST_BLOCKS = 256, REFUSED = 3 };

static void must(const char *name, int error) {
  if (error) fprintf(stderr, "%s gave %d\n", name, error), exit(REFUSED);
}

static void fill(size_t bytes) {
  uint64_t blocks[BLOCKS];
  size_t each = bytes / BLOCKS / PAGE * PAGE, last = bytes / PAGE * PAGE - (BLOCKS - 1) * each;
  for (int i = 0; i < BLOCKS - 1; i++) MUST(cuMemAlloc_v2, &blocks[i], each), usleep(rand() % 5000);
  for (int i = 0; i < BLOCKS - 1; i += 2) MUST(cuMemFree_v2, blocks[i]);
  usleep(rand() % 50000);
  for (int i = 0; i < BLOCKS - 1; i += 2) MUST(cuMemAlloc_v2, &blocks[i], each);
  MUST(cuMemAlloc_v2, &blocks[BLOCKS - 1], last);
}

static _Noreturn void be_greedy(void) {
  void *context;
  while (CALL(cuDevicePrimaryCtxRetain, &context, 0)) usleep(100000);
  MUST(cuCtxSetCurrent, context);
  for (uint64_t blocks[MOST_BLOCKS];; usleep(rand() % 400000)) {
    int count = 0;
    for (size_t bytes = (size_t)4 << 30; bytes >= PAGE && count < MOST_BLOCKS;)
      if (CALL(cuMemAlloc_v2, &blocks[count], bytes))
        bytes /= 4;
      else
        count++;
    if (count) (void)!write(STDOUT_FILENO, "took\n", 5);
    usleep(rand() % 300000);
    while (count) MUST(cuMemFree_v2, blocks[--count]);
  }
}

static _Noreturn void be_busy(bool holds_page) {
  void *context;
  uint64_t block;
  MUST(cuDevicePrimaryCtxRetain, &context, 0);
  MUST(cuCtxSetCurrent, context);
  MUST(cuMemAlloc_v2, &block, (size_t)256 << 20);
  for (dprintf(STDOUT_FILENO, "busy\n");;) {
    int error = CALL(cuMemAlloc_v2, &block, (size_t)PAGE);
    if (holds_page) usleep(1000);
    if (!error) MUST(cuMemFree_v2, block);
    if (!holds_page) usleep(1000);
  }
}

int main(int argc, char **argv) {
  srand(getpid());
  int cards;
  MUST(cuInit, 0);
  if (argc == 2 && !strcmp(argv[1], "greedy")) be_greedy();
  if (argc == 2) be_busy(!strcmp(argv[1], "freeing"));
  MUST(cuDeviceGetCount, &cards);
  for (int card = 0; card < cards; card++) {
    void *context;
    MUST(cuDevicePrimaryCtxRetain, &context, card);
    MUST(cuCtxSetCurrent, context);
    fill(strtoull(argv[1], NULL, 10));
  }
  dprintf(STDOUT_FILENO, "filled %d\n", cards);
  usleep(atoi(argv[2]) * 1000);
}
