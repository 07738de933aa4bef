"""Many callers of one proxy at once, which like the API server send no review twice."""

import asyncio
import json
import signal
import threading
import time
from collections import Counter
from contextlib import contextmanager

import uvloop

from tests.support import reviews

ANSWERED = "answered"
SHED = "denied for overload"
REFUSED = "ConnectionRefusedError"
"""No connection was made, so no review was taken."""
_PATIENCE = 120


class Callers:
    """`outcomes` counts the calls that were answered, and the others by what went wrong."""

    def __init__(self, proxy, stall=0):
        """They all stop for `stall` seconds in the middle of their handshakes, as a busy process may."""
        self._stall = stall
        self.outcomes, self.slowest = Counter(), 0.0
        self._port, self._context = proxy.port, proxy.tls_context()
        body = json.dumps(reviews.review(reviews.pod())).encode()
        self._request = b"POST /validate HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)

    def run(self, count, meanwhile=None, *, until_refused=False):
        """Opens `count` connections, each for one review, or for one after another `until_refused`.

        `meanwhile` runs on a thread, once as many calls have reached the kernel's queue or further.
        """
        uvloop.run(self._run(count, meanwhile, until_refused))
        return self.outcomes

    async def _run(self, count, meanwhile, until_refused):
        self._connected = asyncio.Semaphore(0)
        async with asyncio.TaskGroup() as group:
            for _ in range(count):
                group.create_task(self._keep_calling(until_refused))
            for _ in range(count):
                await self._connected.acquire()
            # The hellos leave in the next turns of the loop.
            for _ in range(2):
                await asyncio.sleep(0)
            time.sleep(self._stall)
            if meanwhile:
                await asyncio.to_thread(meanwhile)

    async def _keep_calling(self, until_refused):
        while await self._use_connection(until_refused) != REFUSED and until_refused:
            pass

    async def _use_connection(self, keeps_alive):
        began, writer = time.monotonic(), None
        try:
            async with asyncio.timeout(_PATIENCE):
                try:
                    reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                finally:
                    self._connected.release()
                await writer.start_tls(self._context, server_hostname="127.0.0.1", ssl_handshake_timeout=_PATIENCE)
                while True:
                    writer.write(self._request)
                    head = await reader.readuntil(b"\r\n\r\n")
                    body = await reader.readexactly(int(head.partition(b"Content-Length:")[2].split()[0]))
                    shed = json.loads(body)["response"].get("status", {}).get("code") == 429
                    self.outcomes[SHED if shed else ANSWERED] += 1
                    self.slowest, began = max(self.slowest, time.monotonic() - began), time.monotonic()
                    if not keeps_alive or b"Connection: close" in head:
                        return ANSWERED
        except (OSError, EOFError) as error:
            self.outcomes[type(error).__name__] += 1
            return type(error).__name__
        finally:
            if writer is not None:
                writer.transport.abort()


@contextmanager
def throttled(process, runs, rests):
    """The process runs and rests in turn for these seconds, as under a container's processor limit."""
    done = threading.Event()

    def throttle():
        while not done.wait(runs):
            process.send_signal(signal.SIGSTOP)
            done.wait(rests)
            process.send_signal(signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
