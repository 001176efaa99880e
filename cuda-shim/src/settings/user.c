#include "settings/user.h"

#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Where all owners look alike, O_NOATIME tells them apart: it is refused to any but the owner.
bool file_is_own(const char *path, const struct stat *found) {
  if (found->st_uid != geteuid()) return false;
  if (found->st_uid != UNMAPPED_UID) return true;
  int fd = open(path, O_RDONLY | O_NOATIME | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  return fd >= 0 && !close(fd);
}

enum home { HOME_NONE, HOME_OWN, HOME_OTHERS };

// Of an account by name or number. Gives its number.
static enum home home_of(const char *user, uid_t *uid) {
  struct passwd entry, *account = NULL;
  char strings[4096], *end;
  unsigned long number = strtoul(user, &end, 10);
  if (*user && !*end)
    getpwuid_r(number, &entry, strings, sizeof strings, &account);
  else
    getpwnam_r(user, &entry, strings, sizeof strings, &account);
  struct stat home;
  if (!account || stat(account->pw_dir, &home)) return HOME_NONE;
  *uid = account->pw_uid;
  if (!file_is_own(account->pw_dir, &home)) return HOME_OTHERS;
  // Many system accounts have the root folder for a home, and own nothing.
  return strcmp(account->pw_dir, "/") ? HOME_OWN : HOME_NONE;
}

bool account_may_be_own(const char *user) { return home_of(user, &(uid_t){0}) != HOME_OTHERS; }

// The names are only hints, since the user can set them. The home is the proof; but a sandbox may show the user's own
// as root's, so root must own the root folder too.
static bool find_own_account(uid_t likeliest, const struct stat *root, uid_t *uid) {
  char number[16];
  snprintf(number, sizeof number, "%u", likeliest);
  const char *home = getenv("HOME"), *folder = home ? strrchr(home, '/') : NULL;
  const char *names[] = {number, getenv("USER"), getenv("LOGNAME"), folder ? folder + 1 : NULL};
  for (unsigned i = 0; i < COUNT(names); i++)
    if (names[i] && home_of(names[i], uid) == HOME_OWN && (*uid || file_is_own("/", root))) return true;
  return false;
}

// The user's number one namespace up; zero if there is none. False outside any user namespace.
static bool read_outer_uid(uid_t uid, uid_t *outer) {
  FILE *map = fopen("/proc/self/uid_map", "re");
  if (!map) return false;
  unsigned inside, outside, count;
  bool found = false;
  for (char line[64]; !found && fgets(line, sizeof line, map);)
    found = sscanf(line, "%u %u %u", &inside, &outside, &count) == 3 && uid - inside < count;
  fclose(map);
  *outer = found ? outside + (uid - inside) : 0;
  return !found || count != UINT32_MAX;
}

static uid_t find_user(bool *is_hidden) {
  uid_t uid = geteuid(), outer, own;
  *is_hidden = false;
  struct stat root;
  if (stat("/", &root) || root.st_uid != UNMAPPED_UID || !read_outer_uid(uid, &outer)) return uid;
  // Root one namespace up is not the machine's, whose files would have an owner here.
  uid_t likeliest = outer ?: uid ?: UNMAPPED_UID;
  if (find_own_account(likeliest, &root, &own)) return own;
  *is_hidden = !outer;
  return likeliest;
}

uid_t machine_user(void) { return find_user(&(bool){false}); }

bool machine_user_is_hidden(void) {
  bool is_hidden;
  find_user(&is_hidden);
  return is_hidden;
}
