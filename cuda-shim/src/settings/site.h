// Whose groups a process joins, and in which container.
//
// That is the process's own user and root folder, unless `run` has named its own in VGPU_ORIGIN. A job then keeps its
// groups through a change of user, or in a sandbox.
#pragma once

#include "settings/user.h"

#include <sys/types.h>

enum { GROUP_NAME_MAX = 64, GROUP_PATH_MAX = 1024, SITE_KEY_TEXT = 33, ORIGIN_TEXT = 256 };

struct site {
  uid_t uid;
  uint64_t container;
  const char *moved_to;        // VGPU_HOME, or NULL
  const char *home;            // HOME, or NULL
  char folder[GROUP_PATH_MAX]; // of the user's ledgers
  char key[SITE_KEY_TEXT];     // names the folder of their links, if there is one: see folders.h
};

// `moved_to` may be NULL. Fails if `run` gave the job a limit, and its ledgers are out of reach.
bool site_find(char *const *environment, const char *moved_to, struct site *site, struct problem *problem);

// The value for VGPU_ORIGIN. `limited` names a group whose limit the job must not lose, or is empty.
void site_format_origin(const struct site *site, const char *limited, char text[ORIGIN_TEXT]);

static inline const char *site_runtime(const struct site *site) { return site->moved_to ? site->moved_to : "/dev/shm"; }

// The folder of a user's ledgers: <runtime>/vgpu-<uid>, with -1, -2 and so on added if another user has taken the name.
bool site_user_folder(const char *runtime, uid_t uid, char folder[GROUP_PATH_MAX], struct problem *problem);

// The `container` of the processes that have this folder as their root.
uint64_t root_identity(const char *folder);

// Whether this is the VGPU_HOME that `--simulate` gives, whose groups are kept apart from the real ones.
bool is_simulated_home(const char *moved_to);

// The name and the home of a user's account. The name is the number, and the home is empty, if there is no account.
void account_find(uid_t uid, char name[GROUP_NAME_MAX + 1], char home[GROUP_PATH_MAX]);

// Fails if the path does not fit.
bool print_path(char path[GROUP_PATH_MAX], struct problem *problem, const char *format, ...) PRINTF(3, 4);

// A relative path would mean another file, and so another limit, after each change of the working folder.
bool require_absolute(const char *variable, const char *path, struct problem *problem);
