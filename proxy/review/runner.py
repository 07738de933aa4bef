"""Where a review's steps run, and what it keeps of them."""

from collections.abc import Sequence
from typing import Final, NamedTuple, Protocol

from proxy.engine.evaluate import mutate, validate
from proxy.engine.step import Step
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.scope import Runtime, Scope
from proxy.review.allowance import Allowance
from proxy.values.json import Json


class Mode(NamedTuple):
    keeps_passes: bool
    """Whether a plain pass or a plain skip leaves a result. Reports count them, and the webhook saves the time."""
    confirms_denials: bool
    """Whether a denial that rests on cached data is decided again on live reads."""
    keeps_changes: bool = True
    """Whether a mutation that succeeds leaves a result even if the requester is not told of it."""


ADMISSION: Final = Mode(keeps_passes=False, confirms_denials=True, keeps_changes=False)
OFFLINE: Final = Mode(keeps_passes=True, confirms_denials=False)
"""The objects that it judges are a snapshot too, so a second read would prove nothing."""


class Runner(Protocol):
    """`Driver` runs steps on the event loop, and `InlineRunner` on its caller's stack."""

    async def validate(
        self, steps: Sequence[Step], request: Request, deadline: float, memory: Allowance, mode: Mode
    ) -> list[Result]: ...

    async def mutate(
        self, steps: Sequence[Step], request: Request, deadline: float, memory: Allowance, mode: Mode
    ) -> tuple[list[Result], Json]:
        """The results, and the object after every mutation."""


class InlineRunner:
    """It never suspends, so it needs no event loop. Its runtime answers a lookup at once, or blocks until it can."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def validate(
        self, steps: Sequence[Step], request: Request, deadline: float, memory: Allowance, mode: Mode
    ) -> list[Result]:
        return validate(steps, Scope(request, self._runtime, deadline, mode.confirms_denials), mode.keeps_passes)

    async def mutate(
        self, steps: Sequence[Step], request: Request, deadline: float, memory: Allowance, mode: Mode
    ) -> tuple[list[Result], Json]:
        scope = Scope(request, self._runtime, deadline, mode.confirms_denials)
        return mutate(steps, scope, mode.keeps_passes, mode.keeps_changes), scope.object
