#include "interpose/exec_environment.h"
#include "settings/environment.h"
#include "settings/loaded.h"
#include "settings/scopes.h"
#include "settings/text.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
#define SEPARATORS " :"
#define LIBRARY_NAME "libvgpu.so"

static bool repairs_children, came_by_variable;

// A dropped setting stays dropped where it would override one that was chosen for the child.
static const struct {
  char dropped_prefix[36], chosen[36];
} overrides[] = {
    {"VGPU_LEDGER=", "CUDA_DEVICE_MEMORY_SHARED_CACHE"}, {"VGPU_LEDGER=", "VGPU_GROUP"},
    {"CUDA_DEVICE_MEMORY_SHARED_CACHE=", "VGPU_GROUP"},  {"CUDA_DEVICE_MEMORY_LIMIT_", "CUDA_DEVICE_MEMORY_LIMIT"},
    {"CUDA_DEVICE_SM_LIMIT_", "CUDA_DEVICE_SM_LIMIT"},   {"VGPU_PRIORITY=", "CUDA_TASK_PRIORITY"},
};

static bool was_chosen(char *const *environment, const char *name) {
  const char *theirs = environment_get(environment, name), *ours = environment_get(loaded()->settings, name);
  return theirs && (!ours || strcmp(theirs, ours));
}

static bool comes_back(char *const *environment, const char *setting) {
  if (environment_has(environment, setting)) return false;
  for (size_t i = 0; i < COUNT(overrides); i++)
    if (starts_with(setting, overrides[i].dropped_prefix) && was_chosen(environment, overrides[i].chosen)) return false;
  return true;
}

// A second shim would count everything twice, so another libvgpu.so that will load is left to do the job.
static COLD bool is_another_shim(const char *item, size_t length) {
  const char *slash = memrchr(item, '/', length);
  if (!slash || !starts_with(slash + 1, LIBRARY_NAME)) return false;
  char path[1024];
  if (length >= sizeof path) return false;
  *(char *)mempcpy(path, item, length) = '\0';
  // A mount whose source was missing leaves a folder or an empty file.
  char magic[SELFMAG];
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) return errno == EMFILE && access(path, R_OK) == 0;
  bool is_library = read(fd, magic, SELFMAG) == SELFMAG && !memcmp(magic, ELFMAG, SELFMAG);
  close(fd);
  return is_library;
}

static bool names(const char *item, size_t length, const char *library) {
  return length == strlen(library) && !memcmp(item, library, length);
}

// `run` names a second copy of the library, for when ours has been removed, or lies where this process can't read it.
static const char *library_for_child(void) {
  const char *own = loaded()->library, *spare = environment_get(loaded()->settings, SPARE_VARIABLE);
  return spare && access(own, R_OK) ? spare : own;
}

static bool preloads_shim(const char *list, const char *library) {
  for (size_t length; *(list += strspn(list, SEPARATORS)); list += length) {
    length = strcspn(list, SEPARATORS);
    if (names(list, length, library) || is_another_shim(list, length)) return true;
  }
  return false;
}

static bool is_replaced(const struct repair *repair, const char *entry) {
  return (repair->add_library && starts_with(entry, PRELOAD)) ||
         (repair->scope_count && starts_with(entry, OUTER_VARIABLE "="));
}

bool repair_plan(char *const *environment, struct repair *repair) {
  static char *const empty[] = {NULL};
  if (!environment) environment = empty;
  if (!repairs_children || environment_disables_control(environment)) return false;
  int saved_errno = errno;
  *repair = (struct repair){.environment = environment, .library = library_for_child()};
  // Of several, the dynamic loader obeys the last.
  for (char *const *entry = environment; *entry; entry++, repair->entry_count++)
    if (starts_with(*entry, PRELOAD)) repair->preload = *entry;
  repair->add_library =
      came_by_variable && !(repair->preload && preloads_shim(repair->preload + strlen(PRELOAD), repair->library));
  if (scope_is_left(loaded()->settings, environment))
    repair->scope_count = scope_kept_count(loaded()->settings, &repair->scope_bytes);
  for (char *const *setting = loaded()->settings; *setting; setting++)
    repair->setting_count += comes_back(environment, *setting) && !is_replaced(repair, *setting);
  // After a chroot or a change of user, naming the library would only make the dynamic loader complain.
  bool needed = repair_added_count(repair) && access(repair->library, R_OK) == 0;
  errno = saved_errno;
  return needed;
}

static size_t pointer_count(const struct repair *repair) {
  return repair->entry_count + repair_added_count(repair) + 1;
}

size_t repair_bytes(const struct repair *repair) {
  size_t text_bytes = strlen(repair->preload ? repair->preload : PRELOAD) + strlen(repair->library) + 2;
  return pointer_count(repair) * sizeof(char *) + repair->scope_bytes + (repair->add_library ? text_bytes : 0);
}

// Leaves out our own path, which is there only if the spare stands in for it. The loader would complain of it.
static char *put_others(char *end, const char *list) {
  for (size_t gap, length; *list; list += gap + length) {
    gap = strspn(list, SEPARATORS);
    length = strcspn(list + gap, SEPARATORS);
    if (!names(list + gap, length, loaded()->library)) end = mempcpy(end, list, gap + length);
  }
  return end;
}

char **repair_apply(const struct repair *repair, void *memory) {
  char **entries = memory, **next = entries;
  for (size_t i = 0; i < repair->entry_count; i++)
    if (!is_replaced(repair, repair->environment[i])) *next++ = repair->environment[i];
  size_t room = repair->setting_count;
  for (char *const *setting = loaded()->settings; *setting && room; setting++) {
    if (!comes_back(repair->environment, *setting) || is_replaced(repair, *setting)) continue;
    *next++ = *setting;
    room--;
  }
  char *text = (char *)(entries + pointer_count(repair));
  if (repair->scope_count) scope_keep(loaded()->settings, next, text);
  next += repair->scope_count;
  if (repair->add_library) {
    // Last: sanitizers insist on being first, and a launcher has its reasons for the order that it chose.
    *next = text + repair->scope_bytes;
    char *end = put_others(stpcpy(*next, PRELOAD), repair->preload ? repair->preload + strlen(PRELOAD) : "");
    if (end != *next++ + strlen(PRELOAD)) *end++ = ':';
    strcpy(end, repair->library);
  }
  *next = NULL;
  return entries;
}

// A set-uid program's environment is left alone. A library that came by /etc/ld.so.preload will come again by itself.
__attribute__((constructor(200))) static void on_load(void) {
  const char *library = loaded()->library, *list = environment_get(environ, "LD_PRELOAD");
  repairs_children = !loaded()->disabled && !getauxval(AT_SECURE);
  came_by_variable =
      list && !strpbrk(library, SEPARATORS) && (strstr(list, basename(library)) || strstr(list, LIBRARY_NAME));
}
