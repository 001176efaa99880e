#include "workloads/common/output.h"

#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <unistd.h>

void quit(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _exit(status);
}

void quit_with_parent(void) { prctl(PR_SET_PDEATHSIG, SIGKILL); }

void print_string(const char *text) {
  putchar('"');
  for (const uint8_t *c = (const uint8_t *)text; *c; c++)
    printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  putchar('"');
}

void print_progress(unsigned done, unsigned total) {
  printf("{\"event\":\"progress\",\"done\":%u,\"total\":%u}\n", done, total);
}

void begin_result(enum verdict verdict, const char *reason, uint64_t peak_bytes, unsigned refusals) {
  const char *word = verdict == VERDICT_PASS ? "pass" : verdict == VERDICT_FAIL ? "fail" : "unavailable";
  printf("{\"event\":\"result\",\"verdict\":\"%s\",\"reason\":", word);
  print_string(reason);
  printf(",\"peakBytes\":%" PRIu64 ",\"refusals\":%u", peak_bytes, refusals);
}
