"""Runs a command on a terminal, closes that once a card has been shown, and prints how the command ended."""
import fcntl
import os
import subprocess
import sys
import termios

how, *command = sys.argv[1:]
ours, theirs = os.openpty()
child = subprocess.Popen(
    command,
    stdin=subprocess.DEVNULL if how == "no keyboard" else theirs,
    stdout=theirs,
    stderr=theirs,
    start_new_session=True,
    preexec_fn=(lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0)) if how == "hang-up" else None,
)
try:
    os.close(theirs)
    shown = b""
    while b"GPU 0" not in shown:
        shown += os.read(ours, 4096)
    os.close(ours)
    if how == "then SIGTERM":
        child.terminate()
    print(child.wait(60))
finally:
    child.kill()
