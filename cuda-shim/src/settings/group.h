// Which group a process belongs to, and where that group's files are.
#pragma once

#include "base/base.h"

enum { GROUP_NAME_MAX = 64, GROUP_PATH_MAX = 1024 };

enum group_kind {
  GROUP_BY_PATH,   // VGPU_LEDGER
  GROUP_POD,       // CUDA_DEVICE_MEMORY_SHARED_CACHE
  GROUP_NAMED,     // VGPU_GROUP
  GROUP_BESIDE,    // a *.ledger beside the library
  GROUP_ALL_USERS, // under vgpu.conf: <runtime>/vgpu-all/all-users@<container>.ledger
  GROUP_DEFAULT,   // <runtime>/vgpu-<uid>/default@<container>.ledger
};

struct group {
  enum group_kind kind;
  char name[GROUP_NAME_MAX + 1];       // empty where only a path names the group
  char ledger[GROUP_PATH_MAX];         // the ledger's path
  char saved_conf[GROUP_PATH_MAX];     // where set-limit saves; empty for a group without a name
  char installed_conf[GROUP_PATH_MAX]; // vgpu.conf beside the library; empty if there is none
};

// Reads only. <runtime> is /dev/shm and saved limits are in ~/.config/vgpu; VGPU_HOME moves them to $VGPU_HOME and
// $VGPU_HOME/config. `library_folder` is where libvgpu.so is.
bool group_find(char *const *environment, const char *library_folder, struct group *group, struct problem *problem);

// Makes the folder of a named or default group's ledger, and checks whose it is.
bool group_make_folder(const struct group *group, struct problem *problem);
