// dlsym. glibc decides what RTLD_NEXT and RTLD_DEFAULT mean by its caller's return address, so ours only picks a
// function, and jumps to it with that address still in place.
#include "interpose/entries.h"
#include "interpose/graphics.h"
#include "interpose/shims.h"
#include "interpose/trampoline.h"

#include <dlfcn.h>
#include <errno.h>

// Another preloaded library's, or the C library's. A later shim's is passed over.
static dlsym_function *next_dlsym(void) {
  static dlsym_function *found;
  if (UNLIKELY(!LOAD(&found))) {
    void *next = libc_next("dlsym");
    if (!next) next = libc_dlsym();
    struct elf owner = {0};
    if (next != libc_dlsym()) owner = elf_around(next);
    STORE(&found, is_shim(&owner) ? libc_dlsym() : (dlsym_function *)next);
  }
  return LOAD(&found);
}

static bool is_global_scope(const void *handle) { return handle == RTLD_DEFAULT || handle == dlopen(NULL, RTLD_LAZY); }

// What the library at `caller` has under the name among its own dependencies, which RTLD_DEFAULT also searches for it.
static void *seen_by_caller(const void *caller, const char *name) {
  Dl_info library;
  void *handle = dladdr(caller, &library) ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *found = handle && !is_global_scope(handle) ? libc_dlsym()(handle, name) : NULL;
  if (handle) dlclose(handle);
  return found;
}

// A search of the global scope came upon our export. Without us, would it have found anything, and in which copy?
static void *behind_export(const void *handle, const char *name, void *export, const void *caller) {
  void *found = libc_dlsym()(RTLD_NEXT, name);
  if (!found && handle == RTLD_DEFAULT) found = seen_by_caller(caller, name);
  // Failing a look-up in a real handle leaves dlerror its message: before glibc 2.28, RTLD_NEXT leaves none.
  if (!found) return libc_dlsym()(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), name);
  dlerror();
  return field_of_entry(found) == NOT_HOOKED ? export : found;
}

// For a copy whose own symbols could not be redirected: see new_library.c.
static void *entry_in_any_copy(unsigned field, void *function) {
  const struct copy *first = copies[library_at(field)];
  if (!driver_find(library_at(field), false)) return function;
  for (const struct copy *copy = first; copy < first + COPIES; copy++)
    if (LOAD(&copy->is_loaded) && driver_function(&copy->real, field) == function) return entry_at(copy, field);
  return function;
}

static void *find_hooked(void *handle, const char *name) {
  int saved = errno;
  unsigned field = hooked_field(name);
  void *found = next_dlsym()(handle, name);
  if (found == hook_at(field)) {
    if (is_global_scope(handle)) found = behind_export(handle, name, found, __builtin_return_address(0));
  } else if (found && field_of_entry(found) == NOT_HOOKED && shim_acts()) {
    found = entry_in_any_copy(field, found);
  }
  errno = saved;
  return found;
}

static void *find_graphics_entry(void *handle, const char *name) {
  return graphics_swap(name, next_dlsym()(handle, name), __builtin_return_address(0));
}

// RTLD_NEXT is left to glibc: it means something else from here.
__attribute__((used)) dlsym_function *vgpu_route_dlsym(void *handle, const char *name) {
  if (name && handle != RTLD_DEFAULT && handle != RTLD_NEXT && graphics_is_entry(name)) return find_graphics_entry;
  bool driver_name = name && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v'));
  return driver_name && handle != RTLD_NEXT && hooked_field(name) != NOT_HOOKED ? find_hooked : next_dlsym();
}

__asm__(".globl dlsym\n" TRAMPOLINE("dlsym", "", "vgpu_route_dlsym"));
