// What files say about a path: where root has installed limits, and each level's own.
#include "settings/path.h"
#include "settings/text.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_absent(const char *path) {
  struct stat file;
  return lstat(path, &file) && (errno == ENOENT || errno == ENOTDIR);
}

static bool has_users(const char *folder) {
  char users[GROUP_PATH_MAX + sizeof "/" USERS_FOLDER];
  snprintf(users, sizeof users, "%s/" USERS_FOLDER, folder);
  return !is_absent(users);
}

bool library_installed_folder(const char *library_folder, char folder[GROUP_PATH_MAX], struct problem *problem) {
  char file[GROUP_PATH_MAX];
  if (!print_path(file, problem, "%s/vgpu.conf", library_folder)) return false;
  if (!is_absent(file) || has_users(library_folder)) return strcpy(folder, library_folder);
  if (!print_path(file, problem, "%s/libvgpu.so", library_folder)) return false;
  char *real = realpath(file, NULL);
  if (real) *strrchr(real, '/') = '\0';
  bool fits = !real || print_path(file, problem, "%s/vgpu.conf", real);
  strcpy(folder, real && fits && (!is_absent(file) || has_users(real)) ? real : "");
  free(real);
  return fits;
}

bool path_has_users(const struct path *path) { return *path->installed_folder && has_users(path->installed_folder); }

static bool may_limit_this_user(const char *folder, const char *name) {
  char file[GROUP_PATH_MAX], user[GROUP_PATH_MAX];
  struct problem ignored;
  struct limits limits;
  if (!ends_with(name, ".conf") || !print_path(file, &ignored, "%s/%s", folder, name)) return false;
  snprintf(user, sizeof user, "%.*s", (int)(strlen(name) - strlen(".conf")), name);
  return (!limits_from_file(file, &limits, &ignored) || limits_bind(&limits)) &&
         (!strcmp(name, EACH_USER_CONF) || account_may_be_own(user));
}

bool path_keeps_user_limit(const struct path *path, struct problem *problem) {
  char folder[GROUP_PATH_MAX];
  if (!path_has_users(path) || !machine_user_is_hidden()) return true;
  if (!print_path(folder, problem, "%s/" USERS_FOLDER, path->installed_folder)) return false;
  DIR *listed = opendir(folder);
  bool may_be_lost = false;
  for (struct dirent *entry; listed && !may_be_lost && (entry = readdir(listed));)
    may_be_lost = may_limit_this_user(folder, entry->d_name);
  if (listed) closedir(listed);
  return !may_be_lost ||
         fail(problem, "users have limits here, and a user namespace hides whose process this is; set USER to the name "
                       "of your account, whose home must be in sight, or run it under one `unshare -r` or none");
}

bool level_read_installed(struct level *level, struct problem *problem) {
  // Elsewhere a file in a closed folder is another user's, and counts as absent. This one is for everybody.
  const char *for_each = level->group.fallback_conf;
  if (*for_each && lstat(for_each, &(struct stat){0}) && errno == EACCES)
    return fail(problem, "cannot read users' limits in %.*s: %m; ask root to run `chmod 755` on that folder",
                (int)(strrchr(for_each, '/') - for_each), for_each);
  return limits_from_file(level->group.installed_conf, &level->installed, problem) &&
         limits_from_file(level->group.fallback_conf, &level->fallback, problem);
}

bool level_read_files(struct level *level, struct problem *problem) {
  return level_read_installed(level, problem) && group_read_saved(&level->group, &level->saved, problem);
}
