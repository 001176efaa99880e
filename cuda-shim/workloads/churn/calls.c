#include "calls.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

struct calls cuda;

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _exit(1);
}

void *find_call(const char *library, const char *name) {
  void *handle = dlopen(library, RTLD_NOW | RTLD_GLOBAL);
  return handle && dlsym(handle, name) ? dlsym(RTLD_DEFAULT, name) : NULL;
}

void start_cuda(void) {
#define FIND(name, ...)                                                                                                \
  if (!(cuda.name = find_call("libcuda.so.1", #name)))                                                                 \
    die("found no libcuda.so.1 with %s: this needs a driver for CUDA 11.4 or later", #name);
  CALLS(FIND)
  MUST(cuInit(0));
}

uint64_t pick(uint64_t *seed, uint64_t bound) {
  uint64_t mixed = *seed += 0x9e3779b97f4a7c15;
  for (int round = 0; round < 2; round++) mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
  return (mixed ^ mixed >> 32) % bound;
}

void sleep_us(uint64_t us) { nanosleep(&(struct timespec){us / 1000000, us % 1000000 * 1000}, NULL); }
