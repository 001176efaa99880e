"""Reports each card as pynvml shows it, after checking that every other route to NVML agrees."""

from driver import MiB, report  # first, for what it keeps out of cuda.core

import pynvml
from cuda.core import system


def card(index):
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
    newer = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
    core = system.Device(index=index).memory_info
    assert memory.used + memory.free == memory.total, str(memory)
    for other in (newer, core):
        assert (other.total, other.used, other.free) == (memory.total, memory.used, memory.free), str(other)

    listed = pynvml.nvmlDeviceGetComputeRunningProcesses(handle) + pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
    processes = {process.pid: process.usedGpuMemory / MiB for process in listed}
    return {"total": memory.total / MiB, "used": memory.used / MiB, "processes": processes}


pynvml.nvmlInit()
report(cards=[card(index) for index in range(pynvml.nvmlDeviceGetCount())])
