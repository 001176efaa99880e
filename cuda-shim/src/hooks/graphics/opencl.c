// OpenCL's calls go by tables inside the driver's own objects, so none is hooked. From when its loader first turns to
// NVIDIA's driver, the process is charged NVML's figure.
#include "hooks/graphics/opencl.h"
#include "hooks/graphics/wrapper.h"
#include "quota/quota.h"

typedef void *lookup_function(const char *name);

static void *get_address(const struct wrapper *wrapper, const char *name) {
  quota_unhooked_made(false, NULL);
  return REAL(lookup_function *, wrapper)(name);
}

void *opencl_wrap(void *entry) {
  return is_from_nvidia(entry) ? wrap_entry("clGetExtensionFunctionAddress", get_address, entry) : entry;
}
