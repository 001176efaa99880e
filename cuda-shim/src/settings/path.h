// The groups that a process belongs to, outermost first. It is charged to each, and an allocation must fit them all.
//
//   the container or machine    a ledger by path, a pod's, or all users under vgpu.conf
//   └ the user                  under vgpu.conf
//     └ default, or a name
//       └ children              limits from the environment, and runs
#pragma once

#include "settings/group.h"

enum { LEVELS_MAX = 24, RUNS_MAX = 8, PLACED_MAX = 16, NO_LEVEL = -1 };

struct level {
  struct group group;
  struct limits brought;   // by this process: from its environment, or the options of its `run`
  int offered_to;          // for a child that gets only those limits that this other level does not take; or NO_LEVEL
  bool is_reported;        // a `run` wants its use over time
  memory_limit reserve;    // of its `run`; or zero
  uint32_t reserved_cards; // a bit for each of the path's `placed`

  // What level_read_files found.
  struct limits saved, installed, fallback;
};

// Large, but little of it is touched: take it from calloc.
struct path {
  struct site site;                      // of the process's own scope
  char installed_folder[GROUP_PATH_MAX]; // that has vgpu.conf; empty if there is none
  char children_folder[GROUP_PATH_MAX];  // for the ledger of one more run
  struct uuid placed[PLACED_MAX];        // the cards of the outermost run that was placed on some
  unsigned placed_count;                 // zero if none was
  uint32_t allowed_cards;                // a bit for each that all the others have too
  unsigned count;
  struct level levels[LEVELS_MAX];
};

// Only reads. `library_folders` are those of each libvgpu.so in the process, in the order of loading, and then NULL.
// The path points into `environment`.
bool path_find(char *const *environment, const char *const *library_folders, struct path *path,
               struct problem *problem);

// The folder of a library's vgpu.conf, or of users' limits: its own; or, where the library is a link, as in /usr/lib,
// that of the file that it leads to. Empty if there is none.
bool library_installed_folder(const char *library_folder, char folder[GROUP_PATH_MAX], struct problem *problem);

// Reads the limits that files give a level: all of them, or only those of root's.
bool level_read_files(struct level *level, struct problem *problem);
bool level_read_installed(struct level *level, struct problem *problem);

// The card's bit among the path's `placed`; zero if it is none of them.
uint32_t path_card_bit(const struct path *path, const struct uuid *uuid);

// Whether root has ever set a user's limit here. Until then the user's level needs no ledger.
bool path_has_users(const struct path *path);

// Fails if a user namespace hides the process's user, and root has set a limit that may be that user's.
bool path_keeps_user_limit(const struct path *path, struct problem *problem);

static inline card_limits level_installed_on(const struct level *level, int index, const struct uuid *uuid) {
  return limits_merge(limits_for_card(&level->installed, index, uuid), limits_for_card(&level->fallback, index, uuid));
}

static inline enum priority_setting level_installed_priority(const struct level *level) {
  return level->installed.priority ? level->installed.priority : level->fallback.priority;
}

// Whether this process knows of a limit on the level, without its ledger.
static inline bool level_has_limits(const struct level *level) {
  return !limits_empty(&level->brought) || !limits_empty(&level->saved) || !limits_empty(&level->installed) ||
         !limits_empty(&level->fallback);
}
