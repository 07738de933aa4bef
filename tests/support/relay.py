"""A TCP relay in front of a test's API server, so that one client can lose it while other tests go on."""

import asyncio
import json
from contextlib import suppress


class Relay:
    def __init__(self, cluster, folder):
        self._folder = folder
        self._cluster = cluster
        self._state = "open"
        self._writers = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        port = self._server.sockets[0].getsockname()[1]
        self.kubeconfig = self._folder / f"kubeconfig-relayed-{port}"
        config = json.loads(self._cluster.kubeconfig.read_text())
        config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{port}"
        self.kubeconfig.write_text(json.dumps(config))
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.become("closed")

    def become(self, state):
        """Ends every connection. New ones are then relayed ("open"), ended ("closed") or ignored ("silent")."""
        self._state = state
        for writer in self._writers:
            writer.transport.abort()
        self._writers.clear()

    async def _serve(self, reader, writer):
        self._writers.add(writer)
        if self._state == "closed":
            writer.transport.abort()
        elif self._state == "open":
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._cluster.port)
            self._writers.add(far_writer)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))


async def _copy(reader, writer):
    with suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()
    writer.close()
