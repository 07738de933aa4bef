"""Identical reads that are under way at the same time share one call."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from contextvars import copy_context
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic, TypeVar

from proxy.kube.retry import CallDeadline, call_deadline, current_deadline

V = TypeVar("V")


@dataclass(eq=False, slots=True)
class _Flight(Generic[V]):
    began: float
    task: asyncio.Task[V]
    deadline: CallDeadline
    waiters: int = 0


class SingleFlight(Generic[V]):
    """A call runs in a task of its own, so it outlives any one waiter.

    It is cancelled when the last waiter leaves. With `outlives_waiters` it runs on, and later callers may join it.
    """

    def __init__(self, *, outlives_waiters: bool = False) -> None:
        self._outlives_waiters = outlives_waiters
        self._newest: dict[Hashable, _Flight[V]] = {}
        self._finishing: dict[Hashable, asyncio.Task[Any]] = {}
        self.joined = 0
        """How many calls were saved."""

    def __len__(self) -> int:
        return len(self._newest)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._newest and not self._newest[key].task.done()

    def let_finish(self, key: Hashable) -> None:
        """Lets the running call go on with no waiter, unless another call with this key does so already."""
        task = asyncio.current_task()
        if task is not None and key not in self._finishing:
            self._finishing[key] = task
            task.add_done_callback(lambda _: self._finishing.pop(key))

    async def close(self) -> None:
        """Cancels the calls that no waiter would cancel."""
        detached = self._newest.values() if self._outlives_waiters else ()
        tasks = [*self._finishing.values(), *(flight.task for flight in detached)]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def share(
        self, key: Hashable, call: Callable[[], Coroutine[Any, Any, V]], not_before: float
    ) -> tuple[V, float]:
        """The result of `call()`, or of one with this key that began at `not_before` or later, and when it began.

        Times are those of `time.monotonic()`. A live read passes its request's arrival.
        """
        flight = self._newest.get(key)
        if flight is None or flight.began < not_before or flight.task.done():
            deadline, context = CallDeadline(current_deadline()), copy_context()
            context.run(call_deadline.set, deadline)
            flight = self._newest[key] = _Flight(monotonic(), asyncio.create_task(call(), context=context), deadline)
            if self._outlives_waiters:
                flight.task.add_done_callback(lambda _: self._forget(key, flight))
        else:
            flight.deadline.at = max(flight.deadline.at, current_deadline())
            self.joined += 1
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task), flight.began
        finally:
            flight.waiters -= 1
            if not (flight.waiters or self._outlives_waiters):
                if flight.task not in self._finishing.values():
                    flight.task.cancel()
                self._forget(key, flight)

    def _forget(self, key: Hashable, flight: _Flight[V]) -> None:
        if self._newest.get(key) is flight:
            del self._newest[key]
