"""Triton, on PyTorch's tensors: `with_triton.py autotune`. The tuner compiles each variant, and times it by events."""
import torch
import triton
import triton.language as tl
from exercise import exercise
from with_torch import MEMORY


@triton.autotune(configs=[triton.Config({"BLOCK": block}) for block in (256, 1024)], key=["count"])
@triton.jit
def square(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < count
    values = tl.load(source + offsets, mask=inside)
    tl.store(target + offsets, values * values, mask=inside)


def compute():
    x = torch.arange(1 << 22, device="cuda") % 7
    squares = torch.empty_like(x)
    square[lambda variant: (triton.cdiv(x.numel(), variant["BLOCK"]),)](x, squares, x.numel())
    return squares.sum().item()


exercise(compute, **MEMORY)
