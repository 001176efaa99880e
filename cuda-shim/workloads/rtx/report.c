#include "workloads/rtx/report.h"

#include <stdarg.h>
#include <stdlib.h>

struct counts counts;

void finish(enum verdict verdict, const char *format, ...) {
  char reason[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  begin_result(verdict, reason, counts.peak_bytes, counts.refusals);
  printf(",\"targets\":%u,\"structures\":%u,\"shared\":%u,\"denoisers\":%u}\n", counts.targets, counts.structures,
         counts.shared, counts.denoisers);
  exit(verdict);
}

void print_note(const char *text) {
  fputs("{\"event\":\"note\",\"text\":", stdout);
  print_string(text);
  puts("}");
}
