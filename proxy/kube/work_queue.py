"""Keys that wait in memory for a handler, which is run again with back-off when it fails."""

import asyncio
import random
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from time import monotonic
from typing import Final, Generic, NamedTuple, TypeVar

import structlog

from proxy.kube.errors import ApiError, KubeError
from proxy.kube.pacing import Pacer
from proxy.model.sample import Sample
from proxy.values.round_robin import RoundRobin

K = TypeVar("K", bound=Hashable)

log = structlog.get_logger()

_FIRST_RETRY: Final = 0.1
_LONGEST_RETRY: Final = 60.0


class WorkerShare(NamedTuple):
    """The keys of this party may have so many workers at a time."""

    party: Hashable
    most: int


class WorkQueue(Generic[K]):
    """A key waits once however often it is added, and is never with two workers at a time.

    `handle` returns the seconds after which it wants the key again, or None. If it raises, the key comes back after a
    delay that doubles. Keys wait in the `lane` that they name, and lanes take turns, so a flood in one delays no other.
    Slow keys would still come to hold every worker, unless `shares` bounds them.
    """

    def __init__(
        self,
        name: str,
        handle: Callable[[K], Awaitable[float | None]],
        *,
        workers: int = 1,
        lane: Callable[[K], Hashable] = lambda _: None,
        shares: Callable[[K], Sequence[WorkerShare]] = lambda _: (),
        longest_retry: float = _LONGEST_RETRY,
    ) -> None:
        self._name = name
        self._handle = handle
        self._workers = workers
        self._lane = lane
        self._shares = shares
        self._busy: Counter[Hashable] = Counter()
        self._parked: dict[Hashable, deque[K]] = {}
        """The keys whose turn came while this party had all of its workers."""
        self._asked_at: dict[K, float] = {}
        self._longest_retry = longest_retry
        self._lanes: RoundRobin[K] = RoundRobin()
        self._ready = asyncio.Semaphore(0)
        """It counts the keys in the lanes."""
        self._wanted: set[K] = set()
        """The keys in a lane, and those that were added while a worker had them."""
        self._running: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._retry_delays: dict[K, float] = {}
        self._idle = asyncio.Event()
        self._idle.set()
        self._errors = 0

    def __len__(self) -> int:
        """How many keys are waiting for a worker, or are with one."""
        return len(self._wanted) + sum(key not in self._wanted for key in self._running)

    @property
    def failing(self) -> int:
        """How many keys failed at their last attempt."""
        return len(self._retry_delays)

    def asked_at(self, key: K) -> float:
        """When a key that is with a worker was last added, by the monotonic clock."""
        return self._asked_at[key]

    def add(self, key: K) -> None:
        self._asked_at[key] = monotonic()
        if key in self._wanted:
            return
        if timer := self._timers.pop(key, None):
            timer.cancel()
        self._wanted.add(key)
        self._idle.clear()
        if key not in self._running:
            self._enter(key)

    def add_after(self, key: K, seconds: float) -> None:
        """The earliest of the times that were asked for counts."""
        if key in self._wanted:
            return
        loop = asyncio.get_running_loop()
        if timer := self._timers.get(key):
            if timer.when() <= loop.time() + seconds:
                return
            timer.cancel()
        self._timers[key] = loop.call_later(seconds, self.add, key)

    def retry_now(self) -> None:
        """Ends every back-off, for when the cause of the failures may have gone."""
        for key in list(self._retry_delays):
            self.add(key)

    async def join(self) -> None:
        """Returns when no key is ready or running. Keys that wait for a delay do not count."""
        await self._idle.wait()

    async def run(self) -> None:
        """Runs until it is cancelled. Keys that were with a worker then are handled again by the next run."""
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work())

    def samples(self) -> list[Sample]:
        labels = {"queue": self._name}
        return [
            Sample("queue_depth", "gauge", "Keys that wait for a worker, or are with one.", len(self), labels),
            Sample("queue_failing", "gauge", "Keys that failed at their last attempt.", self.failing, labels),
            Sample("queue_errors", "counter", "Failed attempts at a key.", self._errors, labels),
        ]

    def _enter(self, key: K) -> None:
        self._lanes.add(self._lane(key), key)
        self._ready.release()

    async def _work(self) -> None:
        pacer = Pacer()
        while True:
            await self._ready.acquire()
            key = self._lanes.take()
            shares = self._shares(key)
            if full := next((each for each in shares if self._busy[each.party] >= each.most), None):
                self._parked.setdefault(full.party, deque()).append(key)
                continue
            for share in shares:
                self._busy[share.party] += 1
            self._wanted.remove(key)
            self._running.add(key)
            try:
                await self._attempt(key)
            except asyncio.CancelledError:
                self._wanted.add(key)
                raise
            finally:
                self._running.remove(key)
                for share in shares:
                    self._free_worker_of(share.party)
                if key in self._wanted:
                    self._enter(key)
                else:
                    del self._asked_at[key]
                if not (self._wanted or self._running):
                    self._idle.set()
            await pacer.pause()

    def _free_worker_of(self, party: Hashable) -> None:
        self._busy[party] -= 1
        if not self._busy[party]:
            del self._busy[party]
        if parked := self._parked.get(party):
            self._enter(parked.popleft())
            if not parked:
                del self._parked[party]

    async def _attempt(self, key: K) -> None:
        try:
            again = await self._handle(key)
        except Exception as error:  # One odd object must hold up no other.
            self._report(key, error)
            delay = min(self._retry_delays.get(key, _FIRST_RETRY / 2) * 2, self._longest_retry)
            self._retry_delays[key] = delay
            self.add_after(key, delay * random.uniform(0.75, 1))
        else:
            self._retry_delays.pop(key, None)
            if again is not None:
                self.add_after(key, again)

    def _report(self, key: K, error: Exception) -> None:
        if isinstance(error, ApiError) and error.status == 409:
            return  # Our copy was a moment old.
        self._errors += 1
        if key not in self._retry_delays:
            # The API server's own message is left out, since it may quote a user's object.
            if isinstance(error, KubeError):
                why: dict[str, object] = {"cause": str(error), "detail": error.detail}
            else:
                why = {"cause": type(error).__name__, "exc_info": True}
            log.warning("work failed; retrying", queue=self._name, key=str(key), **why)
