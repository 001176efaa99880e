// Puts the layer where the Vulkan loader will look, as the process starts, so that preloading alone covers Vulkan.
#include "hooks/vulkan/discovery.h"
#include "base/log.h"
#include "driver/driver.h"
#include "hooks/vulkan/manifest.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static bool layer_is_lost;

// setenv is no use here: bash has its own, which does nothing to `environ`.
static bool put_variable(char *entry, size_t name_length) {
  size_t count = 0;
  for (; environ && environ[count]; count++) {
    if (strncmp(environ[count], entry, name_length + 1)) continue;
    environ[count] = entry;
    return true;
  }
  char **longer = malloc((count + 2) * sizeof *longer);
  if (!longer) return false;
  if (count) memcpy(longer, environ, count * sizeof *longer);
  longer[count] = entry;
  longer[count + 1] = NULL;
  environ = longer;
  return true;
}

static bool lists(const char *list, const char *item, char separator) {
  size_t length = strlen(item);
  for (const char *end; *list; list = end + (*end != '\0')) {
    end = strchrnul(list, separator);
    if ((size_t)(end - list) == length && !memcmp(list, item, length)) return true;
  }
  return false;
}

static bool put_first(const char *name, const char *item, char separator, const char *if_unset) {
  const char *list = environment_get(environ, name);
  if (!list) list = if_unset;
  if (lists(list, item, separator)) return true;
  char *entry = malloc(strlen(name) + strlen(item) + strlen(list) + 3);
  if (!entry) return false;
  char *end = stpcpy(stpcpy(stpcpy(entry, name), "="), item);
  if (*list) *end++ = separator;
  strcpy(end, list);
  if (put_variable(entry, strlen(name))) return true;
  free(entry);
  return false;
}

// Unlike our own settings, the loader's count even when empty.
static bool is_set(const char *name_and_sign) {
  for (char **entry = environ; entry && *entry; entry++)
    if (!strncmp(*entry, name_and_sign, strlen(name_and_sign))) return true;
  return false;
}

static bool announce(void) {
  char root[MANIFEST_PATH_MAX + sizeof MANIFEST_FOLDER];
  // Every loader searches XDG_DATA_DIRS. Setting it hides its default, so that is put back.
  if (!manifest_find(root) || !put_first("XDG_DATA_DIRS", root, ':', "/usr/local/share:/usr/share")) return false;
  // Newer loaders search this alone where it is set.
  if (is_set("VK_IMPLICIT_LAYER_PATH=") && !put_first("VK_IMPLICIT_LAYER_PATH", strcat(root, MANIFEST_FOLDER), ':', ""))
    return false;
  // `~implicit~` is a common cure for a faulty overlay, and is not meant to lift a limit.
  return !is_set("VK_LOADER_LAYERS_DISABLE=") || is_set("VGPU_DISABLE_VULKAN=") ||
         put_first("VK_LOADER_LAYERS_ENABLE", LAYER_NAME, ',', "");
}

void vulkan_warn_if_lost(void) {
  if (LIKELY(!LOAD(&layer_is_lost)) || !__atomic_exchange_n(&layer_is_lost, false, __ATOMIC_SEQ_CST)) return;
  log_line(LOG_ERROR,
           "Vulkan is not limited: the layer's manifest is not beside %s and can't be written. Make /dev/shm or /tmp "
           "writable, or set TMPDIR to a folder that is",
           loaded()->library);
}

__attribute__((constructor(200))) static void on_load(void) {
  if (loaded()->disabled || getauxval(AT_SECURE)) return;
  int saved_errno = errno;
  if (!announce()) {
    STORE(&layer_is_lost, true);
    if (libc_dlsym()(RTLD_DEFAULT, "vkCreateInstance")) vulkan_warn_if_lost();
    dlerror();
  }
  errno = saved_errno;
}
