"""What the driver hands `berth import` over to."""

import sys

from .command import main

sys.exit(main(sys.argv[1:]))
