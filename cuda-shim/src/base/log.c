#include "base/log.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static int threshold = LOG_DEFAULT;

void log_set_level(int level) { STORE(&threshold, level); }

bool log_shows(enum log_level level) { return (int)level <= LOAD(&threshold); }

// A closed pipe, or a limit on the size of files, must not kill an application that never wrote there itself.
static void write_without_signal(const char *text, size_t length) {
  sigset_t held, before, pending;
  sigemptyset(&held);
  sigaddset(&held, SIGPIPE);
  sigaddset(&held, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &held, &before);
  sigpending(&pending);
  int raised = write(STDERR_FILENO, text, length) >= 0 ? 0 : errno == EPIPE ? SIGPIPE : errno == EFBIG ? SIGXFSZ : 0;
  if (raised && !sigismember(&pending, raised)) {
    sigdelset(&held, raised == SIGPIPE ? SIGXFSZ : SIGPIPE);
    sigtimedwait(&held, NULL, &(struct timespec){0});
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void log_line(enum log_level level, const char *format, ...) {
  if (!log_shows(level)) return;
  int saved = errno;
  char line[640] = "vgpu: ";
  size_t length = sizeof "vgpu: " - 1;
  va_list arguments;
  va_start(arguments, format);
  length = min64(length + vsnprintf(line + length, sizeof line - length, format, arguments), sizeof line - 1);
  va_end(arguments);
  line[length++] = '\n';
  write_without_signal(line, length);
  errno = saved;
}
