#include "workloads/rtx/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

struct tally tally;

void print_string(const char *text) {
  putchar('"');
  for (const uint8_t *c = (const uint8_t *)text; *c; c++)
    printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
  putchar('"');
}

void finish(enum verdict verdict, const char *format, ...) {
  char reason[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  const char *word = verdict == VERDICT_PASS ? "pass" : verdict == VERDICT_FAIL ? "fail" : "unavailable";
  printf("{\"event\":\"result\",\"verdict\":\"%s\",\"reason\":", word);
  print_string(reason);
  printf(",\"peakBytes\":%" PRIu64
         ",\"refusals\":%u,\"targets\":%u,\"structures\":%u,\"shared\":%u,\"denoisers\":%u}\n",
         tally.peak_bytes, tally.refusals, tally.targets, tally.structures, tally.shared, tally.denoisers);
  exit(verdict);
}

void note(const char *text) {
  fputs("{\"event\":\"note\",\"text\":", stdout);
  print_string(text);
  puts("}");
}

void progress(unsigned done, unsigned total) {
  printf("{\"event\":\"progress\",\"done\":%u,\"total\":%u}\n", done, total);
}
