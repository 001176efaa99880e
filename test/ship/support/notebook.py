"""Drives the kernel `gpu-8g` as a notebook server does. After each step it prints a word, and waits for a line."""

from pathlib import Path

from jupyter_client import KernelManager

FILL = """
import ctypes
cuda = ctypes.CDLL("libcuda.so.1")
context, block = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == cuda.cuCtxSetCurrent(context) == 0
while cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(4 << 20)) == 0:
    pass
"""


def fill():
    client.wait_for_ready(60)
    assert client.execute(FILL, reply=True, timeout=60)["content"]["status"] == "ok"


kernel = KernelManager(kernel_name="gpu-8g", transport="ipc", ip=f"{Path.home()}/kernel")
kernel.start_kernel()
client = kernel.client()
client.start_channels()
try:
    fill()
    input("started\n")

    request = client.execute("import time; print('asleep', flush=True); time.sleep(600)")
    while not client.get_iopub_msg(timeout=60)["content"].get("text", "").startswith("asleep"):
        pass
    kernel.interrupt_kernel()
    while (reply := client.get_shell_msg(timeout=60))["parent_header"]["msg_id"] != request:
        pass
    assert reply["content"]["ename"] == "KeyboardInterrupt"
    input("interrupted\n")

    # The card has no room for two, so the new kernel needs the old one's reserve.
    kernel.restart_kernel()
    fill()
    input("restarted\n")
finally:
    kernel.shutdown_kernel()
