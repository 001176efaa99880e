#include "machine/notice.h"
#include "settings/environment.h"
#include "settings/folders.h"
#include "settings/text.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_folder(const char *path) {
  struct stat found;
  return !stat(path, &found) && S_ISDIR(found.st_mode);
}

// It must never be seen with the narrower mode that a umask gives it. A rename replaces an empty folder, which
// notice_publish allows for.
bool machine_folder_make(const char *folder, struct problem *problem) {
  if (is_folder(folder)) return true;
  char draft[GROUP_PATH_MAX + sizeof ".XXXXXX"];
  size_t length = strlen(folder);
  while (length > 1 && folder[length - 1] == '/') length--;
  snprintf(draft, sizeof draft, "%.*s", (int)length, folder);
  char *slash = strrchr(draft, '/');
  if (slash && slash != draft) *slash = '\0', mkdir(draft, 0755); // VGPU_HOME
  snprintf(draft, sizeof draft, "%.*s.XXXXXX", (int)length, folder);
  bool drafted = mkdtemp(draft), made = drafted && !chmod(draft, S_ISVTX | 0777) && !rename(draft, folder);
  int cause = errno;
  if (drafted && !made) rmdir(draft);
  if (made || is_folder(folder)) return true;
  errno = cause;
  return fail(problem, "cannot make %s: %m; make it with mode 1777, or set " MACHINE_VARIABLE " to such a folder",
              folder);
}

bool turns_folder_find(const char *folder, const struct uuid *card, char turns[GROUP_PATH_MAX]) {
  char name[UUID_TEXT];
  uuid_format(card, name);
  return snprintf(turns, GROUP_PATH_MAX, "%s/turns-%s", folder, name) < GROUP_PATH_MAX;
}

// Takes the last name off a path.
static char *cut_name(char *path) {
  char *slash = strrchr(path, '/');
  if (!slash) return path + strlen(path);
  for (char *each = slash; each >= path && *each == '/'; each--) *each = '\0';
  return slash + 1;
}

// The folders that we make may not be there yet, so they count by their names, and the one above them by its inode.
uint64_t notice_group_id(const char *ledger) {
  char path[GROUP_PATH_MAX];
  snprintf(path, sizeof path, "%s", ledger);
  uint64_t id = text_hash(cut_name(path));
  char *links = strstr(path, LINKS_SUFFIX "/");
  if (links && strlen(links) == strlen(LINKS_SUFFIX) + SITE_KEY_TEXT) *links = '\0';
  for (const char *slash; (slash = strrchr(path, '/'));) {
    bool is_ours = starts_with(slash, "/vgpu-") || ends_with(slash, CHILDREN_SUFFIX) || !strcmp(slash, "/simulated");
    if (!is_ours && is_folder(path)) break;
    id = hash_mix(id, text_hash(cut_name(path)));
  }
  struct stat folder = {0};
  stat(*path ? path : "/", &folder);
  return hash_mix(hash_mix(id, folder.st_dev), folder.st_ino) | 1;
}
