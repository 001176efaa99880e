"""Prints the cards that PyTorch or vLLM finds. Makes no context."""

import json
import sys

import torch

# Before CUDA starts, PyTorch counts through NVML and its own reading of CUDA_VISIBLE_DEVICES.
counts = [torch.cuda.device_count()]
torch.cuda.init()
counts.append(torch.cuda.device_count())

if sys.argv[1] == "vllm":
    # vLLM turns that variable into NVML's indices itself.
    from vllm.platforms import current_platform

    uuids = [current_platform.get_device_uuid(device) for device in range(counts[1])]
else:
    uuids = [torch.cuda.get_device_properties(device).uuid for device in range(counts[1])]

print(json.dumps({"counts": counts, "uuids": ["GPU-" + str(uuid).replace("GPU-", "") for uuid in uuids]}), flush=True)
