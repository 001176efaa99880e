// A group's priority. The ledger's format has no room for it, so it is in the record: a word for each source, which
// also names the ledger, and counts for no other.
#pragma once

#include "ledger/file.h"
#include "ledger/precedence.h"
#include "settings/path.h"

struct priorities {
  enum priority_setting from[SOURCES];
};

// Overwrites what the record has for the ledger with this identity. Gives a bit for each of those sources.
unsigned priorities_read(const char *ledger_path, uint64_t identity, struct priorities *priorities);

// False if the record can't be written.
bool priority_write(const struct ledger *ledger, enum source source, enum priority_setting priority);

// As for limits: what set-limit last gave the group, or else vgpu.conf, or else an environment.
static inline enum source priority_source(const struct priorities *priorities) {
  for (unsigned source = SOURCE_SET_LIMIT; source < SOURCES; source++)
    if (priorities->from[source]) return (enum source)source;
  return SOURCE_NONE;
}

static inline enum priority_setting priority_in_force(const struct priorities *priorities) {
  return priorities->from[priority_source(priorities)];
}

// Takes in the level's files, as they were last read. A user's priority is in root's files alone.
void priorities_take_installed(struct priorities *priorities, const struct level *level);

// Takes in what a joining process brings, and gives it back if the group leaves it over for a child. A pod's processes
// go on bringing the priority that set-limit has replaced, and so do those of a group that was busy then.
enum priority_setting priorities_take_brought(struct priorities *priorities, const struct level *level, bool is_idle,
                                              enum priority_setting brought);
