"""The one way from a request to its results, its decision and its mutated object."""

from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import cache
from math import inf
from typing import Final

from proxy.engine.decision import Decision, bearing_on_answer, decide
from proxy.engine.step import Step
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.rule import Phase, Rule
from proxy.review.allowance import UNBOUNDED, Allowance, LimitExceeded
from proxy.review.notes import hide_note
from proxy.review.routing import Delivery, Jurisdiction, RoutingSnapshot, choose_steps
from proxy.review.runner import ADMISSION, Mode, Runner
from proxy.values.json import Json

# Reading an enum's member is slow, and every review asks.
_VALIDATE: Final = Phase.VALIDATE


class Review:
    """What one phase found for one request."""

    __slots__ = ("object", "request", "results", "skipped")

    def __init__(self, request: Request, results: Sequence[Result], mutated: Json, skipped: bool = False) -> None:
        self.request = request
        self.results = results
        self.object = mutated
        """After every mutation. It is `request.object` itself if none changed it."""
        self.skipped = skipped
        """Whether no rule ran."""

    def for_answer(self) -> "Review":
        """With only the results that its decision depends on."""
        return Review(self.request, bearing_on_answer(self.results), self.object, self.skipped)

    def decision(self) -> Decision:
        """It is worded on demand, since a denial's text can be large and reports have no use for it."""
        return decide(self.request, self.results)


class Reviewer:
    """`snapshot` gives what is in force now. A review asks once, and keeps to that answer however long it waits."""

    def __init__(
        self,
        snapshot: Callable[[], RoutingSnapshot],
        runner: Runner,
        mode: Mode = ADMISSION,
        jurisdiction: Jurisdiction | None = None,
    ) -> None:
        self._snapshot = snapshot
        self._runner = runner
        self._mode = mode
        self._noting_mode = mode._replace(keeps_changes=True)
        """The note that a first call leaves names the rules that changed the object."""
        self._jurisdiction = jurisdiction

    async def review(
        self,
        request: Request,
        delivery: Delivery,
        deadline: float = inf,
        memory: Allowance = UNBOUNDED,
        overdue: bool = False,
    ) -> Review:
        """An `overdue` request spent most of its time in a queue. Raises LimitExceeded or OutsideJurisdiction."""
        snapshot = self._snapshot()
        steps = choose_steps(snapshot, self._jurisdiction, delivery, request)
        webhooks = snapshot.webhooks
        del snapshot  # A review that waits must not keep every replaced policy alive.
        if not steps or overdue:
            # Rules that began this late might run out of time, and under `failurePolicy: Ignore` that admits.
            if steps and any(step.rule.may_deny for step in steps):
                raise LimitExceeded("overload", "the webhook has more reviews than it can decide; try again", 429)
            return Review(request, (), request.object, True)
        if delivery.phase is _VALIDATE:
            if delivery.hides_note:
                hide_note(request)
            results = await self._runner.validate(steps, request, deadline, memory, self._mode)
            return Review(request, results, request.object)
        if webhooks is not None and webhooks.clear_notes:
            results, mutated = await self._mutate_once(steps, request, delivery, deadline, memory)
        else:
            results, mutated = await self._runner.mutate(steps, request, deadline, memory, self._mode)
        return Review(request, results, mutated)

    async def review_writes(
        self, request: Request, phase: Phase, only: Rule | None = None, deadline: float = inf
    ) -> Review:
        """What the rules of one of `WRITE_PHASES` want. A rule that does not match has no result.

        No namespace is left out here, since the caller would take the lack of a result for "no longer wanted". For the
        same reason, asking for `only` a rule that is not in force raises LookupError.
        """
        snapshot = self._snapshot()
        steps = snapshot.policy_set.plan(phase, request)
        if only is not None:
            if only.policy not in snapshot.policies:
                raise LookupError(f"this version of the policy {only.policy.key} is not in force")
            steps = [step for step in steps if step.rule is only or any(each.rule is only for each in step.otherwise)]
        results = await self._runner.validate(steps, request, deadline, UNBOUNDED, self._mode) if steps else []
        return Review(request, [each for each in results if only in (None, each.rule)], request.object, not steps)

    def review_blocking(self, request: Request, delivery: Delivery, deadline: float = inf) -> Review:
        """For a caller with no event loop. The runner must be one that never suspends."""
        return _at_once(self.review(request, delivery, deadline))

    def review_writes_blocking(self, request: Request, phase: Phase) -> Review:
        return _at_once(self.review_writes(request, phase))

    def _mutate_once(
        self, steps: Sequence[Step], request: Request, delivery: Delivery, deadline: float, memory: Allowance
    ) -> Awaitable[tuple[list[Result], Json]]:
        mutate, mode, once = self._runner.mutate, self._noting_mode, _import_mutate_once()
        return once(lambda own, given: mutate(own, given, deadline, memory, mode), steps, request, delivery.lane)


def _at_once(reviewing: Coroutine[None, None, Review]) -> Review:
    try:
        reviewing.send(None)
    except StopIteration as done:
        review: Review = done.value
        return review
    reviewing.close()
    raise RuntimeError("the review's runner needs an event loop")


@cache
def _import_mutate_once() -> Callable[..., Awaitable[tuple[list[Result], Json]]]:
    """Only a webhook is called twice for one write, so `apply` starts without the code for that."""
    from proxy.review.reinvocation import mutate_once

    return mutate_once
