#include "settings/site.h"
#include "settings/environment.h"
#include "settings/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

bool print_path(char path[GROUP_PATH_MAX], struct problem *problem, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, GROUP_PATH_MAX, format, arguments);
  va_end(arguments);
  return length < GROUP_PATH_MAX || fail(problem, "the path %.100s… is too long; use a shorter one", path);
}

bool require_absolute(const char *variable, const char *path, struct problem *problem) {
  return !path || *path == '/' ||
         fail(problem, "%s=%.100s is a relative path; give the whole path, from /", variable, path);
}

bool is_simulated_home(const char *moved_to) { return moved_to && ends_with(moved_to, "/simulated"); }

void account_find(uid_t uid, char name[GROUP_NAME_MAX + 1], char home[GROUP_PATH_MAX]) {
  struct passwd entry, *user = NULL;
  char strings[4096];
  getpwuid_r(uid, &entry, strings, sizeof strings, &user);
  if (!user || snprintf(name, GROUP_NAME_MAX + 1, "%s", user->pw_name) > GROUP_NAME_MAX)
    snprintf(name, GROUP_NAME_MAX + 1, "%u", uid);
  if (!user || snprintf(home, GROUP_PATH_MAX, "%s", user->pw_dir) >= GROUP_PATH_MAX) *home = '\0';
}

