"""The PyTorch rows of `vgpu-ctl bench`. Usage: pytorch.py JOB limit=BYTES

Prints one line of JSON: the nanoseconds that a step takes, and whether the limit was in force.
"""

import json
import os
import statistics
import sys
import time

STARTED = time.perf_counter_ns()
if sys.argv[1:2] == ["uncached"]:
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"

import torch  # noqa: E402  (its import is timed)


def mean_step_ns(step, seconds: float, batch: int) -> float:
    torch.cuda.synchronize()
    start, steps = time.perf_counter_ns(), 0
    while time.perf_counter_ns() - start < seconds * 1e9:
        for _ in range(batch):
            step()
        torch.cuda.synchronize()
        steps += batch
    return (time.perf_counter_ns() - start) / steps


def median_step_ns(step) -> float:
    mean_step_ns(step, 0.5, 10)
    return statistics.median(mean_step_ns(step, 0.2, 10) for _ in range(11))


def training_step(width: int, rows: int):
    torch.manual_seed(0)
    layers = [layer for _ in range(8) for layer in (torch.nn.Linear(width, width), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs, targets = torch.randn(2, rows, width, device="cuda")

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()

    return step


def eager() -> float:
    return median_step_ns(training_step(64, 32))


def transformer() -> float:
    """A language model of 19 million weights in its layers, trained in mixed precision."""
    torch.manual_seed(0)
    words, width = 8192, 512
    layers = [torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True) for _ in range(6)]
    model = torch.nn.Sequential(torch.nn.Embedding(words, width), *layers, torch.nn.Linear(width, words)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    inputs, targets = torch.randint(words, (2, 8, 256), device="cuda")

    def step() -> None:
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda"):
            loss = torch.nn.functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()

    return median_step_ns(step)


def graph() -> float:
    step = training_step(64, 32)
    # A capture must follow a few steps on a side stream.
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        step()
    return median_step_ns(captured.replay)


def uncached() -> float:
    def step() -> None:
        held = [torch.ones(4**power, device="cuda") for power in range(4, 12)]
        held.clear()

    return median_step_ns(step)


def start() -> float:
    torch.ones(1, device="cuda")
    torch.cuda.synchronize()
    return time.perf_counter_ns() - STARTED


def saturate() -> float:
    """Kernels long enough to keep the card full. Pauses count, so this is a mean."""
    step = training_step(2048, 4096)
    mean_step_ns(step, 2, 5)
    return mean_step_ns(step, 6, 5)


def is_limited(limit: int) -> bool:
    if torch.cuda.mem_get_info()[1] > limit:
        return False
    try:
        torch.empty(limit + 2**21, dtype=torch.uint8, device="cuda")
    except RuntimeError:
        return True
    return False


JOBS = {job.__name__: job for job in (eager, transformer, graph, uncached, start, saturate)}

if len(sys.argv) != 3 or sys.argv[1] not in JOBS:
    sys.exit(f"usage: pytorch.py {'|'.join(JOBS)} limit=BYTES")
ns = JOBS[sys.argv[1]]()
print(json.dumps({"ns": ns, "limited": int(is_limited(int(sys.argv[2].split("=")[-1])))}))
