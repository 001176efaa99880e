"""The steps that every framework goes through for frameworks.test.ts, each reported as one line of JSON."""
import json
import sys
import time

MIB = 1 << 20


def report(**fields):
    print(json.dumps(fields), flush=True)


def exercise(compute, allocate, release, is_out_of_memory):
    """Computes; then, unless this is the reference run, fills the quota, recovers and computes again."""
    allocate(MIB)  # loads the kernel that fills a block while there is still room for it
    if "--busy" in sys.argv:
        # Uses up the compute budget, so that what follows is held back.
        allocate(512 * MIB)
        until = time.monotonic() + 1.5
        while time.monotonic() < until:
            allocate(512 * MIB)
    report(result=compute())
    if "--reference" in sys.argv:
        return

    blocks = []
    for size in (256 * MIB, 32 * MIB, 4 * MIB):
        try:
            while True:
                blocks.append(allocate(size))
        except Exception as error:
            if not is_out_of_memory(error):
                raise
    report(blocks=len(blocks))
    sys.stdin.readline()  # the test reads NVML meanwhile

    blocks.clear()
    release()
    allocate(256 * MIB)
    report(result=compute())
