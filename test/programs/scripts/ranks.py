"""ranks.py TASK MIB: a rank of an MPI job, which works with blocks of that size."""

import ctypes
import os
import signal
import sys

from driver import MiB, attempt, cu, free_bytes, must, report, start

mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
WORLD, BYTE, INT, SUM = (
    ctypes.byref(ctypes.c_char.in_dll(mpi, f"ompi_mpi_{name}")) for name in ("comm_world", "byte", "int", "op_sum")
)
RANK = int(os.environ["OMPI_COMM_WORLD_RANK"])


def total(value):
    """The sum over all ranks, which also waits for them."""
    result = ctypes.c_int()
    mpi.MPI_Allreduce(ctypes.byref(ctypes.c_int(value)), ctypes.byref(result), 1, INT, SUM, WORLD)
    return result.value


def used_mib():
    free, size = must(cu.cuMemGetInfo())
    return (size - free) / MiB


def fills(size):
    """Makes a context, then takes blocks until it is refused or has eight."""
    outcome, held = attempt(start), []
    started = outcome == "ok"
    contexts = total(started)
    while outcome == "ok" and len(held) < 8:
        outcome = attempt(lambda: held.append(must(cu.cuMemAlloc(size))))
    blocks = total(len(held))
    report(contexts=contexts, blocks=blocks, outcome=outcome, usedMiB=used_mib() if started else None)


def shares(size):
    """Maps the first rank's block into the others, as a CUDA-aware MPI does."""
    start()
    handle = must(cu.cuIpcGetMemHandle(must(cu.cuMemAlloc(size)))) if RANK == 0 else cu.CUipcMemHandle()
    mpi.MPI_Bcast(ctypes.c_void_p(handle.getPtr()), 64, BYTE, 0, WORLD)
    lazily = cu.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS
    opened = total(RANK > 0 and bool(must(cu.cuIpcOpenMemHandle(handle, lazily))))
    report(opened=opened, usedMiB=used_mib(), freeMiB=free_bytes() / MiB)


def dies(size):
    """The first rank is killed once all hold a block, and mpirun then ends the others."""
    start()
    must(cu.cuMemAlloc(size))
    total(0)
    if RANK == 0:
        os.kill(os.getpid(), signal.SIGKILL)


mpi.MPI_Init(None, None)
total(0)  # they start together
globals()[sys.argv[1]](int(sys.argv[2]) * MiB)
total(0)  # nobody leaves before all have looked
mpi.MPI_Finalize()
