"""A bound on how fast we write to the API server."""

import asyncio
from time import monotonic


class RateLimiter:
    """A token bucket: `burst` calls pass at once, and then `per_second` in the order in which they came."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._head_start = (burst - 1) * self._interval
        self._next_turn = float("-inf")

    async def wait(self) -> None:
        now = monotonic()
        turn = max(self._next_turn, now - self._head_start)
        self._next_turn = turn + self._interval
        if turn > now:
            await asyncio.sleep(turn - now)
