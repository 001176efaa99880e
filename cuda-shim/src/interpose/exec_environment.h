// What must go back into a child's environment for its limit to hold. All of this is async-signal-safe.
#pragma once

#include "base/base.h"

// What an environment lacks.
struct repair {
  char *const *environment;
  size_t entry_count, setting_count; // those it has, and those of ours to add
  const char *preload;               // its LD_PRELOAD=… entry, or NULL
  const char *library;               // ours, or the spare if ours is out of reach
  bool add_library;
  size_t scope_count, scope_bytes; // of the variables that keep it inside our groups, if it would leave them
};

// False if the environment is to be passed as it is. `environment` may be NULL.
bool repair_plan(char *const *environment, struct repair *repair);

size_t repair_bytes(const struct repair *repair);

// Builds the whole new environment in `memory`, which has repair_bytes and a pointer's alignment. Its last
// repair_added_count entries are the new ones.
char **repair_apply(const struct repair *repair, void *memory);

static inline size_t repair_added_count(const struct repair *repair) {
  return repair->setting_count + repair->scope_count + repair->add_library;
}
