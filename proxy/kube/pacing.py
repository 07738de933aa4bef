"""Long loops on the event loop, which must let reviews through."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from time import monotonic
from typing import Final, TypeVar

T = TypeVar("T")

_SLICE: Final = 0.001


class Pacer:
    def __init__(self) -> None:
        self._until = monotonic() + _SLICE

    async def pause(self) -> None:
        """Gives way, if this loop has had its turn."""
        if monotonic() > self._until:
            await asyncio.sleep(0)
            self._until = monotonic() + _SLICE


async def drained(items: list[T]) -> AsyncIterator[T]:
    """`paced`, emptying the list as it goes, so that a page is freed piece by piece and before the next is parsed."""
    items.reverse()
    async for _ in paced(range(len(items))):
        yield items.pop()


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    pacer = Pacer()
    for item in items:
        yield item
        await pacer.pause()
