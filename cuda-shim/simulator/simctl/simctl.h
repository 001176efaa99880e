#pragma once

#include "../machine/state.h"

// A KEY=VALUE argument. Its value is one of `words`, standing for its place there, or else a number up to `most`.
struct key {
  const char *name;
  size_t offset; // of its uint64_t
  uint64_t most;
  const char *words; // separated by |
  uint64_t least;    // for a size that others are rounded to
  bool power_of_two;
};

// These print what is wrong with an argument.
bool reject(const char *format, ...) __attribute__((format(printf, 1, 2)));
bool parse_number(const char *name, const char *text, uint64_t most, uint64_t *value);
bool parse_keys(const struct key *keys, char **arguments, void *into);

const struct key *find_key(const struct key *keys, const char *argument); // `keys` ends with a null name
bool set_knobs(struct machine *target, char **arguments);
bool print_truth(char **arguments);
