"""What the CUDA scripts share: cuda.bindings with its errors raised, and one line of JSON for each result."""

import atexit
import json
import os
import re
import sys
from unittest.mock import MagicMock

# cuda.core imports this module for its error names alone. NVIDIA's closed runtime is linked into it, and that is
# licensed for NVIDIA's hardware only, so it is kept out.
sys.modules["cuda.bindings.runtime"] = MagicMock()

from cuda.bindings import driver as cu

MiB = 1 << 20


class DriverError(Exception):
    pass


def must(result):
    status, *values = result
    if status != cu.CUresult.CUDA_SUCCESS:
        raise DriverError(status.name)
    return values[0] if len(values) == 1 else values


def attempt(action, *arguments):
    """'ok', or the CUDA error that either library raised. For a pool, cuda.core has words of its own."""
    try:
        action(*arguments)
        return "ok"
    except Exception as error:
        if name := re.match(r"CUDA_ERROR_\w+|Failed to allocate memory from pool", str(error)):
            return name[0]
        raise


def start(ordinal=0):
    must(cu.cuInit(0))
    context = must(cu.cuDevicePrimaryCtxRetain(ordinal))
    must(cu.cuCtxSetCurrent(context))
    return context


def free_bytes():
    return must(cu.cuMemGetInfo())[0]


def report(**result):
    os.write(1, f"{json.dumps(result)}\n".encode())  # in one piece, since ranks share their output


@atexit.register
def _check_libraries():
    with open("/proc/self/maps") as maps:
        if closed := re.search(r"cyruntime|libcudart|libnvrtc|libnvJitLink|libnvvm", maps.read()):
            print(f"{closed[0]} was loaded on the simulator", file=sys.stderr)
            os._exit(1)
