// A workload's options, in either of two forms. A wrong one ends the process with status 2.
#pragma once

#include "base/base.h"

#include <getopt.h>

// Reads KEY=VALUE arguments. `keys` are separated by spaces.
void options_read(char **arguments, const char *keys);

// Reads `--KEY VALUE` arguments, and returns the others. Whatever is wrong with an option, the message is `usage`.
char **options_read_flags(int count, char **arguments, const struct option *flags, const char *usage);
#define FLAG(name) ((struct option){name, required_argument, NULL, 0})
#define SWITCH(name) ((struct option){name, no_argument, NULL, 0})

const char *option_text(const char *key, const char *otherwise); // empty for a switch
uint64_t option(const char *key, uint64_t otherwise);
uint64_t option_within(const char *key, uint64_t otherwise, uint64_t least, uint64_t most);

// The word's place among the words, or `count` if it is none of them.
size_t find_word(const char *word, const char *const *words, size_t count);
