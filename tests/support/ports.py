"""Loopback ports for programs that cannot be told to pick their own."""

import random
import socket

_chooser = random.SystemRandom()
_given = set()


def free_port():
    """Below the range of outgoing connections, so that the port is still free when a server restarts on it."""
    while True:
        port = _chooser.randrange(10000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if port not in _given:
            _given.add(port)
            return port
