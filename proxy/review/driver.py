"""Runs the synchronous engine on the event loop.

Every rule first runs in place. One that must wait, or that computes for longer than a slice, runs again on a
greenlet, from which it hands the loop back whenever it waits or a slice is over. A thread would fight the loop for
the interpreter lock, and could not be given turns by tenant.
"""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from sys import getsizeof
from time import monotonic
from typing import Any, Final, Protocol

from greenlet import getcurrent, greenlet

from proxy.engine.evaluate import mutate, validate
from proxy.engine.step import Step
from proxy.kube.retry import CallDeadline, call_deadline
from proxy.model.errors import Suspend
from proxy.model.lookup import TIMED_OUT, Lookup, LookupFailure, Reply
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.scope import Runtime, Scope
from proxy.review.allowance import UNBOUNDED, Allowance
from proxy.review.cpu_scheduler import SLICE, CpuScheduler
from proxy.review.rule_memory import GREENLET_WEIGHT, RuleMeter
from proxy.review.runner import ADMISSION, Mode
from proxy.values.json import Json

_STEPS_A_BATCH: Final = 32
"""A step that has to move to a greenlet first uses up its fuel, which takes about a quarter of a millisecond."""
_LOADS_AT_ONCE: Final = 32
"""For one rule, so that a long list in one request does not fill the queue that all reviews share."""
_RESULT_WEIGHT: Final = 256
_TOO_SLOW: Final = Reply(failure=LookupFailure.TOO_SLOW, cause="the list holds many objects of more than 64 KiB")


class Resolver(Protocol):
    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        """The reply, if it can be given without waiting."""

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        """Never raises: a failure is in the reply."""


class _InPlace(Runtime):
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

    def reserve(self, scope: Scope, size: int) -> None:
        raise Suspend


class _OnGreenlet(_InPlace):
    """Switches to its parent with what it waits for: lookups, room for so many bytes, or None for another turn."""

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

    def reserve(self, scope: Scope, size: int) -> None:
        self._hand_back(size)
        if self.clock() > scope.deadline:
            raise scope.out_of_time()

    def _hand_back(self, wanted: Sequence[Lookup] | int | None) -> Any:
        parent = getcurrent().parent
        assert parent is not None
        answer = parent.switch(wanted)
        self._slice_end = self.clock() + SLICE
        return answer


class Driver:
    def __init__(self, resolver: Resolver, max_lookups: int = 1000, clock: Callable[[], float] = monotonic) -> None:
        self._clock = clock
        self._in_place = _InPlace(resolver, max_lookups, clock)
        self._turns = CpuScheduler(clock)

    async def validate(
        self,
        steps: Sequence[Step],
        request: Request,
        deadline: float,
        memory: Allowance = UNBOUNDED,
        mode: Mode = ADMISSION,
    ) -> list[Result]:
        scope = Scope(request, self._in_place, deadline, mode.confirms_denials)
        suspended: list[Step] = []
        weighed = 0
        if len(steps) <= _STEPS_A_BATCH:
            results = validate(steps, scope, mode.keeps_passes, suspended)
        else:
            results, slice_end = [], self._clock() + SLICE
            for start in range(0, len(steps), _STEPS_A_BATCH):
                results += validate(steps[start : start + _STEPS_A_BATCH], scope, mode.keeps_passes, suspended)
                if self._clock() > slice_end:
                    memory.wait(_weigh(results[weighed:]))
                    weighed = len(results)
                    await self._turns.take((request.namespace, ""), deadline)
                    slice_end = self._clock() + SLICE
        if suspended:
            memory.wait(_weigh(results[weighed:]) + len(suspended) * GREENLET_WEIGHT)
            runs = [
                self._finish(validate, (step,), self._own_scope(request, deadline, mode), memory, mode)
                for step in suspended
            ]
            for found in [await runs[0]] if len(runs) == 1 else await _all_or_none(runs):
                results += found
        return results

    async def mutate(
        self,
        steps: Sequence[Step],
        request: Request,
        deadline: float,
        memory: Allowance = UNBOUNDED,
        mode: Mode = ADMISSION,
    ) -> tuple[list[Result], Json]:
        scope = Scope(request, self._in_place, deadline, mode.confirms_denials)
        try:
            return mutate(steps, scope, mode.keeps_passes, mode.keeps_changes), scope.object
        except Suspend:
            scope = self._own_scope(request, deadline, mode)
        memory.wait(GREENLET_WEIGHT)
        evaluate = partial(mutate, keep_changes=mode.keeps_changes)
        return await self._finish(evaluate, steps, scope, memory, mode), scope.object

    def _own_scope(self, request: Request, deadline: float, mode: Mode) -> Scope:
        return Scope(request, _OnGreenlet(self._in_place, request.received + SLICE), deadline, mode.confirms_denials)

    async def _finish(
        self,
        evaluate: Callable[[Sequence[Step], Scope, bool], list[Result]],
        steps: Sequence[Step],
        scope: Scope,
        memory: Allowance,
        mode: Mode,
    ) -> list[Result]:
        worker, turns = greenlet(lambda own: evaluate(steps, own, mode.keeps_passes)), self._turns
        scope.turn_to(steps[0].rule)
        answer: Any = scope
        meter, wanted = RuleMeter(memory), 0
        try:
            while True:
                # Many rules can become ready at once, as when they waited for the same call.
                takes_turn = answer is None or (turns.crowded and self._clock() < scope.deadline)
                if takes_turn:
                    await self._take_turn(scope)
                if wanted:
                    memory.check_room(wanted)
                began = self._clock()
                meter.start()
                asked = worker.switch(answer)
                seconds = self._clock() - began
                if not takes_turn:
                    turns.count(seconds)
                if worker.dead:
                    results: list[Result] = asked
                    meter.drop_built()
                    if results:
                        memory.take(_weigh(results))
                    return results
                wanted = asked if type(asked) is int else 0
                if asked is None or wanted:
                    meter.computed(seconds)
                    answer = None
                else:
                    meter.waits(asked, scope)
                    answer = await self._load(asked, scope)
        finally:
            if worker:
                worker.throw()

    async def _take_turn(self, scope: Scope) -> None:
        """A namespace's own rules queue apart, or they could make a cluster policy that fails open run out of time."""
        if not await self._turns.take((scope.request.namespace, scope.rule.policy.namespace), scope.deadline):
            scope.check_at_next_step()

    async def _load(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply]:
        load, request, live = self._in_place.resolver.load, scope.request, scope.live
        replies, left = [TIMED_OUT] * len(lookups), enumerate(lookups)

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
                return [_TOO_SLOW if reply is TIMED_OUT else reply for reply in replies]
        finally:
            call_deadline.reset(outer)
        return replies


def _weigh(results: Sequence[Result]) -> int:
    return sum(_RESULT_WEIGHT + getsizeof(result.outcome.message) for result in results)


async def _all_or_none(runs: Sequence[Coroutine[None, None, list[Result]]]) -> list[list[Result]]:
    """A run that finds no memory ends the others with it."""
    tasks = [asyncio.create_task(run) for run in runs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
