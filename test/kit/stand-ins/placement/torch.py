"""As much of PyTorch as visible_cards.py uses, on whatever driver is here. FLAW=blind makes it see every card."""

import ctypes
import os
import types
import uuid

if os.environ.get("FLAW") == "blind":
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
driver = ctypes.CDLL("libcuda.so.1")


def device_count():
    count = ctypes.c_int()
    assert driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0
    return count.value


def get_device_properties(device):
    name = ctypes.create_string_buffer(16)
    assert driver.cuDeviceGetUuid(name, device) == 0
    return types.SimpleNamespace(uuid=uuid.UUID(bytes=name.raw))


cuda = types.SimpleNamespace(init=device_count, device_count=device_count, get_device_properties=get_device_properties)
