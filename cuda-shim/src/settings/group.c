#include "settings/group.h"
#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pwd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static PRINTF(3, 4) bool print_path(char path[GROUP_PATH_MAX], struct problem *problem, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  int length = vsnprintf(path, GROUP_PATH_MAX, format, arguments);
  va_end(arguments);
  return length < GROUP_PATH_MAX || fail(problem, "the path %.100s… is too long; use a shorter one", path);
}

// A relative path would mean another file, and so another quota, after each change of the working folder.
static bool is_absolute(const char *name, const char *path, struct problem *problem) {
  return !path || *path == '/' ||
         fail(problem, "%s=%.100s is a relative path; give the whole path, from /", name, path);
}

static bool set_ledger(struct group *group, const char *name, const char *path, const char *suffix,
                       struct problem *problem) {
  return is_absolute(name, path, problem) && print_path(group->ledger, problem, "%s%s", path, suffix);
}

// Tells apart containers that share /dev/shm. A later container may get the same device and inode, but its root has
// another time of birth. glibc 2.17 has no statx, so the buffer is spelled out: stx_btime is words 10 and 11.
static uint64_t root_identity(void) {
#ifdef __x86_64__
  const long statx_call = 332;
#else
  const long statx_call = 291;
#endif
  const unsigned birth_time = 0x800;
  struct stat root = {0};
  uint64_t extended[32] = {0};
  stat("/", &root);
  syscall(statx_call, AT_FDCWD, "/", 0, birth_time, extended);
  uint64_t parts[] = {root.st_dev, root.st_ino, extended[10], (uint32_t)extended[11]}, hash = 0;
  for (unsigned i = 0; i < ((extended[0] & birth_time) ? 4 : 2); i++)
    hash = (hash ^ hash >> 32 ^ parts[i]) * UINT64_C(0x9e3779b97f4a7c15);
  return hash >> 16;
}

static bool set_saved_conf(struct group *group, char *const *environment, struct problem *problem) {
  const char *home = environment_get(environment, "VGPU_HOME");
  if (home) return print_path(group->saved_conf, problem, "%s/config/%s.conf", home, group->name);
  home = environment_get(environment, "HOME");
  struct passwd entry, *user = NULL;
  char strings[1024];
  if (!home && !getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user) && user) home = user->pw_dir;
  return !home || print_path(group->saved_conf, problem, "%s/.config/vgpu/%s.conf", home, group->name);
}

static bool set_name(struct group *group, enum group_kind kind, const char *name, char *const *environment,
                     struct problem *problem) {
  group->kind = kind;
  snprintf(group->name, sizeof group->name, "%s", name);
  char owner[16] = "all", container[24] = "";
  if (kind != GROUP_ALL_USERS) snprintf(owner, sizeof owner, "%u", geteuid());
  if (kind != GROUP_NAMED) snprintf(container, sizeof container, "@%012" PRIx64, root_identity());
  const char *home = environment_get(environment, "VGPU_HOME");
  return is_absolute("VGPU_HOME", home, problem) &&
         print_path(group->ledger, problem, "%s/vgpu-%s/%s%s.ledger", home ? home : "/dev/shm", owner, name,
                    container) &&
         set_saved_conf(group, environment, problem);
}

static bool set_given_name(struct group *group, const char *value, char *const *environment, struct problem *problem) {
  struct text text = text_value(value);
  size_t length = text.end - text.at;
  const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  if (!length || length > GROUP_NAME_MAX || strspn(text.at, allowed) < length || *text.at == '.' || *text.at == '-')
    return fail(problem,
                "'%.80s' is not a group name (VGPU_GROUP); use up to %d letters, digits, '.', '_' and '-', "
                "not beginning with '.' or '-'",
                value, GROUP_NAME_MAX);
  char name[GROUP_NAME_MAX + 1] = "";
  memcpy(name, text.at, length);
  enum group_kind kind = !strcmp(name, "default") ? GROUP_DEFAULT : GROUP_NAMED;
  return set_name(group, !strcmp(name, "all-users") ? GROUP_ALL_USERS : kind, name, environment, problem);
}

// HAMi names a new cache file whenever it allocates cards to the container, so of several the newest is in use.
static bool find_beside(const char *folder, struct group *group) {
  DIR *listed = opendir(folder);
  if (!listed) return false;
  time_t newest = -1;
  for (struct dirent *entry; (entry = readdir(listed));) {
    const char *dot = strrchr(entry->d_name, '.');
    struct stat file;
    if (!dot || strcmp(dot, ".ledger") || fstatat(dirfd(listed), entry->d_name, &file, AT_SYMLINK_NOFOLLOW)) continue;
    if (!S_ISREG(file.st_mode) || file.st_mtime <= newest) continue;
    if (snprintf(group->ledger, GROUP_PATH_MAX, "%s/%s", folder, entry->d_name) < GROUP_PATH_MAX)
      newest = file.st_mtime;
  }
  closedir(listed);
  group->kind = GROUP_BESIDE;
  return newest >= 0;
}

