// What a toolkit ships for linking on a machine with no driver: each call only says so.
#define CUDA_HOOK(name, parameters)                                                                                    \
  int name(void) { return 34; } // CUDA_ERROR_STUB_LIBRARY
#define NVML_HOOK(name, parameters)                                                                                    \
  int name(void) { return 9; } // NVML_ERROR_DRIVER_NOT_LOADED

#ifdef NVML
#undef CUDA_HOOK
#define NVML_CALL NVML_HOOK
#else
#undef NVML_HOOK
#define CUDA_CALL CUDA_HOOK
#endif
#include "abi/calls.def"
