#include "interpose/swap.h"
#include "base/log.h"
#include "hooks/hooks.h"
#include "quota/quota.h"
#include "settings/loaded.h"

#include <dlfcn.h>
#include <string.h>

// Code and not arrays, here and below: pointers in data would cost every process their relocations.
struct hook hook_named(const char *name) {
  size_t length = strlen(name);
#define HOOK(export, library)                                                                                          \
  if (length == sizeof #export - 1 && !memcmp(name, #export, sizeof #export - 1))                                      \
    return (struct hook){(void *)export, (void *const *)&driver.export, library};
#define CUDA_HOOK(export, parameters) HOOK(export, LIBRARY_CUDA)
#define NVML_HOOK(export, parameters) HOOK(export, LIBRARY_NVML)
#include "abi/calls.def"
  return (struct hook){0};
}

static void *swapped(void *function) {
#define CUDA_HOOK(export, parameters)                                                                                  \
  if (function == (void *)driver.export) return (void *)export;
#include "abi/calls.def"
  return function;
}

// Whether the driver answers with its own exports. One that only forwards to another library does not.
static bool answers_with_exports(void) {
  static int known;
  if (UNLIKELY(!LOAD(&known))) {
    void *function = NULL;
    if (driver.cuGetProcAddress("cuInit", &function, 11030, 0) != CUDA_SUCCESS) return true;
    STORE(&known, function == (void *)driver.cuInit ? 1 : -1);
  }
  return LOAD(&known) > 0;
}

static CUresult refuse_init(unsigned int flags) {
  CUresult result = cuInit(flags);
  if (result != CUDA_SUCCESS || !quota_is_limited()) return result;
  log_line(LOG_ERROR, "the limit can't be kept: this libcuda.so.1 hands out functions that it does not export; put the "
                      "driver's own library first in LD_LIBRARY_PATH, or remove the limit");
  return CUDA_ERROR_NOT_PERMITTED;
}

// Behind a forwarder, a function is known by the name under which the inner library exports it.
static COLD void *swapped_by_name(const char *asked, void *function) {
  Dl_info symbol;
  if (!dladdr(function, &symbol) || !symbol.dli_sname || symbol.dli_saddr != function)
    return strcmp(asked, "cuInit") ? function : (void *)refuse_init;
  struct hook hook = hook_named(symbol.dli_sname);
  return hook.ours && driver_has(*hook.real) ? hook.ours : function;
}

static CUresult swap_answer(CUresult result, const char *name, void **function) {
  if (result != CUDA_SUCCESS || !function || !*function || loaded()->disabled) return result;
  void *ours = swapped(*function);
  *function = ours != *function || LIKELY(answers_with_exports()) ? ours : swapped_by_name(name, *function);
  return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
  driver_ready(LIBRARY_CUDA);
  return swap_answer(driver.cuGetProcAddress(name, function, version, flags), name, function);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
  driver_ready(LIBRARY_CUDA);
  return swap_answer(driver.cuGetProcAddress_v2(name, function, version, flags, status), name, function);
}
