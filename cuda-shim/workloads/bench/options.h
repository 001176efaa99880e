// A workload's KEY=VALUE arguments.
#pragma once

#include "base/base.h"

// Exits with status 2 on an argument whose key is not among `keys`, which are separated by spaces.
void options_read(char **arguments, const char *keys);
const char *option_text(const char *key, const char *otherwise);
uint64_t option(const char *key, uint64_t otherwise);

// Prints one line to stderr and exits with the status.
__attribute__((noreturn)) void quit(int status, const char *format, ...) PRINTF(2, 3);
