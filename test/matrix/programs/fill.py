"""As fill.c, through ctypes. With the path of that library, it opens it with RTLD_DEEPBIND and leaves the work to it."""
import ctypes
import os
import sys

if len(sys.argv) > 1:
    sys.exit(ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND).fill())

cuda = ctypes.CDLL('libcuda.so.1')
context, block = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
blocks = 0
while blocks < 64 and cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(64 << 20)) == 0:
    blocks += 1
print(blocks, 'blocks')
sys.exit(3)
