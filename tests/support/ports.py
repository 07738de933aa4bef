"""Loopback ports for programs that cannot be told to pick their own."""

import os
import random
import socket

_chooser = random.SystemRandom()
_given = set()
_LANES = 32
_lane = int(os.environ.get("PYTEST_XDIST_WORKER", "0").removeprefix("gw")) % _LANES
"""Each worker has its own ports, since another cannot see that one is given until its server has bound it."""


def free_port():
    """Below the range of outgoing connections, so that the port is still free when a server restarts on it."""
    while True:
        port = _chooser.randrange(10000 + _lane, 32000, _LANES)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given:
            _given.add(port)
            return port