// Which of these settings picks the group, if any does.
static int group_setting(char *const *settings) {
  static const char *const names[] = {"VGPU_LEDGER", CACHE_VARIABLE, "VGPU_GROUP"};
  for (unsigned n = 0; n < COUNT(names); n++)
    for (int i = 0; settings[i]; i++)
      if (environment_get((char *[]){settings[i], NULL}, names[n])) return i;
  return -1;
}

static bool choose(char *const *settings, char *const *environment, const char *library_folder, struct group *group,
                   struct problem *problem) {
  const char *value;
  if ((value = environment_get(settings, "VGPU_LEDGER"))) {
    group->kind = GROUP_BY_PATH;
    return set_ledger(group, "VGPU_LEDGER", value, "", problem);
  }
  if ((value = environment_get(settings, CACHE_VARIABLE))) {
    group->kind = GROUP_POD;
    return set_ledger(group, CACHE_VARIABLE, value, ".ledger", problem);
  }
  if ((value = environment_get(settings, "VGPU_GROUP"))) return set_given_name(group, value, environment, problem);
  if (find_beside(library_folder, group)) return true;
  return set_given_name(group, *group->installed_conf ? "all-users" : "default", environment, problem);
}

static bool is_absent(const char *path) {
  struct stat file;
  return lstat(path, &file) && (errno == ENOENT || errno == ENOTDIR);
}

// Beside the library; or, where that is a link, as in /usr/lib, beside the file that it leads to.
static bool find_installed(const char *folder, char path[GROUP_PATH_MAX], struct problem *problem) {
  if (!print_path(path, problem, "%s/vgpu.conf", folder)) return false;
  if (!is_absent(path)) return true;
  if (!print_path(path, problem, "%s/libvgpu.so", folder)) return false;
  char *real = realpath(path, NULL);
  bool fits = !real || print_path(path, problem, "%.*s/vgpu.conf", (int)(strrchr(real, '/') - real), real);
  if (!real || !fits || is_absent(path)) *path = '\0';
  free(real);
  return fits;
}

bool group_find(char *const *environment, const char *library_folder, struct group *group, struct problem *problem) {
  memset(group, 0, sizeof *group);
  struct conf *conf =
      find_installed(library_folder, group->installed_conf, problem) ? conf_read(group->installed_conf, problem) : NULL;
  if (!conf) return false;
  int picking = group_setting(conf->settings);
  bool found = choose(picking < 0 ? environment : conf->settings, environment, library_folder, group, problem);
  if (!found && picking >= 0)
    fail(problem, "%s line %u: %s", group->installed_conf, conf->lines[picking], problem->text);
  free(conf);
  return found;
}

// It must never be seen with the narrower mode that a umask gives it.
static void make_shared_folder(const char *folder) {
  char draft[GROUP_PATH_MAX + sizeof ".XXXXXX"];
  snprintf(draft, sizeof draft, "%s.XXXXXX", folder);
  if (!mkdtemp(draft)) return;
  // A rename replaces an empty folder, even one that another process has just made; so ours is never empty.
  char keep[sizeof draft + sizeof "/.keep"];
  snprintf(keep, sizeof keep, "%s/.keep", draft);
  if (!mkdir(keep, 0755) && !chmod(draft, 0777) && !rename(draft, folder)) return;
  int saved = errno;
  rmdir(keep);
  rmdir(draft);
  errno = saved;
}

bool group_make_folder(const struct group *group, struct problem *problem) {
  if (!*group->name) return true;
  char folder[GROUP_PATH_MAX];
  strcpy(folder, group->ledger);
  char *slash = strrchr(folder, '/');
  *slash = '\0';
  struct stat found;
  if (lstat(folder, &found)) {
    slash = strrchr(folder, '/');
    *slash = '\0';
    mkdir(folder, 0755); // VGPU_HOME
    *slash = '/';
    if (group->kind == GROUP_ALL_USERS)
      make_shared_folder(folder);
    else
      mkdir(folder, 0700);
    int cause = errno;
    if (lstat(folder, &found)) {
      errno = cause;
      return fail(problem, "cannot make %s: %m; make its parent writable, or set VGPU_LEDGER to a writable path",
                  folder);
    }
  }
  bool ours = group->kind == GROUP_ALL_USERS || (found.st_uid == geteuid() && !(found.st_mode & 022));
  return (S_ISDIR(found.st_mode) && ours) ||
         fail(problem, "%s is not a folder of this user's alone; remove it, or set VGPU_LEDGER to another path",
              folder);
}
