"""PyTorch: `matmul_rate.py SIZE SECONDS` prints how many products of that size it made each second."""
import sys
import time

import torch
from exercise import report

size, seconds = int(sys.argv[1]), float(sys.argv[2])
x = torch.rand(size, size, device="cuda")


def rate(duration):
    start, count = time.monotonic(), 0
    while time.monotonic() - start < duration:
        for _ in range(8):
            x @ x
        torch.cuda.synchronize()
        count += 8
    return count / (time.monotonic() - start)


rate(1.5)
report(rate=rate(seconds))
