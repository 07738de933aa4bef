"""Clients that call a replica directly, as many at once as a scale says."""

import asyncio
import json
import re
import uuid
from collections import Counter
from contextlib import suppress

from tests.memory.scenery import FLOODERS, HOLDERS
from tests.support.reviews import config_map, message_of, review

_UID = "00000000-0000-0000-0000-000000000000"


def body_of(resource):
    return json.dumps(review(resource, uid=_UID), separators=(",", ":"), ensure_ascii=False).encode()


def small_but_heavy(namespace):
    """Just under 64 KiB, and 35 times that once it is parsed."""
    return body_of({**config_map(namespace=namespace), "extra": [{"": {}}] * 8050})


def with_one_emoji(namespace):
    return body_of(config_map(data={"text": "x" * 1_000_000 + "😀"}, namespace=namespace))


class Floods:
    def __init__(self, proxy):
        self.outcomes = Counter()
        """Of the reviews that wait for a service which never answers, so that none may be admitted."""
        self.token = proxy.token()
        self._proxy = proxy
        self._tls = proxy.tls_context()
        self._handshakes = asyncio.Semaphore(32)
        self._writers = set()

    async def leave_idle(self, count):
        """Connections that each carry one review of 400 KB, and stay open."""
        body, numbers = body_of(config_map(data={"text": "x" * 400_000}, namespace="crowd")), iter(range(count))

        async def work():
            for _ in numbers:
                await self._call(*await self._connect(), body)

        await asyncio.gather(*(work() for _ in range(16)))

    async def leave_heads_unfinished(self, count):
        head = b"POST /validate HTTP/1.1\r\n" + b"".join(b"A%d: %b\r\n" % (line, b"a" * 8000) for line in range(120))

        async def send():
            with suppress(OSError):
                _, writer = await self._connect()
                writer.write(head)
                await writer.drain()

        await asyncio.gather(*(send() for _ in range(count)))

    async def repeat(self, body, count):
        """Keeps `count` such reviews under way until it is cancelled."""

        async def work():
            connection = await self._connect()
            while True:
                try:
                    self.outcomes[await self._call(*connection, body)] += 1
                except (OSError, EOFError):
                    self.outcomes["cut off"] += 1
                    connection = await self._connect()
                await asyncio.sleep(0.9)

        await asyncio.gather(*(work() for _ in range(count)))

    async def run(self, scale):
        await asyncio.gather(
            self.leave_heads_unfinished(scale.unfinished_heads),
            self.repeat(small_but_heavy(FLOODERS[0]), scale.small_reviews),
            *(self.repeat(with_one_emoji(name), scale.emoji_reviews // 2) for name in FLOODERS[1:]),
            *(self.repeat(body_of(config_map(namespace=name)), scale.held_replies) for name in HOLDERS),
        )

    def close(self):
        for writer in self._writers:
            writer.transport.abort()

    async def _connect(self):
        async with self._handshakes:
            reader, writer = await asyncio.open_connection("127.0.0.1", self._proxy.port, ssl=self._tls)
        self._writers.add(writer)
        return reader, writer

    async def _call(self, reader, writer, body):
        head = f"POST {self.token}/validate?timeout=10s HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(head.encode() + body.replace(_UID.encode(), str(uuid.uuid4()).encode(), 1))
        head = await reader.readuntil(b"\r\n\r\n")
        text = await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", head)[1]))
        if not head.startswith(b"HTTP/1.1 200"):
            return "HTTP error"
        response = json.loads(text)["response"]
        limit = re.search(r"\((max-\w+|overload)\)$", message_of(response))
        return "admitted" if response["allowed"] else f"refused by {limit[1]}" if limit else "denied by a rule"
