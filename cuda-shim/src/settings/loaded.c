#include "settings/loaded.h"
#include "base/elf.h"
#include "base/log.h"
#include "settings/environment.h"
#include "settings/pod.h"
#include "settings/text.h"

#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

static struct loaded *captured;

static bool is_kept(const char *entry) {
  return environment_is_setting(entry) || starts_with(entry, "HOME=") || starts_with(entry, VISIBLE_VARIABLE "=");
}

// Not malloc: an allocator that is still starting may be the one that called dlsym.
static void *take_space(size_t bytes) {
  static _Alignas(16) char space[2048];
  static bool taken;
  if (bytes <= sizeof space && !__atomic_exchange_n(&taken, true, __ATOMIC_RELAXED)) return space;
  void *mapped = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) __builtin_trap(); // going on without the settings would lose the limit
  return mapped;
}

static size_t library_path(const char *name, char *path, size_t room) {
  size_t length = strlen(name);
  if (!path) return length + (*name == '/' ? 1 : PATH_MAX + 1);
  *path = '\0';
  if (*name != '/') strcat(getcwd(path, room - length - 1) ? path : strcpy(path, "."), "/");
  return strlen(strcat(path, name)) + 1;
}

static COLD struct loaded *capture(void) {
  int saved = errno;
  char *none[] = {NULL};
  // The name that the library was loaded by, which may be relative to where the process started.
  const char *name = elf_around(&captured).path;
  struct pod_settings of_pod;
  pod_settings_exchange(name, environ ? environ : none, &of_pod);
  char **sources[] = {environ ? environ : none, of_pod.entries};
  // A set-uid program's environment is its caller's, who must not choose files for it to write.
  if (getauxval(AT_SECURE)) sources[0] = sources[1] = none;
  size_t count = 0, path_room = library_path(name, NULL, 0), bytes = 2 * path_room;
  for (unsigned i = 0; i < COUNT(sources); i++)
    for (char **entry = sources[i]; *entry; entry++)
      if (is_kept(*entry)) count++, bytes += strlen(*entry) + 1;

  char *others[2] = {NULL, NULL};
  struct loaded *fresh = take_space(sizeof *fresh + (COUNT(others) + count + 1) * sizeof(char *) + bytes);
  fresh->environment = fresh->settings = fresh->entries + COUNT(others);
  char *text = (char *)&fresh->settings[count + 1], **setting = fresh->settings;
  fresh->library = text;
  text += library_path(name, text, path_room);
  fresh->folder = text;
  text = mempcpy(text, fresh->library, max64(strrchr(fresh->library, '/') - fresh->library, 1));
  text++;
  // The others help to find and read the limits, but are no settings of ours, and a child does not get them back.
  for (unsigned i = 0; i < COUNT(sources); i++) {
    for (char **entry = sources[i]; *entry; entry++) {
      if (!is_kept(*entry)) continue;
      *(environment_is_setting(*entry) ? setting++ : &others[**entry != 'H']) = text;
      text = stpcpy(text, *entry) + 1;
    }
  }
  for (unsigned i = 0; i < COUNT(others); i++)
    if (others[i]) *--fresh->environment = others[i];
  fresh->disabled = environment_disables_control(fresh->settings);
  log_set_level(environment_log_level(fresh->settings, LOG_DEFAULT));

  struct loaded *rival = NULL;
  errno = saved;
  return CAS(&captured, &rival, fresh) ? fresh : rival;
}

// Another library's constructor may call a hook before ours has run.
const struct loaded *loaded(void) {
  struct loaded *found = LOAD(&captured);
  return LIKELY(found) ? found : capture();
}

struct folders {
  char *list[8];
  char text[7][PATH_MAX];
  unsigned count;
};

static int add_folder(struct dl_phdr_info *object, size_t size, void *data) {
  struct folders *folders = data;
  const char *name = object->dlpi_name, *file = strrchr(name, '/');
  bool is_other_copy = *name == '/' && starts_with(file, "/libvgpu.so") && strcmp(name, loaded()->library);
  if (is_other_copy && file - name < PATH_MAX) {
    folders->list[folders->count] = memcpy(folders->text[folders->count], name, max64(file - name, 1));
    folders->count++;
  }
  return (void)size, folders->count == COUNT(folders->text);
}

// The copy whose hooks are called is the first.
char **loaded_library_folders(void) {
  struct folders *folders = calloc(1, sizeof *folders);
  if (!folders) return NULL;
  folders->list[folders->count++] = (char *)loaded()->folder;
  dl_iterate_phdr(add_folder, folders);
  return folders->list;
}

__attribute__((constructor(101))) static void capture_at_load(void) { loaded(); }
