#include "base/base.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

bool fail(struct problem *problem, const char *format, ...) {
  int saved = errno;
  struct problem fresh; // an argument may be the problem's own text
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(fresh.text, sizeof fresh.text, format, arguments);
  va_end(arguments);
  // Values and paths are users' text, and must not reach a terminal as controls.
  for (char *c = fresh.text; *c; c++)
    if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
  *problem = fresh;
  errno = saved;
  return false;
}
