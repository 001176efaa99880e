"""As much of CuPy as with_cupy.py needs for its own pool, on the simulator's driver. FLAW makes it misbehave."""
import ctypes
import os
from types import SimpleNamespace

FLAW = os.environ.get("FLAW")
if FLAW == "broken":
    raise ImportError("libnvrtc.so is missing")

driver = ctypes.CDLL("libcuda.so.1")
context, module, spin = (ctypes.c_void_p() for _ in range(3))
driver.cuInit(0)
driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
driver.cuCtxSetCurrent(context)
driver.cuModuleLoadData(ctypes.byref(module), b"simulated")
driver.cuModuleGetFunction(ctypes.byref(spin), module, b"spin")
int64 = uint8 = None


class OutOfMemoryError(Exception):
    pass


class Block:
    def __init__(self, size, dtype):
        self.pointer = ctypes.c_void_p()
        if driver.cuMemAlloc_v2(ctypes.byref(self.pointer), ctypes.c_size_t(size)):
            if FLAW == "overshoot":
                driver.vgpuSimHiddenMemory(0, ctypes.c_int64(256 << 20), 0)
            raise OutOfMemoryError
        # One of the blocks that --busy fills is enough to empty a budget, however slowly the host launches.
        duration = ctypes.c_uint64(100_000_000 if size >= 512 << 20 else 1_000_000)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
        driver.cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, None, parameters, None)

    def __del__(self):
        driver.cuMemFree_v2(self.pointer)


class Numbers:
    def __mod__(self, other):
        return self

    __mul__ = fill = __mod__

    def sum(self):
        return 7 + (FLAW == "wrong" and "LD_PRELOAD" in os.environ)


def nothing(*arguments, **options):
    pass


class Stream:
    __init__ = __exit__ = begin_capture = launch = synchronize = nothing

    def __enter__(self):
        return self

    end_capture = __enter__


def arange(count, dtype):
    return Numbers()


def get_default_memory_pool():
    return SimpleNamespace(malloc=None, free_all_blocks=nothing)


ones, multiply = Block, nothing
cuda = SimpleNamespace(
    set_allocator=nothing,
    Stream=Stream,
    Device=lambda: SimpleNamespace(synchronize=driver.cuCtxSynchronize),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
)
