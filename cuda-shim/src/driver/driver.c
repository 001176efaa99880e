#include "driver/driver.h"
#include "base/lock.h"

#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#ifdef __x86_64__
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static CUresult cuda_absent(void) { return CUDA_ERROR_NOT_FOUND; }
static nvmlReturn_t nvml_absent(void) { return NVML_ERROR_FUNCTION_NOT_FOUND; }

struct driver driver = {
#define CUDA_HOOK(name, parameters) .name = (void *)cuda_absent,
#define CUDA_CALL CUDA_HOOK
#define NVML_HOOK(name, parameters) .name = (void *)nvml_absent,
#define NVML_CALL NVML_HOOK
#include "abi/calls.def"
};

bool driver_bound[LIBRARIES];

// The fields' names, in their order, end to end: an array of pointers would cost every process its relocations.
static const char names[] =
#define CUDA_HOOK(name, parameters) #name "\0"
#define CUDA_CALL CUDA_HOOK
#define NVML_HOOK CUDA_HOOK
#define NVML_CALL CUDA_HOOK
#include "abi/calls.def"
    ;

bool driver_has(const void *function) { return function != cuda_absent && function != nvml_absent; }

dlsym_function *libc_dlsym(void) {
  static dlsym_function *found;
  if (!LOAD(&found)) STORE(&found, (dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC));
  return LOAD(&found);
}

bool driver_bind(enum library library, bool load) {
  static struct lock lock;
  if (LOAD(&driver_bound[library])) return true;
  int saved = errno;
  void *handle =
      dlopen(library == LIBRARY_CUDA ? "libcuda.so.1" : "libnvidia-ml.so.1", RTLD_LAZY | (load ? 0 : RTLD_NOLOAD));

  // Looked up outside our lock: a thread that holds the loader's may be waiting for it.
  void *found[sizeof driver / sizeof(void *)] = {0};
  const char *name = names;
  for (unsigned i = 0; handle && i < COUNT(found); i++, name += strlen(name) + 1)
    if ((*name == 'c') == (library == LIBRARY_CUDA)) found[i] = libc_dlsym()(handle, name);
  dlerror(); // our failures are not the application's
  errno = saved;
  if (!handle) return false;

  lock_take(&lock);
  for (unsigned i = 0; !driver_bound[library] && i < COUNT(found); i++)
    if (found[i]) memcpy((char *)&driver + i * sizeof *found, &found[i], sizeof *found);
  STORE(&driver_bound[library], true);
  lock_drop(&lock);
  return true;
}
