"""Runs the synchronous engine on the event loop.

Every rule first runs in place. One that must wait, or that computes for longer than a slice, runs again on a
greenlet, from which it hands the loop back whenever it waits or a slice is over. A thread would fight the loop for
the interpreter lock, and could not be given turns by tenant.
"""

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Final, Protocol, TypeVar

from greenlet import getcurrent, greenlet

from proxy.engine.evaluate import mutate, validate
from proxy.engine.step import Step
from proxy.lookups.turns import Turns
from proxy.model.errors import Suspend
from proxy.model.lookup import Lookup, Reply
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.scope import Host, Scope
from proxy.values.data import Json

T = TypeVar("T")

SLICE: Final = 0.002
_STEPS_A_SLICE: Final = 256


class Resolver(Protocol):
    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        """The reply, if it can be given without waiting."""

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        """Never raises: a failure is in the reply."""


class _InPlace(Host):
    def __init__(self, resolver: Resolver, max_lookups: int) -> None:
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

    def __init__(self, resolver: Resolver, max_lookups: int, slice_end: float) -> None:
        super().__init__(resolver, max_lookups)
        self._slice_end = slice_end

    def wait(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        replies: Sequence[Reply] | None = self._hand_back(lookups)
        return replies

    def share(self, scope: Scope, now: float) -> None:
        if now > self._slice_end:
            self._hand_back(None)

    def _hand_back(self, lookups: Sequence[Lookup] | None) -> Any:
        parent = getcurrent().parent
        assert parent is not None
        answer = parent.switch(lookups)
        self._slice_end = monotonic() + SLICE
        return answer


class Driver:
    def __init__(self, resolver: Resolver, max_lookups: int = 1000) -> None:
        self._in_place = _InPlace(resolver, max_lookups)
        self._turns = Turns()

    async def validate(self, steps: Sequence[Step], request: Request, deadline: float) -> list[Result]:
        scope = Scope(request, self._in_place, deadline)
        suspended: list[Step] = []
        if len(steps) <= _STEPS_A_SLICE:
            results = validate(steps, scope, False, suspended)
        else:
            results = []
            for start in range(0, len(steps), _STEPS_A_SLICE):
                results += validate(steps[start : start + _STEPS_A_SLICE], scope, False, suspended)
                if monotonic() > request.received + SLICE:
                    await self._turns.take(request.namespace)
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
        shared = self._in_place
        return Scope(request, _OnGreenlet(shared.resolver, shared.max_lookups, request.received + SLICE), deadline)

    async def _finish(
        self, evaluate: Callable[[Sequence[Step], Scope], list[Result]], steps: Sequence[Step], scope: Scope
    ) -> list[Result]:
        worker = greenlet(evaluate)
        try:
            asked = worker.switch(steps, scope)
            while not worker.dead:
                if asked is None:
                    await self._turns.take(scope.request.namespace)
                    asked = worker.switch(None)
                else:
                    asked = worker.switch(await self._load(asked, scope))
        finally:
            if not worker.dead:
                worker.throw()
        results: list[Result] = asked
        return results

    async def _load(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        load, request, live = self._in_place.resolver.load, scope.request, scope.live
        try:
            async with asyncio.timeout(scope.deadline - monotonic()):
                if len(lookups) == 1:
                    return [await load(lookups[0], request, live)]
                return await asyncio.gather(*(load(lookup, request, live) for lookup in lookups))
        except TimeoutError:
            return None
