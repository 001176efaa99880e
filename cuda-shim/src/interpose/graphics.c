#include "interpose/graphics.h"
#include "base/lock.h"
#include "hooks/graphics/opencl.h"
#include "hooks/graphics/opengl.h"
#include "hooks/graphics/wrapper.h"
#include "hooks/vulkan/driver.h"
#include "interpose/shims.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define FOR_EACH_ENTRY(X)                                                                                              \
  X("vk_icdGetInstanceProcAddr", vulkan_wrap_driver)                                                                   \
  X("__egl_Main", opengl_wrap_egl)                                                                                     \
  X("__glx_Main", opengl_wrap_glx)                                                                                     \
  X("clGetExtensionFunctionAddress", opencl_wrap)

typedef void *wrapping(void *entry);

static wrapping *wrapping_for(const char *name) {
#define IF_NAMED(entry, wrap)                                                                                          \
  if (*name == *entry && !strcmp(name, entry)) return wrap;
  FOR_EACH_ENTRY(IF_NAMED)
  return NULL;
}

static int dladdr_of_driver(const void *address, Dl_info *info) { return dladdr(unwrap(address), info); }

static void *if_dladdr(const char *name, void *unused) {
  return (void)unused, strcmp(name, "dladdr") ? NULL : (void *)dladdr_of_driver;
}

// From version 1.4 the Vulkan loader asks which file a driver's entry lies in, and warns if it opened another.
static void hide_from_loader(const struct elf *loader) {
  static struct lock lock; // for the protection of its page
  lock_take(&lock);
  elf_redirect_imports(loader, if_dladdr, NULL);
  lock_drop(&lock);
}

static void redirect_entry(const struct elf *elf, const char *name, wrapping *wrap) {
  Elf64_Sym *symbol = elf_function(elf, name);
  void *entry = symbol ? elf_address(elf, symbol) : NULL;
  if (entry && elf_contains(elf, entry) && shim_acts())
    elf_redirect(elf, &(struct elf_redirection){symbol, wrap(entry)}, 1);
}

void graphics_redirect(const struct elf *elf) {
  int saved = errno;
#define REDIRECT(entry, wrap) redirect_entry(elf, entry, wrap);
  FOR_EACH_ENTRY(REDIRECT)
  if (elf_function(elf, "vkGetInstanceProcAddr") && shim_acts()) hide_from_loader(elf);
  errno = saved;
}

bool graphics_is_entry(const char *name) { return wrapping_for(name); }

void *graphics_swap(const char *name, void *found, const void *caller) {
  if (!found || !shim_acts()) return found;
  int saved = errno;
  wrapping *wrap = wrapping_for(name);
  if (wrap == vulkan_wrap_driver) {
    struct elf loader = elf_around(caller); // which may be part of the program, and export nothing
    hide_from_loader(&loader);
  }
  if (unwrap(found) == found) found = wrap(found);
  errno = saved;
  return found;
}
