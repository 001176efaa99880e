// cuGetProcAddress. Where the driver answers with an export that we hook, the caller gets our hook for that very
// export. That picks _v2, _v4 and _ptsz forms as the driver would, with no table of versions.
#include "base/log.h"
#include "hooks/hooks.h"
#include "interpose/entries.h"
#include "quota/quota.h"
#include "settings/loaded.h"

#include <dlfcn.h>
#include <string.h>

// One that only forwards to another library does not.
static bool answers_with_exports(struct copy *copy) {
  if (UNLIKELY(!LOAD(&copy->answers))) {
    void *function = NULL;
    if (copy->real.cuGetProcAddress("cuInit", &function, 11030, 0) != CUDA_SUCCESS) return true;
    STORE(&copy->answers, function == (void *)copy->real.cuInit ? 1 : -1);
  }
  return LOAD(&copy->answers) > 0;
}

static CUresult refuse_init(unsigned int flags) {
  CUresult result = cuInit(flags);
  if (result != CUDA_SUCCESS || !quota_is_limited()) return result;
  log_line(LOG_ERROR, "the limit can't be kept: this libcuda.so.1 hands out functions that it does not export; put the "
                      "driver's own library first in LD_LIBRARY_PATH, or remove the limit");
  return CUDA_ERROR_NOT_PERMITTED;
}

// Behind a forwarder, a function is known by the inner copy's entry, or by the name under which it is exported there.
static COLD void *entry_for_inner(const struct copy *copy, const char *asked, void *function) {
  unsigned field = field_of_entry(function);
  Dl_info symbol;
  if (field == NOT_HOOKED) {
    if (!dladdr(function, &symbol) || !symbol.dli_sname || symbol.dli_saddr != function)
      return strcmp(asked, "cuInit") ? function : (void *)refuse_init;
    field = hooked_field(symbol.dli_sname);
  }
  return field != NOT_HOOKED && driver_has(driver_function(&copy->real, field)) ? entry_at(copy, field) : function;
}

static CUresult swap_answer(struct copy *copy, CUresult result, const char *name, void **function) {
  if (result != CUDA_SUCCESS || !function || !*function || loaded()->disabled) return result;
  void *ours = entry_for(copy, *function);
  *function = ours != *function || LIKELY(answers_with_exports(copy)) ? ours : entry_for_inner(copy, name, *function);
  return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
  struct copy *copy = copy_take_called(LIBRARY_CUDA);
  if (!copy) return CUDA_ERROR_NOT_FOUND;
  return swap_answer(copy, copy->real.cuGetProcAddress(name, function, version, flags), name, function);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
  struct copy *copy = copy_take_called(LIBRARY_CUDA);
  if (!copy) return CUDA_ERROR_NOT_FOUND;
  return swap_answer(copy, copy->real.cuGetProcAddress_v2(name, function, version, flags, status), name, function);
}
