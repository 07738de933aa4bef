import json
import socket
import subprocess
import sys

LOGS_A_BURST = """
import asyncio, structlog
from proxy.telemetry.logs import configure_logs, flush_logs

async def burst():
    for number in range(200):
        structlog.get_logger().info("written", number=number)

configure_logs("info")
asyncio.run(burst())
flush_logs(60)
"""


def test_each_write_ends_with_a_line_so_that_a_kill_cuts_none():
    # A socket of this type keeps the writes apart.
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, subprocess.Popen([sys.executable, "-c", LOGS_A_BURST], stderr=theirs):
        theirs.close()
        writes = list(iter(lambda: ours.recv(1 << 16), b""))
    assert b"".join(writes).count(b"\n") == 200 and 1 < len(writes) < 200
    assert all(each.endswith(b"}\n") for each in writes)


LOGS_TWO_FAILURES = """
import structlog
from proxy.telemetry.logs import configure_logs

configure_logs("info")
try:
    raise OSError
except OSError:
    for is_unexpected in (False, True):
        structlog.get_logger().warning("failed", exc_info=is_unexpected)
"""


def test_only_an_unexpected_failure_shows_its_place_in_the_code():
    done = subprocess.run([sys.executable, "-c", LOGS_TWO_FAILURES], capture_output=True, check=True)
    expected, unexpected = map(json.loads, done.stderr.splitlines())
    assert list(expected) == ["time", "level", "event"] and unexpected["exception"].startswith("OSError at ")
