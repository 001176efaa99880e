// KEY=VALUE arguments, and the knobs that they set.
#include "simctl.h"

#include <ctype.h>
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

bool reject(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vwarnx(format, arguments);
  va_end(arguments);
  return false;
}

bool parse_number(const char *name, const char *text, uint64_t most, uint64_t *value) {
  static const char units[] = "kmgt";
  char *end;
  errno = 0;
  *value = strtoull(text, &end, 10);
  const char *unit = *end ? strchr(units, tolower((unsigned char)*end)) : NULL;
  unsigned shift = unit ? 10 * (unit - units + 1) : 0;
  if (unit) end += strcasecmp(end + 1, "ib") ? 1 : 3;
  if (!isdigit((unsigned char)*text) || *end || errno || *value > most >> shift)
    return reject("%s must be a whole number from 0 to %" PRIu64 ", not \"%s\"", name, most, text);
  *value <<= shift;
  return true;
}

const struct key *find_key(const struct key *keys, const char *argument) {
  for (; keys->name; keys++)
    if (!strncmp(argument, keys->name, strlen(keys->name)) && argument[strlen(keys->name)] == '=') return keys;
  return NULL;
}

static bool is_in_range(const struct key *key, uint64_t value) {
  if (value >= key->least && !(key->power_of_two && value & (value - 1))) return true;
  return reject("%s must be a %s from %" PRIu64 " to %" PRIu64 ", not %" PRIu64, key->name,
                key->power_of_two ? "power of two" : "whole number", key->least, key->most, value);
}

static bool parse_value(const struct key *key, const char *argument, uint64_t *value) {
  const char *text = strchr(argument, '=') + 1, *word = key->words;
  if (!word) return parse_number(key->name, text, key->most, value) && is_in_range(key, *value);
  for (*value = 0;; ++*value) {
    size_t length = strcspn(word, "|");
    if (strlen(text) == length && !strncasecmp(word, text, length)) return true;
    if (!word[length]) return reject("%s must be one of %s, not \"%s\"", key->name, key->words, text);
    word += length + 1;
  }
}

static bool unknown(const char *argument) {
  return reject("\"%s\" is not a KEY=VALUE that this command takes; see docs/simulator.md", argument);
}

bool parse_keys(const struct key *keys, char **arguments, void *into) {
  for (; *arguments; arguments++) {
    const struct key *key = find_key(keys, *arguments);
    if (!key) return unknown(*arguments);
    if (key->offset != SIZE_MAX && !parse_value(key, *arguments, (uint64_t *)((char *)into + key->offset)))
      return false;
  }
  return true;
}

#define MACHINE_KEY(name, field, value, ...) {name, offsetof(struct machine_knobs, field), __VA_ARGS__},
#define CARD_KEY(name, field, value, ...) {name, offsetof(struct card_knobs, field), __VA_ARGS__},
static const struct key machine_knobs[] = {MACHINE_KNOBS(MACHINE_KEY){0}};
static const struct key card_knobs[] = {CARD_KNOBS(CARD_KEY){0}};

static void store_knob(void *knobs, const struct key *key, uint64_t value) {
  *(shared64 *)((char *)knobs + key->offset) = value;
}

bool set_knobs(struct machine *target, char **arguments) {
  uint64_t first = 0, last = target->card_count - 1, value;
  // The first pass only checks, so that a mistake changes nothing.
  for (int apply = 0; apply <= 1; apply++) {
    for (char **argument = arguments; *argument; argument++) {
      const struct key *of_machine = find_key(machine_knobs, *argument), *of_card = find_key(card_knobs, *argument);
      if (!strncmp(*argument, "card=", 5)) {
        if (!parse_number("card", *argument + 5, target->card_count - 1, &first)) return false;
        last = first;
        continue;
      }
      if (!of_machine && !of_card) return unknown(*argument);
      if (!parse_value(of_machine ? of_machine : of_card, *argument, &value)) return false;
      if (apply && of_machine) store_knob(&target->knobs, of_machine, value);
      for (uint64_t card = first; apply && of_card && card <= last; card++)
        store_knob(&target->cards[card].knobs, of_card, value);
    }
  }
  return true;
}
