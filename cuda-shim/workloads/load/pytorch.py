"""The load of main.c, made of PyTorch's matrix products.

pytorch.py fit=NS
    Prints the size of the product that takes about that long, and how long it does take. It needs the card to itself.
pytorch.py size=N kernels-ns=NS [burst=N] [duty=PERCENT] [timed=1]
    Keeps the card busy, and prints as main.c does. Each product that has ended counts as NS of the card's time.
"""

import json
import sys
import time

import torch

REPORT_NS = 50_000_000
QUEUED_NS = 20_000_000


def say(**line: float) -> None:
    print(json.dumps(line), flush=True)


def products(size: int):
    left, right, result = (torch.randn(size, size, device="cuda") for _ in range(3))

    def launch(count: int) -> None:
        for _ in range(count):
            torch.mm(left, right, out=result)

    launch(3)
    torch.cuda.synchronize()
    return launch


def product_ns(size: int, seconds: float) -> float:
    launch = products(size)
    start, count = time.monotonic_ns(), 0
    while time.monotonic_ns() - start < seconds * 1e9:
        launch(100)
        torch.cuda.synchronize()
        count += 100
    return (time.monotonic_ns() - start) / count


def fit(wanted_ns: int) -> None:
    size = 1024
    for _ in range(3):
        size = max(128, 64 * round(size * (wanted_ns / product_ns(size, 0.1)) ** (1 / 3) / 64))
    say(size=size, ns=product_ns(size, 1))


def queued_batches(launch, count: int):
    """One batch is queued while the one before it is waited for, so that the card never runs dry."""
    earlier = None
    while True:
        launch(count)
        event = torch.cuda.Event()
        event.record()
        if earlier is not None:
            earlier.synchronize()
            yield count
        earlier = event


def bursts(launch, count: int, rest_ns: float, is_timed: bool):
    while True:
        began = time.monotonic_ns()
        launch(count)
        torch.cuda.synchronize()
        ended = time.monotonic_ns()
        if is_timed:
            say(nowNs=ended, burstNs=ended - began)
        yield count
        time.sleep(rest_ns / 1e9)


def run(options: dict) -> None:
    ns, burst, duty = options["kernels-ns"], options.get("burst", 0), options.get("duty", 100)
    launch = products(options["size"])
    if burst:
        batches = bursts(launch, burst, burst * ns * (100 - duty) / duty, bool(options.get("timed")))
    else:
        batches = queued_batches(launch, max(1, QUEUED_NS // ns))
    launches, reported = 0, 0
    for count in batches:
        launches += count
        if time.monotonic_ns() - reported >= REPORT_NS:
            reported = time.monotonic_ns()
            say(nowNs=reported, launches=launches, busyNs=launches * ns)


given = {name: int(value) for name, value in (word.split("=") for word in sys.argv[1:])}
if "fit" in given:
    fit(given["fit"])
elif "size" in given and "kernels-ns" in given:
    run(given)
else:
    sys.exit(__doc__)
