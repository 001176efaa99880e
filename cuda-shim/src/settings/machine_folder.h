// Where the groups of one machine find each other.
#pragma once

#include "settings/site.h"

// VGPU_MACHINE_DIR; or else one in VGPU_HOME; or else HAMi's /tmp/vgpulock in a pod; or else one in /dev/shm.
bool machine_folder_find(char *const *environment, char folder[GROUP_PATH_MAX], struct problem *problem);
