// dlsym. glibc decides what RTLD_NEXT and RTLD_DEFAULT mean by its caller's return address, so ours only picks a
// function, and jumps to it with that address still in place.
#include "interpose/graphics.h"
#include "interpose/swap.h"
#include "settings/loaded.h"

#include <dlfcn.h>
#include <errno.h>

// Another preloaded library's, or glibc's.
static dlsym_function *next_dlsym(void) {
  static dlsym_function *found;
  if (!LOAD(&found)) STORE(&found, (dlsym_function *)libc_dlsym()(RTLD_NEXT, "dlsym"));
  return LOAD(&found);
}

// Whether the library at `caller` has the name among its own dependencies, which RTLD_DEFAULT also searches for it.
static bool caller_sees(const void *caller, const char *name) {
  Dl_info library;
  void *handle = dladdr(caller, &library) ? dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  void *found = handle ? libc_dlsym()(handle, name) : NULL;
  if (handle) dlclose(handle);
  return found && found != hook_named(name).ours;
}

static void *find_hooked(void *handle, const char *name) {
  int saved = errno;
  struct hook hook = hook_named(name);
  void *found = next_dlsym()(handle, name);
  if (found == hook.ours) {
    // The search came upon our export. Without us, would it have found anything?
    bool seen = handle == RTLD_DEFAULT && caller_sees(__builtin_return_address(0), name);
    if (seen) dlerror();
    // Failing a look-up in a real handle leaves dlerror its message: before glibc 2.28, RTLD_NEXT leaves none.
    if (!seen && !libc_dlsym()(RTLD_NEXT, name))
      found = libc_dlsym()(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), name);
  } else if (found && !loaded()->disabled && driver_bind(hook.library, false) && found == *hook.real) {
    found = hook.ours;
  }
  errno = saved;
  return found;
}

static void *find_graphics_entry(void *handle, const char *name) {
  return graphics_swap(name, next_dlsym()(handle, name), __builtin_return_address(0));
}

// RTLD_NEXT is never swapped: a second interposer would be sent back to us, for ever.
__attribute__((used)) dlsym_function *vgpu_route_dlsym(void *handle, const char *name) {
  if (name && handle != RTLD_DEFAULT && handle != RTLD_NEXT && graphics_is_entry(name)) return find_graphics_entry;
  bool driver_name = name && ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v'));
  return driver_name && handle != RTLD_NEXT && hook_named(name).ours ? find_hooked : next_dlsym();
}

// clang-format off
__asm__(".text\n"
        ".globl dlsym\n"
        ".type dlsym, %function\n"
        ".p2align 4\n"
        "dlsym:\n"
        ".cfi_startproc\n"
#ifdef __x86_64__
        "endbr64\n"
        "sub $24, %rsp\n"
        ".cfi_adjust_cfa_offset 24\n"
        "mov %rdi, (%rsp)\n"
        "mov %rsi, 8(%rsp)\n"
        "call vgpu_route_dlsym\n"
        "mov (%rsp), %rdi\n"
        "mov 8(%rsp), %rsi\n"
        "add $24, %rsp\n"
        ".cfi_adjust_cfa_offset -24\n"
        "jmp *%rax\n"
#else
        "hint #34\n" // bti c
        "stp x29, x30, [sp, #-32]!\n"
        ".cfi_adjust_cfa_offset 32\n"
        ".cfi_rel_offset x30, 8\n"
        "stp x0, x1, [sp, #16]\n"
        "bl vgpu_route_dlsym\n"
        "mov x16, x0\n"
        "ldp x0, x1, [sp, #16]\n"
        "ldp x29, x30, [sp], #32\n"
        ".cfi_adjust_cfa_offset -32\n"
        ".cfi_restore x30\n"
        "br x16\n"
#endif
        ".cfi_endproc\n"
        ".size dlsym, . - dlsym\n");