// Tells apart containers that share /dev/shm. A later container may get the same device and inode, but its root has
// another time of birth. glibc 2.17 has no statx, so the buffer is spelled out: stx_btime is words 10 and 11.
uint64_t root_identity(const char *folder) {
#ifdef __x86_64__
  const long statx_call = 332;
#else
  const long statx_call = 291;
#endif
  const unsigned birth_time = 0x800;
  struct stat root = {0};
  uint64_t extended[32] = {0};
  stat(folder, &root);
  syscall(statx_call, AT_FDCWD, folder, 0, birth_time, extended);
  uint64_t parts[] = {root.st_dev, root.st_ino, extended[10], (uint32_t)extended[11]}, hash = 0;
  for (unsigned i = 0; i < ((extended[0] & birth_time) ? 4 : 2); i++)
    hash = (hash ^ hash >> 32 ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
  return hash >> 16;
}

// srun and mpirun carry the environment to other machines. Zero if /proc does not tell.
static uint32_t boot_identity(void) {
  char text[40] = "";
  int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
  if (fd < 0) return 0;
  bool whole = read(fd, text, sizeof text - 1) > 0;
  close(fd);
  return whole ? text_hash(text) : 0;
}

// Of the folder that holds the ledgers, or of the one in which it would be made.
static uint64_t file_system_of(const char *path) {
  char parent[GROUP_PATH_MAX];
  snprintf(parent, sizeof parent, "%s", path);
  struct stat file = {0};
  for (char *slash; stat(parent, &file) && (slash = strrchr(parent, '/')) && slash != parent;) *slash = '\0';
  return file.st_dev;
}

void site_format_origin(const struct site *site, const char *limited, char text[ORIGIN_TEXT]) {
  const char *runtime = site_runtime(site);
  snprintf(text, ORIGIN_TEXT, "%x:%x:%" PRIx64 ":%u:%" PRIx64 ":%s:%.100s", boot_identity(),
           (uint32_t)text_hash(runtime), file_system_of(runtime), site->uid, site->container,
           *site->key ? site->key : "-", limited);
}

enum folder_use { FOLDER_ABSENT, FOLDER_OWN, FOLDER_TAKEN };

static enum folder_use folder_use(const char *runtime, uid_t uid, unsigned number, char folder[GROUP_PATH_MAX]) {
  snprintf(folder, GROUP_PATH_MAX, number ? "%s/vgpu-%u-%u" : "%s/vgpu-%u", runtime, uid, number);
  struct stat found;
  if (lstat(folder, &found)) return FOLDER_ABSENT;
  if (uid == machine_user()) return file_is_own(folder, &found) ? FOLDER_OWN : FOLDER_TAKEN;
  // A job may have entered a namespace in which its first user has another number, or none.
  bool may_be_own = found.st_uid == uid || found.st_uid == geteuid() || found.st_uid == UNMAPPED_UID;
  return may_be_own ? FOLDER_OWN : FOLDER_TAKEN;
}

// Zero if the user has none.
static unsigned lowest_numbered_folder(const char *runtime, uid_t uid) {
  char prefix[32], folder[GROUP_PATH_MAX];
  int length = snprintf(prefix, sizeof prefix, "vgpu-%u-", uid);
  unsigned lowest = 0, number;
  DIR *listed = opendir(runtime);
  for (struct dirent *entry; listed && (entry = readdir(listed));)
    if (starts_with(entry->d_name, prefix) && sscanf(entry->d_name + length, "%9u", &number) == 1 && number &&
        (!lowest || number < lowest) && folder_use(runtime, uid, number, folder) == FOLDER_OWN)
      lowest = number;
  if (listed) closedir(listed);
  return lowest;
}

// A numbered folder stays in use after the plain name has been given up, or the user's groups would be split.
bool site_user_folder(const char *runtime, uid_t uid, char folder[GROUP_PATH_MAX], struct problem *problem) {
  if (!print_path(folder, problem, "%s/vgpu-%u-%u", runtime, uid, UINT32_MAX)) return false;
  if (folder_use(runtime, uid, 0, folder) == FOLDER_OWN) return true;
  for (unsigned number = lowest_numbered_folder(runtime, uid);
       folder_use(runtime, uid, number, folder) == FOLDER_TAKEN;)
    number++;
  return true;
}

// In a user namespace the same user has another number, and can enter the folder all the same.
static bool can_reach_ledgers(const struct site *site) {
  char inside[GROUP_PATH_MAX + 2];
  struct stat file;
  snprintf(inside, sizeof inside, "%s/.", site->folder);
  return site->uid == machine_user() || *site->key || !stat(inside, &file);
}

static bool follow_origin(const char *value, struct site *site, struct problem *problem) {
  struct site origin = *site;
  uint32_t boot, runtime, our_boot = boot_identity();
  uint64_t file_system;
  int length = 0;
  sscanf(value, "%x:%x:%" SCNx64 ":%u:%" SCNx64 ":%32[-0-9a-f]:%n", &boot, &runtime, &file_system, &origin.uid,
         &origin.container, origin.key, &length);
  if (!length || (boot && our_boot && boot != our_boot) || runtime != (uint32_t)text_hash(site_runtime(site)))
    return true;
  if (*origin.key == '-') *origin.key = '\0';
  if (!site_user_folder(site_runtime(site), origin.uid, origin.folder, problem)) return false;

  const char *limited = value + length;
  if (file_system != file_system_of(site_runtime(site)))
    return !*limited || fail(problem,
                             "group %s has a limit, and its ledger is in a %s that this sandbox does not share; "
                             "bind that folder into the sandbox",
                             limited, site_runtime(site));
  if (!can_reach_ledgers(&origin))
    return !*limited || fail(problem,
                             "group %s has a limit, and this user cannot reach its ledger in %s; put `vgpu-ctl run` "
                             "after the change of user, or start it as root",
                             limited, origin.folder);
  if (origin.uid != site->uid) origin.home = NULL; // it is the new user's
  *site = origin;
  return true;
}

bool site_find(char *const *environment, const char *moved_to, struct site *site, struct problem *problem) {
  *site = (struct site){.uid = machine_user(),
                        .container = root_identity("/"),
                        .moved_to = moved_to,
                        .home = environment_get(environment, "HOME")};
  const char *origin = environment_get(environment, ORIGIN_VARIABLE);
  return require_absolute("VGPU_HOME", moved_to, problem) &&
         site_user_folder(site_runtime(site), site->uid, site->folder, problem) &&
         (!origin || follow_origin(origin, site, problem));
}
