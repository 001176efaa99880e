#include "settings/machine_folder.h"
#include "settings/environment.h"

#include <sys/stat.h>

#define POD_FOLDER "/tmp/vgpulock" // HAMi mounts the node's into every pod
#define FOLDER_NAME "vgpu-machine"

// On the node itself that is a plain folder, which any user could have made. A login has none of the pod's variables.
static bool is_in_pod(char *const *environment) {
  struct stat shared, parent;
  return !lstat(POD_FOLDER, &shared) && S_ISDIR(shared.st_mode) &&
         (environment_get(environment, CACHE_VARIABLE) || (!stat("/tmp", &parent) && parent.st_dev != shared.st_dev));
}

bool machine_folder_find(char *const *environment, char folder[GROUP_PATH_MAX], struct problem *problem) {
  const char *given = environment_get(environment, MACHINE_VARIABLE), *home = environment_get(environment, "VGPU_HOME");
  // Simulated cards have nothing to do with the machine's own.
  if (given && !is_simulated_home(home))
    return require_absolute(MACHINE_VARIABLE, given, problem) && print_path(folder, problem, "%s", given);
  if (!home && is_in_pod(environment)) return print_path(folder, problem, POD_FOLDER);
  return require_absolute("VGPU_HOME", home, problem) &&
         print_path(folder, problem, "%s/" FOLDER_NAME, home ? home : "/dev/shm");
}
