"""The bounds on outgoing calls and on the connections that are kept for them."""

import asyncio
from collections import Counter
from typing import Final

from proxy.egress.rules.url import Origin

MAX_CALLS: Final = 512
MAX_CALLS_PER_ORIGIN: Final = 128
"""Below the total, so that one dead service leaves room for the others."""
KEEP_ALIVE: Final = 15.0
MOST_FOR_A_KEPT_CONNECTION: Final = 64 << 10
"""The buffers of a TLS connection stay as large as the most that it has carried."""


class CallLimiter:
    """Bounds the calls that are under way. aiohttp's own limit would count an origin once for each CA bundle."""

    def __init__(self) -> None:
        self.overall = asyncio.Semaphore(MAX_CALLS)
        self._by_origin: dict[Origin, asyncio.Semaphore] = {}
        self._callers: Counter[Origin] = Counter()

    def enter(self, origin: Origin) -> asyncio.Semaphore:
        """What a call must hold before it waits for `overall`. It calls `leave` however it ends."""
        if origin not in self._by_origin:
            self._by_origin[origin] = asyncio.Semaphore(MAX_CALLS_PER_ORIGIN)
        self._callers[origin] += 1
        return self._by_origin[origin]

    def leave(self, origin: Origin) -> None:
        self._callers[origin] -= 1
        if not self._callers[origin]:
            del self._by_origin[origin]
            self._callers.pop(origin)
