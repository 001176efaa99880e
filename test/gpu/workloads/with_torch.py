"""PyTorch: `with_torch.py eager|graph|compiled|workers`. Sums of small whole numbers are exact in any order."""
import sys

import torch
from exercise import exercise


def rows():
    return (torch.arange(512 * 512) % 7).reshape(512, 512).float()


def eager():
    x = rows().cuda()
    return (x @ x).long().sum().item()


def graph():
    x = torch.zeros(512, 512, device="cuda")
    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        (x @ x).long().sum()
    torch.cuda.current_stream().wait_stream(warm_up)

    captured = torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        total = (x @ x).long().sum()
    x.copy_(rows())
    captured.replay()
    return total.item()


def compiled():
    x = rows().cuda()
    return torch.compile(lambda x: ((x @ x).long() % 1000 + x.long()).sum(), fullgraph=True)(x).item()


def workers():
    # The workers are forked from a process that already has a context.
    loader = torch.utils.data.DataLoader(
        rows(), batch_size=32, num_workers=4, pin_memory=True, multiprocessing_context="fork"
    )
    weights = rows().cuda()
    return sum((batch.cuda(non_blocking=True) @ weights).long().sum().item() for batch in loader)


def allocate(size):
    block = torch.ones(size, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    return block


MEMORY = {
    "allocate": allocate,
    "release": torch.cuda.empty_cache,
    "is_out_of_memory": lambda error: isinstance(error, torch.cuda.OutOfMemoryError),
}

if __name__ == "__main__":
    exercise({mode.__name__: mode for mode in (eager, graph, compiled, workers)}[sys.argv[1]], **MEMORY)
