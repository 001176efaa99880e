// A library that is linked against the driver, as PyTorch's are: it tells the agent what the loader bound each of the
// shim's hooked names to.
#include <stddef.h>
#include <string.h>

// Weak, so that the library loads on a driver that lacks some.
#define CUDA_HOOK(name, parameters) extern void name(void) __attribute__((weak, visibility("default")));
#define NVML_HOOK CUDA_HOOK
#include "abi/calls.def"

// NULL for a name that this library does not link.
__attribute__((visibility("default"))) void *agent_linked(const char *wanted) {
#define CUDA_HOOK(name, parameters)                                                                                    \
  if (strcmp(wanted, #name) == 0) return (void *)name;
#define NVML_HOOK CUDA_HOOK
#include "abi/calls.def"
  return NULL;
}
