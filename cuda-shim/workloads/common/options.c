#include "workloads/common/options.h"
#include "workloads/common/output.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static char **given; // each is KEY=VALUE, and the first for a key counts

static bool has_key(const char *argument, const char *keys) {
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
    if (!has_key(*arguments, keys)) quit(2, "'%s' is not KEY=VALUE with one of these keys: %s", *arguments, keys);
}

const char *option_text(const char *key, const char *otherwise) {
  for (char **argument = given; *argument; argument++)
    if (has_key(*argument, key)) return *argument + strlen(key) + 1;
  return otherwise;
}

uint64_t option_within(const char *key, uint64_t otherwise, uint64_t least, uint64_t most) {
  const char *text = option_text(key, NULL);
  if (!text) return otherwise;
  char *end;
  errno = 0;
  uint64_t value = strtoull(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || errno) quit(2, "%s must be a whole number, not '%s'", key, text);
  if (value < least || value > most) quit(2, "%s must be from %" PRIu64 " to %" PRIu64, key, least, most);
  return value;
}

uint64_t option(const char *key, uint64_t otherwise) { return option_within(key, otherwise, 0, UINT64_MAX); }

size_t find_word(const char *word, const char *const *words, size_t count) {
  size_t place = 0;
  while (place < count && strcmp(word, words[place])) place++;
  return place;
}
