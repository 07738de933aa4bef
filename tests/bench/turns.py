"""One short turn of work for a server or a command, and what it cost."""

import ctypes
import os
import socket
import ssl
import subprocess
import time
from collections import deque
from contextlib import ExitStack
from typing import Any, NamedTuple

from tests.bench.load import BenchError


class Turn(NamedTuple):
    processor: float
    """Seconds that the measured process ran."""
    clock: float
    outcome: Any
    """It must be the same for both checkouts, or they did not do the same work."""


def processor_time(process):
    """Of all its threads, to the nanosecond. /proc counts in ticks of 10 ms, which is most of a turn."""
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise BenchError(f"process {process.pid} has ended")
    return time.clock_gettime(clock.value)


def timed(process, work):
    """The Turn of a running process while this one calls `work`."""
    processor, clock = processor_time(process), time.perf_counter()
    outcome = work()
    return Turn(processor_time(process) - processor, time.perf_counter() - clock, outcome)


def run_command(command, **options):
    """The Turn of a whole process. Its outcome is the exit status and the output."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    done = subprocess.CompletedProcess(command, process.returncode, output)
    return Turn(usage.ru_utime + usage.ru_stime, time.perf_counter() - began, done)


class Connections(ExitStack):
    """Open connections to a proxy. wrk cannot run for less than a second, nor send a set number of reviews."""

    def __init__(self, proxy, path, count):
        super().__init__()
        self._head = f"POST {path} HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n".encode()
        self._sockets: list[ssl.SSLSocket] = []
        context = proxy.tls_context()
        for _ in range(count):
            plain = socket.create_connection(("127.0.0.1", proxy.port), timeout=60)
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._sockets.append(self.enter_context(context.wrap_socket(plain, server_hostname="127.0.0.1")))

    def send(self, bodies):
        """Keeps one review in flight on each connection. Returns whether each was allowed."""
        idle, busy, verdicts = list(self._sockets), deque(), []
        for body in bodies:
            if not idle:
                idle.append(busy.popleft())
                verdicts.append(_is_allowed(idle[-1]))
            busy.append(idle.pop())
            busy[-1].sendall(b"%bContent-Length: %d\r\n\r\n%b" % (self._head, len(body), body))
        return verdicts + [_is_allowed(each) for each in busy]


def _is_allowed(connection):
    received = b""
    while data := connection.recv(65536):
        received += data
        head, found, body = received.partition(b"\r\n\r\n")
        if found and len(body) >= int(head.lower().partition(b"content-length:")[2].split()[0]):
            if not head.startswith(b"HTTP/1.1 200"):
                break
            return b'"allowed":true' in body
    raise BenchError(f"a review was not answered: {received[:200]!r}")
