#include "settings/group.h"
#include "settings/environment.h"
#include "settings/folders.h"
#include "settings/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static void begin(struct group *group, enum group_kind kind, uid_t uid) {
  memset(group, 0, sizeof *group);
  group->kind = kind;
  group->uid = uid;
}

static bool is_root_or_owner(const char *path) {
  struct stat file;
  return !machine_user() || (path && !stat(path, &file) && file_is_own(path, &file));
}

// For a ledger in the user's folder.
static bool set_link(struct group *group, const struct site *site, struct problem *problem) {
  if (!*site->key) return true;
  const char *file = strrchr(group->ledger, '/');
  if (!print_path(group->link, problem, "%s" LINKS_SUFFIX "/%s%s", site->folder, site->key, file)) return false;
  group_follow_user(group);
  return true;
}

static bool set_saved_confs(struct group *group, const struct site *site, struct problem *problem) {
  char *here = group->saved_confs[SAVED_HERE], *fixed = group->saved_confs[SAVED_FIXED];
  if (site->moved_to) return print_path(here, problem, "%s/config/%s.conf", site->moved_to, group->name);
  char user[GROUP_NAME_MAX + 1], account[GROUP_PATH_MAX];
  account_find(site->uid, user, account);
  const char *home = site->home ? site->home : account;
  if (*home && !print_path(here, problem, "%s/.config/vgpu/%s.conf", home, group->name)) return false;
  struct stat found;
  // A service's account has a home that is missing, or is not its own.
  if (!strcmp(home, account) || stat(account, &found) || !file_is_own(account, &found)) return true;
  return print_path(fixed, problem, "%s/.config/vgpu/%s.conf", account, group->name);
}

bool group_by_name(struct group *group, const struct site *site, const char *name, struct problem *problem) {
  struct text text = text_value(name);
  size_t length = text.end - text.at;
  const char *allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
  if (!length || length > GROUP_NAME_MAX || strspn(text.at, allowed) < length || *text.at == '.' || *text.at == '-')
    return fail(problem,
                "'%.80s' is not a group name (VGPU_GROUP); use up to %d letters, digits, '.', '_' and '-', "
                "not beginning with '.' or '-'",
                name, GROUP_NAME_MAX);
  begin(group, GROUP_NAMED, site->uid);
  memcpy(group->name, text.at, length);
  if (!strcmp(group->name, "default")) group->kind = GROUP_DEFAULT;
  if (!strcmp(group->name, "all-users")) group->kind = GROUP_ALL_USERS;

  char container[24] = "";
  if (group->kind != GROUP_NAMED) snprintf(container, sizeof container, "@%012" PRIx64, site->container);
  if (group->kind == GROUP_ALL_USERS) {
    group->is_locked = !is_root_or_owner(site->moved_to);
    return print_path(group->ledger, problem, "%s/vgpu-all/all-users%s.ledger", site_runtime(site), container) &&
           (group->is_locked || set_saved_confs(group, site, problem));
  }
  group->is_locked = site->uid != machine_user();
  return print_path(group->ledger, problem, "%s/%s%s.ledger", site->folder, group->name, container) &&
         set_link(group, site, problem) && set_saved_confs(group, site, problem);
}

bool group_by_path(struct group *group, enum group_kind kind, const char *path, struct problem *problem) {
  begin(group, kind, geteuid());
  return require_absolute(kind == GROUP_POD ? CACHE_VARIABLE : "VGPU_LEDGER", path, problem) &&
         print_path(group->ledger, problem, "%s%s", path, kind == GROUP_POD ? ".ledger" : "") &&
         (!starts_with(strrchr(group->ledger, '/'), "/user@") ||
          fail(problem, "%.200s is named as the ledger of a user's limit is; use another name", group->ledger));
}

#define USER_PREFIX "user:"

void group_find_user_conf(struct group *group) {
  char by_name[GROUP_PATH_MAX];
  const char *folder = group->fallback_conf;
  int length = strrchr(folder, '/') - folder;
  snprintf(group->installed_conf, GROUP_PATH_MAX, "%.*s/%u.conf", length, folder, group->uid);
  if (access(group->installed_conf, F_OK) &&
      snprintf(by_name, sizeof by_name, "%.*s/%s.conf", length, folder, group->name + strlen(USER_PREFIX)) <
          GROUP_PATH_MAX &&
      !access(by_name, F_OK))
    strcpy(group->installed_conf, by_name);
}

