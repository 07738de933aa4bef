"""Work that would hold the event loop up: signatures, and large documents."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Final, TypeVar
from weakref import WeakValueDictionary

from proxy.lookups.registry.memory import Fetch

T = TypeVar("T")

_QUICK_TO_READ: Final = 32 << 10


class RegistryWorker:
    """One thread, since more would only compete with the loop. Namespaces take turns on it."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="images")
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def run(self, fetch: Fetch, work: Callable[[], T]) -> T:
        async with self._turns.setdefault(fetch.lease.namespace, asyncio.Lock()):
            return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def read(self, fetch: Fetch, parse: Callable[[bytes], T], content: bytes) -> T:
        return parse(content) if len(content) <= _QUICK_TO_READ else await self.run(fetch, lambda: parse(content))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
