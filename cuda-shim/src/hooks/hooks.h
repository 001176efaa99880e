// The hooks: our exports under the driver's names.
#pragma once

#include "driver/driver.h"

#define CUDA_HOOK(name, parameters) EXPORT CUresult name parameters;
#define NVML_HOOK(name, parameters) EXPORT nvmlReturn_t name parameters;
#include "abi/calls.def"

// Whether a context that the hooks know of is alive.
bool cuda_has_contexts(void);
