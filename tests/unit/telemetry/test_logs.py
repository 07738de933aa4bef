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
