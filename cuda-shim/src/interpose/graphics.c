#include "interpose/graphics.h"
#include "hooks/graphics/opencl.h"
#include "hooks/graphics/opengl.h"
#include "hooks/graphics/wrapper.h"
#include "hooks/vulkan/driver.h"
#include "interpose/imports.h"
#include "settings/loaded.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

// From version 1.4 the Vulkan loader asks which file a driver's entry lies in, and warns if it is not the one it
// opened.
static int dladdr_of_driver(const void *address, Dl_info *info) { return dladdr(unwrap(address), info); }

typedef void *wrap_entry_function(void *entry);

static wrap_entry_function *wrapping_for(const char *name) {
  if (*name == 'v') return strcmp(name, "vk_icdGetInstanceProcAddr") ? NULL : vulkan_wrap_driver;
  if (*name == 'c') return strcmp(name, "clGetExtensionFunctionAddress") ? NULL : opencl_wrap;
  if (*name != '_') return NULL;
  return !strcmp(name, "__egl_Main") ? opengl_wrap_egl : !strcmp(name, "__glx_Main") ? opengl_wrap_glx : NULL;
}

bool graphics_is_entry(const char *name) { return wrapping_for(name); }

void *graphics_swap(const char *name, void *found, const void *caller) {
  if (!found || loaded()->disabled || unwrap(found) != found) return found;
  int saved = errno;
  if (*name == 'v') import_redirect(caller, "dladdr", dladdr_of_driver);
  found = wrapping_for(name)(found);
  errno = saved;
  return found;
}
