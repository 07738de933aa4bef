"""Where the program starts."""

import os
import signal
import sys


def start() -> int:
    # Process 1 of a container ignores a signal that it has no handler for, and the imports take a while.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    from proxy.cli.main import main

    return main()


if __name__ == "__main__":
    sys.exit(start())
