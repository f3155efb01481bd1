"""What the driver hands `berth import` over to."""

import signal
import sys

from .command import main

try:
    sys.exit(main(sys.argv[1:]))
except KeyboardInterrupt:
    sys.exit(128 + signal.SIGINT)
