#include "settings/pod.h"
#include "settings/environment.h"
#include "settings/hami_cache.h"
#include "settings/text.h"

#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// A symbolic link whose target is the variables, a line each. It is made whole or not at all, and read in one call.
#define RECORD_NAME "pod-limits"

// Volcano's plugin mounts the container's folder apart from the library.
#define VOLCANO_LIBRARY_FOLDER "/usr/local/vgpu/"
#define VOLCANO_CACHE_FOLDER "/tmp/vgpu/"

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

static void split_missing(const struct folder *folder, char *const *environment, struct pod_settings *missing) {
  char **next = missing->entries, *rest = missing->text;
  for (char *entry; next < missing->entries + POD_SETTINGS && (entry = strsep(&rest, "\n"));)
    if (belongs_in_record(folder, entry) && !environment_has(environment, entry)) *next++ = entry;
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

// HAMi's plugin and Volcano's give the cache to one container, and mount one library file in it for its whole life. So
// where that is this library, a cache of HAMi-core's is from before a restart.
static void retire_cache(const struct folder *folder, const char *cache) {
  const char *path = cache + strlen(CACHE_VARIABLE "=");
  bool is_volcano = !strcmp(folder->path, VOLCANO_LIBRARY_FOLDER) && starts_with(path, VOLCANO_CACHE_FOLDER);
  if (is_volcano || (is_cache_in(folder, cache) && is_open_to_all(folder))) hami_cache_retire(path);
}

// KAI mounts the node's whole folder, and leaves it to the library to make the container's own in it. Where that can't
// be done the container's limit still holds, as one in the environment does.
static void name_kai_cache(const struct folder *folder, char *const *environment, struct pod_settings *missing) {
  const char *mount = environment_get(environment, "CONTAINER_VGPU_MOUNT");
  if (!mount || !starts_with(folder->path, mount) || strlen(mount) + 1 < strlen(folder->path)) return;
  const char *pod = environment_get(environment, "POD_UID"), *name = environment_get(environment, "CONTAINER_NAME");
  if (!pod || !name || strchr(pod, '/') || strchr(name, '/') || strlen(pod) + strlen(name) >= FOLDER_MAX) return;
  char *own = stpcpy(missing->text, CACHE_VARIABLE "=");
  char *end = stpcpy(stpcpy(stpcpy(stpcpy(stpcpy(own, folder->path), "containers/"), pod), "_"), name);
  if (!mkdir(own, 0777)) chmod(own, 0777);
  if (access(own, W_OK)) return;
  strcpy(end, "/usage.cache");
  missing->entries[0] = missing->text;
  missing->entries[1] = NULL;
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
  // A set-uid program's caller must not choose files for it to write.
  bool is_trusted = !getauxval(AT_SECURE);
  if (is_trusted && cache) retire_cache(&folder, cache);
  if (is_trusted && !cache) name_kai_cache(&folder, environment, missing);
  if (*missing->entries || (cache && !is_cache_in(&folder, cache))) return;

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
