#include "workloads/bench/options.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char **given;

void quit(int status, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _exit(status);
}

static bool is_known(const char *argument, const char *keys) {
  while (*keys) {
    size_t length = strcspn(keys, " ");
    if (!strncmp(argument, keys, length) && argument[length] == '=') return true;
    keys += length + (keys[length] == ' ');
  }
  return false;
}

void options_read(char **arguments, const char *keys) {
  given = arguments;
  for (; *arguments; arguments++)
    if (!is_known(*arguments, keys)) quit(2, "'%s' is not KEY=VALUE with one of these keys: %s", *arguments, keys);
}

const char *option_text(const char *key, const char *otherwise) {
  for (char **argument = given; *argument; argument++)
    if (is_known(*argument, key)) return *argument + strlen(key) + 1;
  return otherwise;
}

uint64_t option(const char *key, uint64_t otherwise) {
  const char *text = option_text(key, NULL);
  if (!text) return otherwise;
  char *end;
  errno = 0;
  uint64_t value = strtoull(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || errno) quit(2, "%s must be a whole number, not '%s'", key, text);
  return value;
}