bool group_of_user(struct group *group, uid_t uid, const char *installed_folder, struct problem *problem) {
  begin(group, GROUP_USER, uid);
  group->is_locked = true; // its limits are in root's files alone
  char user[GROUP_NAME_MAX + 1], home[GROUP_PATH_MAX];
  account_find(uid, user, home);
  snprintf(group->name, sizeof group->name, USER_PREFIX "%.59s", user);
  struct stat folder = {0};
  stat(installed_folder, &folder);
  uint64_t installation = hash_mix(hash_mix(0, folder.st_dev), folder.st_ino) >> 16;
  if (!print_path(group->fallback_conf, problem, "%s/" USERS_FOLDER "/" EACH_USER_CONF, installed_folder)) return false;
  group_find_user_conf(group);
  char own_folder[GROUP_PATH_MAX];
  return site_user_folder("/dev/shm", uid, own_folder, problem) &&
         print_path(group->ledger, problem, "%s/user@%012" PRIx64 ".ledger", own_folder, installation);
}

bool group_of_child(struct group *group, const struct site *site, enum group_kind kind, const char *ledger,
                    struct problem *problem) {
  begin(group, kind, site->uid);
  if (!require_absolute(RUN_VARIABLE, ledger, problem) || !print_path(group->ledger, problem, "%s", ledger))
    return false;
  const char *file = strrchr(ledger, '/') + 1;
  snprintf(group->name, sizeof group->name, "%.*s", (int)strcspn(file, kind == GROUP_ENVIRONMENT ? "." : "@"), file);
  bool in_users_folder = starts_with(ledger, site->folder) && ledger + strlen(site->folder) + 1 == file;
  return !in_users_folder || set_link(group, site, problem);
}

// HAMi names a new cache file whenever it allocates cards to the container, so of several the newest is in use.
bool group_beside(struct group *group, const char *folder) {
  DIR *listed = opendir(folder);
  if (!listed) return false;
  begin(group, GROUP_BESIDE, geteuid());
  time_t newest = -1;
  for (struct dirent *entry; (entry = readdir(listed));) {
    struct stat file;
    if (!ends_with(entry->d_name, ".ledger") || fstatat(dirfd(listed), entry->d_name, &file, AT_SYMLINK_NOFOLLOW))
      continue;
    if (!S_ISREG(file.st_mode) || file.st_mtime <= newest) continue;
    if (snprintf(group->ledger, GROUP_PATH_MAX, "%s/%s", folder, entry->d_name) < GROUP_PATH_MAX)
      newest = file.st_mtime;
  }
  closedir(listed);
  return newest >= 0;
}

bool group_set_installed(struct group *group, const struct site *site, const char *folder, struct problem *problem) {
  if (!print_path(group->installed_conf, problem, "%s/vgpu.conf", folder)) return false;
  memset(group->saved_confs, 0, sizeof group->saved_confs);
  group->is_locked = !is_root_or_owner(group->installed_conf);
  if (*group->name && !group->is_locked && !set_saved_confs(group, site, problem)) return false;
  return group->kind != GROUP_ALL_USERS || site->moved_to ||
         print_path(group->saved_confs[SAVED_FIXED], problem, "%s/all-users@%012" PRIx64 ".conf", folder,
                    site->container);
}

bool group_children_folder(const struct group *group, const struct site *site, char folder[GROUP_PATH_MAX],
                           struct problem *problem) {
  return *group->name && group->kind != GROUP_ALL_USERS
             ? print_path(folder, problem, "%s", site->folder)
             : print_path(folder, problem, "%s" CHILDREN_SUFFIX, group->ledger);
}

bool group_read_saved(const struct group *group, struct limits *limits, struct problem *problem) {
  const char *newest = group->saved_confs[SAVED_HERE];
  int64_t newest_ns = INT64_MIN;
  for (unsigned copy = 0; copy < SAVED_COPIES; copy++) {
    struct stat file;
    if (!*group->saved_confs[copy] || stat(group->saved_confs[copy], &file)) continue;
    int64_t written_ns = file.st_mtim.tv_sec * INT64_C(1000000000) + file.st_mtim.tv_nsec;
    if (written_ns > newest_ns) newest = group->saved_confs[copy], newest_ns = written_ns;
  }
  return limits_from_file(newest, limits, problem);
}

// The fixed copy's folder may be read-only. That matters only where it holds limits that would come back.
bool group_save(const struct group *group, const struct limits *limits, struct problem *problem) {
  static const struct limits none;
  const char *here = group->saved_confs[SAVED_HERE], *fixed = group->saved_confs[SAVED_FIXED],
             *older = group->saved_confs[SAVED_OLDER];
  if (*here && !limits_to_file(here, limits, problem)) return false;
  if (*fixed && !limits_to_file(fixed, limits, problem) && limits_empty(limits) && !access(fixed, F_OK)) return false;
  return !*older || limits_to_file(older, &none, problem);
}
