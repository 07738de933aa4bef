import asyncio
import gc
import logging
import socket
import weakref

import pytest
import uvloop
from structlog.testing import capture_logs

from proxy.app.memory import keep_memory_level
from proxy.telemetry.logs import _LibraryLogs
from tests.support.waiting import soon


class Cycle:
    def __init__(self):
        self.itself = self


async def test_old_garbage_is_freed_though_nothing_is_allocated():
    old = Cycle()
    gc.collect()
    reference = weakref.ref(old)
    del old
    gc.disable()
    job = asyncio.create_task(keep_memory_level(0.01))
    try:
        await soon(lambda: reference() is None)
    finally:
        gc.enable()
        job.cancel()


def test_a_tls_write_to_a_peer_that_has_left_is_no_error():
    async def late_write():
        near, far = socket.socketpair()
        far.close()
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, sock=near)
        transport.abort()
        await asyncio.sleep(0)
        with pytest.raises(RuntimeError) as caught:
            transport.write(b"late")
        return caught.value

    library = logging.Logger("asyncio")
    library.addHandler(_LibraryLogs())
    with capture_logs() as lines:
        for error in (uvloop.run(late_write()), RuntimeError("another cause")):
            library.error("Fatal error on SSL protocol", exc_info=error)
    assert [line["log_level"] for line in lines] == ["debug", "error"]
