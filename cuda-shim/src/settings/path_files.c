// What files say about a path: where root has installed limits, and each level's own.
#include "settings/path.h"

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
