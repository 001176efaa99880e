#include "settings/folders.h"
#include "settings/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// With room for the suffixes that are added here.
typedef char path_text[GROUP_PATH_MAX + 512];

static char *folder_of(const char *path, path_text folder) {
  snprintf(folder, sizeof(path_text), "%.*s", (int)max64(strrchr(path, '/') - path, 1), path);
  return folder;
}

void share_as_folder_is(int fd, const char *path) {
  path_text parent;
  struct stat folder, file;
  if (!strchr(path, '/') || stat(folder_of(path, parent), &folder) || fstat(fd, &file) || (folder.st_mode & S_ISVTX))
    return;
  mode_t all = S_ISDIR(file.st_mode) ? 0777 : 0666;
  if (folder.st_mode & S_IWOTH)
    fchmod(fd, all);
  else if ((folder.st_mode & S_IWGRP) && !fchown(fd, -1, folder.st_gid))
    fchmod(fd, all & 0770);
  else if (folder.st_uid != file.st_uid && fchown(fd, folder.st_uid, -1))
    return; // only root may
}

// It must never be seen with the narrower mode that a umask gives it.
static void make_shared_folder(const char *folder, bool for_everyone) {
  path_text draft, keep;
  snprintf(draft, sizeof draft, "%.1200s.XXXXXX", folder);
  if (!mkdtemp(draft)) return;
  int fd = open(draft, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  // A rename replaces an empty folder, even one that another process has just made; so ours is never empty.
  snprintf(keep, sizeof keep, "%.1300s/.keep", draft);
  bool made = fd >= 0 && !mkdir(keep, 0755);
  if (made) for_everyone ? (void)fchmod(fd, 0777) : share_as_folder_is(fd, draft);
  made = made && !rename(draft, folder);
  int cause = errno;
  if (fd >= 0) close(fd);
  if (!made) rmdir(keep), rmdir(draft);
  errno = cause;
}

static bool is_private(const struct stat *folder, uid_t uid) {
  return S_ISDIR(folder->st_mode) && (folder->st_uid == geteuid() || folder->st_uid == uid) && !(folder->st_mode & 022);
}

// `folder` is <user's folder>.links/<key>.
static bool make_link_folder(const char *folder) {
  path_text links;
  struct stat found;
  if (!mkdir(folder_of(folder, links), 0700)) chmod(links, 0711);
  if (lstat(links, &found) || !is_private(&found, geteuid())) return false;
  return !mkdir(folder, 0700) ? !chmod(folder, 0777) : errno == EEXIST;
}

bool group_make_folder(const struct group *group, struct problem *problem) {
  path_text folder, other;
  if (!*group->name || ends_with(folder_of(folder_of(group->ledger, folder), other), LINKS_SUFFIX)) return true;
  bool of_children = ends_with(folder, CHILDREN_SUFFIX), is_shared = of_children || group->kind == GROUP_ALL_USERS;
  struct stat found;
  if (lstat(folder, &found)) {
    if (!of_children) mkdir(folder_of(folder, other), 0755); // VGPU_HOME
    if (is_shared) make_shared_folder(folder, !of_children);
    if (!is_shared && (group->uid == geteuid() || group->uid == machine_user())) mkdir(folder, 0700);
    int cause = errno;
    if (lstat(folder, &found)) {
      errno = cause;
      return fail(problem, "cannot make %s: %m; make its parent writable, or set VGPU_LEDGER to a writable path",
                  folder);
    }
  }
  if (*group->link && group->uid == geteuid()) make_link_folder(folder_of(group->link, other));
  return (is_shared ? S_ISDIR(found.st_mode) : is_private(&found, group->uid)) ||
         fail(problem, "%s is not a folder of this user's alone; remove it, or set VGPU_LEDGER to another path",
              folder);
}

void group_follow_user(struct group *group) {
  path_text inside;
  struct stat found;
  if (*group->link && group->uid != geteuid() && stat(strcat(folder_of(group->ledger, inside), "/."), &found))
    strcpy(group->ledger, group->link);
}

// NULL unless this is a user's folder, and has a folder of links that is the user's alone.
static DIR *open_links(const char *folder) {
  path_text links;
  struct stat found;
  snprintf(links, sizeof links, "%.1200s" LINKS_SUFFIX, folder);
  const char *name = strrchr(links, '/');
  bool ours = name && starts_with(name, "/vgpu-") && !lstat(links, &found) && is_private(&found, geteuid());
  return ours ? opendir(links) : NULL;
}

// There is one key, unless two were made at the same moment.
static const char *next_key(DIR *links) {
  for (struct dirent *entry; links && (entry = readdir(links));)
    if (strlen(entry->d_name) == SITE_KEY_TEXT - 1) return entry->d_name;
  return NULL;
}

bool site_make_key(struct site *site, struct problem *problem) {
  DIR *links = *site->key ? NULL : open_links(site->folder);
  const char *key = next_key(links);
  if (key) strcpy(site->key, key);
  if (links) closedir(links);
  uint64_t random[2];
  int fd = *site->key ? -1 : open("/dev/urandom", O_RDONLY | O_CLOEXEC);
  if (fd >= 0 && read(fd, random, sizeof random) == sizeof random)
    snprintf(site->key, sizeof site->key, "%016" PRIx64 "%016" PRIx64, random[0], random[1]);
  if (fd >= 0) close(fd);

  path_text folder;
  snprintf(folder, sizeof folder, "%s" LINKS_SUFFIX "/%s", site->folder, site->key);
  mkdir(site_runtime(site), 0755);
  if (*site->key && make_link_folder(folder)) return true;
  *site->key = '\0';
  return fail(problem, "cannot make %s" LINKS_SUFFIX ": %m; remove it, or make its parent writable", site->folder);
}

static void change_links(const char *path, bool add) {
  path_text folder, link, draft;
  DIR *links = strchr(path, '/') ? open_links(folder_of(path, folder)) : NULL;
  for (const char *key; (key = next_key(links));) {
    snprintf(link, sizeof link, "%s%s", key, strrchr(path, '/'));
    snprintf(draft, sizeof draft, "%.1200s.%d", link, getpid());
    // By a rename, since a process of another user may have had to make the file there itself.
    if (add && !chmod(path, 0666) && !linkat(AT_FDCWD, path, dirfd(links), draft, 0))
      renameat(dirfd(links), draft, dirfd(links), link);
    unlinkat(dirfd(links), add ? draft : link, 0);
  }
  if (links) closedir(links);
}

void file_add_links(const char *path) { change_links(path, true); }

bool file_link_from_other_user(const char *path, const char *draft) {
  path_text folder, link;
  struct stat file;
  bool linked = false;
  DIR *links = strchr(path, '/') ? open_links(folder_of(path, folder)) : NULL;
  for (const char *key; !linked && (key = next_key(links));) {
    snprintf(link, sizeof link, "%s%s", key, strrchr(path, '/'));
    if (fstatat(dirfd(links), link, &file, AT_SYMLINK_NOFOLLOW) || file.st_uid == geteuid()) continue;
    mkdir(folder, 0700); // that user could not make it either
    linked = !linkat(dirfd(links), link, AT_FDCWD, draft, 0);
  }
  if (links) closedir(links);
  return linked;
}

void file_remove(const char *path) {
  change_links(path, false);
  unlink(path);
}
