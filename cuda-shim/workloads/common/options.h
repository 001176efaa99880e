// A workload's options. A wrong one ends the process with status 2.
#pragma once

#include "base/base.h"

// Reads KEY=VALUE arguments. `keys` are separated by spaces.
void options_read(char **arguments, const char *keys);

const char *option_text(const char *key, const char *otherwise);
uint64_t option(const char *key, uint64_t otherwise);
uint64_t option_within(const char *key, uint64_t otherwise, uint64_t least, uint64_t most);

// The word's place among the words, or `count` if it is none of them.
size_t find_word(const char *word, const char *const *words, size_t count);
