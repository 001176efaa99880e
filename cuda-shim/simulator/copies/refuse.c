// A libcuda.so in front of the simulator, for a library that will not start unless the calls that copy memory exist.
// The simulator copies nothing, so they all refuse, whatever their arguments.
enum { CUDA_ERROR_NOT_SUPPORTED = 801 };

#define REFUSE(name)                                                                                                   \
  __attribute__((visibility("default"))) int name(void);                                                               \
  int name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

REFUSE(cuMemcpy)
REFUSE(cuMemcpyAsync)
REFUSE(cuMemcpyHtoD_v2)
REFUSE(cuMemcpyHtoDAsync_v2)
REFUSE(cuMemcpyDtoH_v2)
REFUSE(cuMemcpyDtoHAsync_v2)
REFUSE(cuMemcpyDtoD_v2)
REFUSE(cuMemcpyDtoDAsync_v2)
