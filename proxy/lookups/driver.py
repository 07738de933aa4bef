"""Runs the synchronous engine on the event loop.

Every rule first runs in place. One that must wait, or that computes for longer than a slice, runs again on a
greenlet, from which it hands the loop back whenever it waits or a slice is over. A thread would fight the loop for
the interpreter lock, and could not be given turns by tenant.
"""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any, Final, Protocol

from greenlet import getcurrent, greenlet

from proxy.engine.evaluate import mutate, validate
from proxy.engine.step import Step
from proxy.kube.retry import CallDeadline, call_deadline
from proxy.lookups.turns import SLICE, Turns
from proxy.model.errors import Suspend
from proxy.model.lookup import Failure, Lookup, Reply
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.scope import Host, Scope
from proxy.values.data import Json

_STEPS_A_BATCH: Final = 32
"""A step that has to move to a greenlet first uses up its fuel, which takes about a quarter of a millisecond."""
_LOADS_AT_ONCE: Final = 32
"""For one rule, so that a long list in one request does not fill the queue that all reviews share."""
_TIMED_OUT: Final = Reply(failure=Failure.TIMED_OUT)
_TOO_SLOW: Final = Reply(failure=Failure.TOO_SLOW, cause="the list holds many objects of more than 64 KiB")


class Resolver(Protocol):
    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        """The reply, if it can be given without waiting."""

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        """Never raises: a failure is in the reply."""


class _InPlace(Host):
    def __init__(self, resolver: Resolver, max_lookups: int, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.resolver = resolver
        self.max_lookups = max_lookups

    def peek(self, lookup: Lookup, scope: Scope) -> Reply | None:
        return self.resolver.peek(lookup, scope.request, scope.live)

    def wait(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        raise Suspend

    def share(self, scope: Scope, now: float) -> None:
        if now > scope.request.received + SLICE:
            raise Suspend


class _OnGreenlet(_InPlace):
    """Switches to its parent with what it waits for: lookups, or None for another turn."""

    def __init__(self, shared: _InPlace, slice_end: float) -> None:
        super().__init__(shared.resolver, shared.max_lookups, shared.clock)
        self._slice_end = slice_end

    def wait(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        replies: Sequence[Reply] | None = self._hand_back(lookups)
        return replies

    def share(self, scope: Scope, now: float) -> None:
        if now > self._slice_end:
            self._hand_back(None)
            if self.clock() > scope.deadline:
                raise scope.out_of_time()

    def _hand_back(self, lookups: Sequence[Lookup] | None) -> Any:
        parent = getcurrent().parent
        assert parent is not None
        answer = parent.switch(lookups)
        self._slice_end = self.clock() + SLICE
        return answer


class Driver:
    def __init__(self, resolver: Resolver, max_lookups: int = 1000, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._in_place = _InPlace(resolver, max_lookups, clock)
        self._turns = Turns(clock)

    async def validate(self, steps: Sequence[Step], request: Request, deadline: float) -> list[Result]:
        scope = Scope(request, self._in_place, deadline)
        suspended: list[Step] = []
        if len(steps) <= _STEPS_A_BATCH:
            results = validate(steps, scope, False, suspended)
        else:
            results, slice_end = [], self._clock() + SLICE
            for start in range(0, len(steps), _STEPS_A_BATCH):
                results += validate(steps[start : start + _STEPS_A_BATCH], scope, False, suspended)
                if self._clock() > slice_end:
                    await self._turns.take((request.namespace, ""), deadline)
                    slice_end = self._clock() + SLICE
        if suspended:
            runs = [self._finish(validate, (step,), self._own_scope(request, deadline)) for step in suspended]
            for found in [await runs[0]] if len(runs) == 1 else await asyncio.gather(*runs):
                results += found
        return results

    async def mutate(self, steps: Sequence[Step], request: Request, deadline: float) -> tuple[list[Result], Json]:
        scope = Scope(request, self._in_place, deadline)
        try:
            return mutate(steps, scope), scope.object
        except Suspend:
            scope = self._own_scope(request, deadline)
        return await self._finish(mutate, steps, scope), scope.object

    def _own_scope(self, request: Request, deadline: float) -> Scope:
        return Scope(request, _OnGreenlet(self._in_place, request.received + SLICE), deadline)

    async def _finish(
        self, evaluate: Callable[[Sequence[Step], Scope], list[Result]], steps: Sequence[Step], scope: Scope
    ) -> list[Result]:
        worker, turns = greenlet(partial(evaluate, steps)), self._turns
        scope.rule = steps[0].rule
        answer: Any = scope
        try:
            while True:
                # Many rules can become ready at once, as when they waited for the same call.
                if answer is None or (turns.crowded and self._clock() < scope.deadline):
                    await self._take_turn(scope)
                    asked = worker.switch(answer)
                else:
                    began = self._clock()
                    asked = worker.switch(answer)
                    turns.count(self._clock() - began)
                if worker.dead:
                    results: list[Result] = asked
                    return results
                answer = None if asked is None else await self._load(asked, scope)
        finally:
            if worker:
                worker.throw()

    async def _take_turn(self, scope: Scope) -> None:
        """A namespace's own rules queue apart, or they could make a cluster policy that fails open run out of time."""
        if not await self._turns.take((scope.request.namespace, scope.rule.policy.namespace), scope.deadline):
            scope.fuel = 0

    async def _load(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply]:
        load, request, live = self._in_place.resolver.load, scope.request, scope.live
        replies, left = [_TIMED_OUT] * len(lookups), enumerate(lookups)

        async def work() -> None:
            for index, lookup in left:
                replies[index] = await load(lookup, request, live)

        deadline = CallDeadline(scope.deadline)
        outer = call_deadline.set(deadline)
        try:
            async with asyncio.timeout(scope.deadline - self._clock()):
                workers = min(len(lookups), _LOADS_AT_ONCE)
                await (work() if workers == 1 else asyncio.gather(*(work() for _ in range(workers))))
        except TimeoutError:
            if deadline.spent_on_oversized_objects:
                return [_TOO_SLOW if reply is _TIMED_OUT else reply for reply in replies]
        finally:
            call_deadline.reset(outer)
        return replies
