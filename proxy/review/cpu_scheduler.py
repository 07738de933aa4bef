"""Turns on the event loop for rules that compute for long."""

import asyncio
from collections.abc import Callable, Hashable
from typing import Final

from proxy.values.round_robin import RoundRobin

SLICE: Final = 0.002


class CpuScheduler:
    """Gives one turn for each pass of the loop, to each party in rotation, so everything else runs in between."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._queues: RoundRobin[asyncio.Future[bool]] = RoundRobin()
        self._scheduled = False
        self._spent = 0.0

    @property
    def crowded(self) -> bool:
        """Whether rules that went on without a turn have had a slice of this pass between them."""
        return self._spent > SLICE

    def count(self, seconds: float) -> None:
        """Records a run without a turn."""
        if not self._spent:
            asyncio.get_running_loop().call_soon(self._new_pass)
        self._spent += seconds

    async def take(self, party: Hashable, deadline: float) -> bool:
        """False if the deadline came before the turn."""
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[bool] = loop.create_future()
        self._queues.add(party, turn)
        if not self._scheduled:
            self._scheduled = True
            loop.call_soon(self._give)
        timer = loop.call_later(deadline - self._clock(), _expire, turn)
        try:
            return await turn
        finally:
            timer.cancel()

    def _new_pass(self) -> None:
        self._spent = 0.0

    def _give(self) -> None:
        while self._queues:
            turn = self._queues.take()
            if not turn.done():
                turn.set_result(True)
                asyncio.get_running_loop().call_soon(self._give)
                return
        self._scheduled = False


def _expire(turn: asyncio.Future[bool]) -> None:
    if not turn.done():
        turn.set_result(False)
