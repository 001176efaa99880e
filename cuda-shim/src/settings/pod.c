#include "settings/pod.h"
#include "settings/environment.h"
#include "settings/text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A symbolic link whose target is the variables, a line each. It is made whole or not at all, and read in one call.
#define RECORD_NAME "pod-limits"

enum { FOLDER_MAX = 256, INIT_ENVIRONMENT_BYTES = 4 * MiB };

struct folder {
  char path[FOLDER_MAX], record[FOLDER_MAX + sizeof RECORD_NAME]; // the first ends with a slash
};

static bool is_cache_in(const struct folder *folder, const char *entry) {
  if (!starts_with(entry, CACHE_VARIABLE "=")) return false;
  const char *path = entry + strlen(CACHE_VARIABLE "=");
  return starts_with(path, folder->path) && !strchr(path + strlen(folder->path), '/');
}

// Any user of the pod can write the record, so it may hold only limits, and no path outside the folder.
static bool belongs_in_record(const struct folder *folder, const char *entry) {
  bool is_limit = starts_with(entry, MEMORY_VARIABLE) || starts_with(entry, COMPUTE_VARIABLE) ||
                  starts_with(entry, POLICY_VARIABLE "=") || starts_with(entry, TASK_PRIORITY_VARIABLE "=");
  return (is_limit || is_cache_in(folder, entry)) && strchr(entry, '=') && !strchr(entry, '\n');
}

static void append(const struct folder *folder, char text[POD_TEXT], const char *entry) {
  size_t length = strlen(text);
  if (belongs_in_record(folder, entry) && length + strlen(entry) + 1 < POD_TEXT)
    strcpy(stpcpy(text + length, entry), "\n");
}

static bool is_open_to_all(const struct folder *folder) {
  struct stat found;
  return !stat(folder->path, &found) && (found.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH;
}

// Only a process of the same user can read this.
static void read_from_init(const struct folder *folder, char text[POD_TEXT]) {
  int fd = open("/proc/1/environ", O_RDONLY | O_CLOEXEC);
  if (fd < 0) return;
  char *all = mmap(NULL, INIT_ENVIRONMENT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  ssize_t bytes = all == MAP_FAILED ? 0 : read(fd, all, INIT_ENVIRONMENT_BYTES - 1);
  close(fd);
  bool is_pod = false;
  for (ssize_t at = 0; at < bytes; at += strlen(all + at) + 1) {
    is_pod |= is_cache_in(folder, all + at);
    append(folder, text, all + at);
  }
  if (all != MAP_FAILED) munmap(all, INIT_ENVIRONMENT_BYTES);
  if (!is_pod) *text = '\0';
}

static bool has_name_of(char *const *environment, const char *entry) {
  for (size_t length = strcspn(entry, "=") + 1; *environment; environment++)
    if (!strncmp(*environment, entry, length)) return true;
  return false;
}

static void split_missing(const struct folder *folder, char *const *environment, struct pod_settings *missing) {
  char **next = missing->entries, *rest = missing->text;
  for (char *entry; next < missing->entries + POD_SETTINGS && (entry = strsep(&rest, "\n"));)
    if (belongs_in_record(folder, entry) && !has_name_of(environment, entry)) *next++ = entry;
  *next = NULL;
}

// HAMi names a new cache whenever it allocates cards to the container, so a record of another is out of date.
static void leave_record(const struct folder *folder, char *const *environment, const char *cache, char *text) {
  if (strstr(text, cache) || !is_open_to_all(folder)) return;
  if (*text) unlink(folder->record);
  *text = '\0';
  for (; *environment; environment++) append(folder, text, *environment);
  (void)!symlink(text, folder->record);
}

void pod_settings_exchange(const char *library, char *const *environment, struct pod_settings *missing) {
  struct folder folder;
  *missing->entries = NULL;
  size_t length = *library == '/' ? strrchr(library, '/') + 1 - library : FOLDER_MAX;
  if (length >= FOLDER_MAX || environment_disables_control(environment)) return;
  *(char *)mempcpy(folder.path, library, length) = '\0';
  strcpy(stpcpy(folder.record, folder.path), RECORD_NAME);

  const char *cache = NULL;
  for (char *const *entry = environment; *entry && !cache; entry++)
    if (**entry == *CACHE_VARIABLE && starts_with(*entry, CACHE_VARIABLE "=")) cache = *entry;
  if (cache && !is_cache_in(&folder, cache)) return;

  char *text = missing->text;
  ssize_t bytes = readlink(folder.record, text, POD_TEXT - 1);
  text[bytes > 0 ? bytes : 0] = '\0';
  if (cache) return leave_record(&folder, environment, cache, text);
  if (!*text && is_open_to_all(&folder)) {
    read_from_init(&folder, text);
    if (*text) (void)!symlink(text, folder.record);
  }
  if (*text) split_missing(&folder, environment, missing);
}
