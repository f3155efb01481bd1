"""Signals a training run once it is under way: interrupt.py SIGNAL COMMAND...

The run has a terminal. This prints what it wrote, with escapes spelled out, and how it ended.
"""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

number = signal.Signals[sys.argv[1]]
reader, terminal = pty.openpty()
run = subprocess.Popen(sys.argv[2:], stdout=terminal, env=os.environ | {"TERM": "xterm"})
os.close(terminal)
text = b""
with suppress(OSError):  # A terminal's end is an error.
    while b"\x1b[?7h" not in text:
        text += os.read(reader, 1)
    run.send_signal(number)
    while more := os.read(reader, 4096):
        text += more
print(text.decode().replace("\r\n", "\n").replace("\r\x1b[K", "<erase>\n").replace("\x1b", "ESC"))
print("ended by", signal.Signals(-run.wait()).name)
