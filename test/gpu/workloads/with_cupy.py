"""CuPy: `with_cupy.py default|async|graph`: its own pool, the stream-ordered one, or a capture."""
import sys

import cupy
from exercise import exercise

pool = cupy.cuda.MemoryAsyncPool() if sys.argv[1] == "async" else cupy.get_default_memory_pool()
cupy.cuda.set_allocator(pool.malloc)


def compute():
    x = cupy.arange(1 << 22, dtype=cupy.int64) % 7
    squares = x * x
    if sys.argv[1] == "graph":
        squares.fill(0)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            cupy.multiply(x, x, out=squares)
            graph = stream.end_capture()
            graph.launch(stream)
            stream.synchronize()
    return int(squares.sum())


def allocate(size):
    block = cupy.ones(size, dtype=cupy.uint8)
    cupy.cuda.Device().synchronize()
    return block


exercise(compute, allocate, pool.free_all_blocks, lambda error: isinstance(error, cupy.cuda.memory.OutOfMemoryError))
