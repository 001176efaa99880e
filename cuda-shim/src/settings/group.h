// One group: its name, and where its files are. path.h says which groups a process belongs to.
#pragma once

#include "settings/limits.h"
#include "settings/site.h"

enum group_kind {
  GROUP_BY_PATH,     // VGPU_LEDGER
  GROUP_POD,         // CUDA_DEVICE_MEMORY_SHARED_CACHE
  GROUP_NAMED,       // VGPU_GROUP
  GROUP_BESIDE,      // a *.ledger beside the library
  GROUP_ALL_USERS,   // under vgpu.conf: <runtime>/vgpu-all/all-users@<container>.ledger
  GROUP_DEFAULT,     // <runtime>/vgpu-<uid>/default@<container>.ledger
  GROUP_USER,        // all of one user's: /dev/shm/vgpu-<uid>/user@<installation>.ledger
  GROUP_ENVIRONMENT, // the processes of a group that bring the same limits, which the group did not take
  GROUP_RUN,         // a `run` with a limit
  GROUP_REPORT,      // a `run` with none, which is only counted
};

// set-limit saves twice, so that no variable and no user's home decides whether a process finds the limits.
enum saved_copy {
  SAVED_HERE,  // under HOME, or VGPU_HOME
  SAVED_FIXED, // in the home of the user's account; for all users, beside vgpu.conf
  SAVED_OLDER, // never written: what a user who may not change the group for all users once saved for it
  SAVED_COPIES
};

// Any string may be empty, but for the ledger's path.
struct group {
  enum group_kind kind;
  uid_t uid;      // whose folder it is in
  bool is_locked; // this user may not change its limits
  char name[GROUP_NAME_MAX + 1];
  char ledger[GROUP_PATH_MAX];
  char link[GROUP_PATH_MAX]; // to the ledger, for a process that has changed its user: see folders.h
  char saved_confs[SAVED_COPIES][GROUP_PATH_MAX];
  char installed_conf[GROUP_PATH_MAX]; // vgpu.conf, or the user's own file in vgpu.users
  char fallback_conf[GROUP_PATH_MAX];  // the file for each user, behind that
};

#define USERS_FOLDER "vgpu.users"
#define EACH_USER_CONF "each-user.conf"

// Each of these fills in a group, and only reads. <runtime> is /dev/shm and saved limits are in ~/.config/vgpu;
// VGPU_HOME moves them to $VGPU_HOME and $VGPU_HOME/config.
bool group_by_name(struct group *group, const struct site *site, const char *name, struct problem *problem);
bool group_by_path(struct group *group, enum group_kind kind, const char *path, struct problem *problem);
bool group_of_user(struct group *group, uid_t uid, const char *installed_folder, struct problem *problem);
bool group_of_child(struct group *group, const struct site *site, enum group_kind kind, const char *ledger,
                    struct problem *problem);

// Points a user's group to their own file as it is now: <uid>.conf, unless there is only a <name>.conf.
void group_find_user_conf(struct group *group);

// The newest ledger in a folder. False if there is none.
bool group_beside(struct group *group, const char *folder);

// Makes it the group that takes the limits of the vgpu.conf in this folder.
bool group_set_installed(struct group *group, const struct site *site, const char *folder, struct problem *problem);

// Where the ledgers of a group's children go. A login that looks beside the library must not find them.
bool group_children_folder(const struct group *group, const struct site *site, char folder[GROUP_PATH_MAX],
                           struct problem *problem);

// What messages call it.
static inline const char *group_label(const struct group *group) {
  return *group->name ? group->name : group->kind == GROUP_BY_PATH ? group->ledger : "pod";
}

// Reads the newest copy of the limits that set-limit saved; and replaces them all.
bool group_read_saved(const struct group *group, struct limits *limits, struct problem *problem);
bool group_save(const struct group *group, const struct limits *limits, struct problem *problem);
