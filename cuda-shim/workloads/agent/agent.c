// Calls native functions on command, so that TypeScript (lib/harness/agent) can play any CUDA program. It knows no GPU
// API: even dlopen and dlsym are functions that the client asks it to call.
//
//   request:  ID THREAD FUNCTION ARGUMENT...
//   reply:    ID RESULT ERRNO BUFFER...
//
// FUNCTION is an address, or a name in the global scope. An ARGUMENT is an unsigned integer, or `x` and the hex bytes
// of a buffer, which is passed by address and comes back in the reply. THREAD 0 reads the requests; any other starts
// when first named. The functions `@fork FD` and `@clone FD` make a child that goes on as an agent over that socket.
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "workloads/common/output.h"

enum { MAX_ARGUMENTS = 14, MAX_THREADS = 64, ERRNO_BEFORE = 4242 };

// Both supported ABIs pass integers and pointers in 8-byte places, and let a callee ignore the ones it doesn't need.
typedef uint64_t word;
typedef word any_function(word, word, word, word, word, word, word, word, word, word, word, word, word, word);

static int inboxes[MAX_THREADS]; // a pipe of request lines for each started thread

static word branch(const char *how, int channel) {
  pid_t child = strcmp(how, "@fork") == 0 ? fork() : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
  if (child != 0) return (word)child;
  __fpurge(stdin);
  memset(inboxes, 0, sizeof inboxes);
  if (dup2(channel, STDIN_FILENO) < 0 || dup2(channel, STDOUT_FILENO) < 0)
    quit(2, "agent: no such channel: %s", strerror(errno));
  return 0;
}

static any_function *find(const char *function) {
  void *address = isdigit(*function) ? (void *)strtoull(function, NULL, 0) : dlsym(RTLD_DEFAULT, function);
  if (!address) quit(2, "agent: no such function: %s", function);
  return (any_function *)address;
}

static unsigned char *decode(const char *hex, size_t bytes) {
  unsigned char *buffer = malloc(bytes + 1);
  if (!buffer) quit(2, "agent: no memory for a buffer: %s", strerror(errno));
  for (size_t i = 0; i < bytes; i++) buffer[i] = strtoul((char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
  return buffer;
}

static void serve(char *line) {
  char *rest;
  const char *id = strtok_r(line, " \n", &rest);
  strtok_r(NULL, " \n", &rest);
  const char *function = strtok_r(NULL, " \n", &rest);
  if (!function) quit(2, "agent: a request needs an id, a thread and a function: %s", line);

  word a[MAX_ARGUMENTS] = {0};
  size_t sizes[MAX_ARGUMENTS];
  unsigned char *buffers[MAX_ARGUMENTS];
  unsigned count = 0, buffer_count = 0;
  for (const char *text; (text = strtok_r(NULL, " \n", &rest));) {
    if (count == MAX_ARGUMENTS) quit(2, "agent: too many arguments: %s", function);
    if (*text == 'x') {
      sizes[buffer_count] = strlen(text + 1) / 2;
      buffers[buffer_count] = decode(text + 1, sizes[buffer_count]);
      a[count++] = (word)buffers[buffer_count++];
    } else {
      a[count++] = strtoull(text, NULL, 0);
    }
  }

  any_function *call = *function == '@' ? NULL : find(function);
  errno = ERRNO_BEFORE;
  word result = call ? call(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13])
                     : branch(function, (int)a[0]);
  int error = errno;
  if (!call && result == 0) return; // the parent has answered

  flockfile(stdout);
  printf("%s %" PRIu64 " %d", id, result, error);
  for (unsigned i = 0; i < buffer_count; i++) {
    fputs(" x", stdout);
    for (size_t j = 0; j < sizes[i]; j++) printf("%02x", buffers[i][j]);
    free(buffers[i]);
  }
  putchar('\n');
  fflush(stdout);
  funlockfile(stdout);
}

static void *work(void *inbox) {
  for (char *line; read((int)(intptr_t)inbox, &line, sizeof line) == sizeof line; free(line)) serve(line);
  return NULL;
}

static void hand_over(unsigned thread, char *line) {
  if (!inboxes[thread]) {
    int ends[2];
    pthread_t worker;
    if (pipe2(ends, O_CLOEXEC) || pthread_create(&worker, NULL, work, (void *)(intptr_t)ends[0]))
      quit(2, "agent: cannot start a thread: %s", strerror(errno));
    inboxes[thread] = ends[1];
  }
  if (!line || write(inboxes[thread], &line, sizeof line) != sizeof line)
    quit(2, "agent: cannot reach a thread: %s", strerror(errno));
}

int main(void) {
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
    unsigned thread;
    if (sscanf(line, "%*s %u", &thread) != 1 || thread >= MAX_THREADS) quit(2, "agent: no such thread: %s", line);
    if (thread == 0)
      serve(line);
    else
      hand_over(thread, strdup(line));
  }
  free(line);
  return 0;
}
