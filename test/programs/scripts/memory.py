"""memory.py TASK [ARGUMENT…]: a CUDA program that reports what it was given."""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from allocators import ALLOCATORS, core
from driver import MiB, attempt, cu, free_bytes, must, report, start

BLOCK = 64 * MiB
MOST_BLOCKS = 32


def fill(take, held, size=BLOCK):
    """Takes blocks until one is refused, and returns the error."""
    for _ in range(MOST_BLOCKS):
        if (outcome := attempt(lambda: held.append(take(size)))) != "ok":
            return outcome
    return "never refused"


def fits(*names):
    """Takes and gives back small and large blocks, and notes how far each step moved the free figure."""
    start()
    moves = {}
    for name in names:
        take, before = ALLOCATORS[name](), free_bytes()
        held, moves[name] = [], []
        for size in (2 * MiB, 6 * MiB, 34 * MiB):
            held.append(take(size))
            moves[name].append((before - free_bytes()) / MiB)
        for give in held:
            give()
            moves[name].append((before - free_bytes()) / MiB)
    report(**moves)


def overflows(name):
    start()
    take, held = ALLOCATORS[name](), []
    error = fill(take, held)
    blocks, left = len(held), free_bytes()
    held.pop()()
    again = attempt(lambda: held.append(take(BLOCK)))
    report(blocks=blocks, error=error, leftMiB=left / MiB, again=again, totalMiB=must(cu.cuMemGetInfo())[1] / MiB)


def tours(*names):
    """Each allocator in turn fills the room with ever smaller blocks, and gives it back."""
    start()
    errors, filled = {}, {}
    for name in names:
        take, held = ALLOCATORS[name](), []
        errors[name] = sorted({fill(take, held, size * MiB) for size in (200, 36, 4)})
        filled[name] = len(held)
        for give in held:
            give()
    report(errors=errors, blocks=filled)


def takes_free(name):
    """Sizes one block from cuMemGetInfo, as a framework sizes its cache."""
    start()
    take, held = ALLOCATORS[name](), []
    must(cu.cuMemAlloc(1000))
    free = free_bytes()
    more = attempt(lambda: held.append(take(free + 2 * MiB)))
    exact = attempt(lambda: held.append(take(free)))
    report(freeMiB=free / MiB, more=more, exact=exact, leftMiB=free_bytes() / MiB)


def together(count, work):
    barrier = Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda index: work(index, barrier.wait), range(count)))


def threads(*names):
    """One thread for each allocator. All churn within the room, then race for it."""
    context, held = start(), []
    takes = [ALLOCATORS[name]() for name in names]

    def work(index, wait):
        must(cu.cuCtxSetCurrent(context))
        wait()
        churn = {attempt(lambda: takes[index](BLOCK)()) for _ in range(200)}
        wait()
        return [*churn, fill(takes[index], held)]

    report(outcomes=together(len(names), work), blocks=len(held))


def contexts(count):
    must(cu.cuInit(0))

    def work(_, wait):
        wait()
        return attempt(lambda: must(cu.cuCtxCreate(None, 0, 0)))

    outcomes = together(int(count), work)
    report(**{outcome: outcomes.count(outcome) for outcome in outcomes})


def cards():
    library, *_ = core()
    result, held = [], []
    for device in library.Device.get_all_devices():
        device.set_current()
        before = len(held)
        error = fill(device.allocate, held)
        result.append({"uuid": device.uuid, "blocks": len(held) - before, "error": error})
    report(cards=result)


def trains():
    """Captures a step that allocates, runs a 1 ms kernel and frees, then replays it between plain launches."""
    library, device, stream = core()
    kernel = must(cu.cuModuleGetFunction(must(cu.cuModuleLoadData(b"ignored by the simulator")), b"spin"))

    def launch(on):
        must(cu.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, on.handle, ((1_000_000,), (ctypes.c_uint64,)), 0))

    launch(stream)
    builder = device.create_graph_builder().begin_building("global")
    buffer = library.GraphMemoryResource(device).allocate(BLOCK, builder)
    launch(builder.stream)
    buffer.close()
    step, before = builder.end_building().complete(), free_bytes()
    for _ in range(50):
        step.launch(stream)
        launch(stream)
    stream.sync()
    report(heldMiB=(before - free_bytes()) / MiB, totalMiB=must(cu.cuMemGetInfo())[1] / MiB)


globals()[sys.argv[1]](*sys.argv[2:])
