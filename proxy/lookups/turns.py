"""Turns on the event loop for rules that compute for long."""

import asyncio
from collections import deque


class Turns:
    """Gives one turn for each pass of the loop, to each tenant in rotation, so everything else runs in between."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[asyncio.Future[None]]] = {}
        self._scheduled = False

    async def take(self, tenant: str) -> None:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[None] = loop.create_future()
        self._queues.setdefault(tenant, deque()).append(turn)
        if not self._scheduled:
            self._scheduled = True
            loop.call_soon(self._give)
        await turn

    def _give(self) -> None:
        while self._queues:
            tenant = next(iter(self._queues))
            queue = self._queues.pop(tenant)
            turn = queue.popleft()
            if queue:
                self._queues[tenant] = queue
            if not turn.cancelled():
                turn.set_result(None)
                asyncio.get_running_loop().call_soon(self._give)
                return
        self._scheduled = False
