// A preload that stops its process between two of the shim's steps, as a busy scheduler may.
#include <signal.h>
#include <stddef.h>

void *__libc_calloc(size_t count, size_t size);

static __thread __attribute__((tls_model("initial-exec"))) int calls_left;

// At the calling thread's nth call from now.
void stop_in_calloc(int nth) { calls_left = nth; }

void *calloc(size_t count, size_t size) {
  if (calls_left && !--calls_left) raise(SIGSTOP);
  return __libc_calloc(count, size);
}
