"""Reviews of requests of which a part is not known, such as the requester of a stored object.

A rule is stopped at the moment when it reads such a part, and is noted as being in doubt. One that never gets there,
because its match or a precondition settles the matter first, keeps its result.
"""

from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from typing import Final, NoReturn, Self

from proxy.engine.evaluate import mutate, validate
from proxy.engine.step import Step
from proxy.model.errors import Abort
from proxy.model.request import Request
from proxy.model.result import Result, Status
from proxy.model.rule import Rule
from proxy.model.scope import Runtime, Scope
from proxy.review.allowance import Allowance
from proxy.review.runner import Mode
from proxy.values.json import Json

_Work = Callable[[Scope], list[Result]]


class Gap(StrEnum):
    """A part of a request, in the words that follow "it reads"."""

    OBJECT = "the object"
    OLD_OBJECT = "the old object"
    REQUESTER = "the requester"
    GROUPS = "the requester's groups"
    OPTIONS = "the request's options"


_MEMBERS: Final = {Gap.OBJECT: "object", Gap.OLD_OBJECT: "oldObject", Gap.REQUESTER: "userInfo", Gap.OPTIONS: "options"}


class Doubts:
    """The rules that have read something unknown, each with what that was."""

    def __init__(self) -> None:
        self.by_rule: dict[Rule, str] = {}
        self.scope: Scope | None = None
        """Set only while rules run. Routing reads requests too, and is given the stand-ins."""

    def stop_rule(self, what: str) -> NoReturn:
        assert self.scope is not None
        self.by_rule.setdefault(self.scope.rule, what)
        raise Abort(f"it reads {what}, which is not known")

    def on_read(self, gap: Gap) -> None:
        if self.scope is not None:
            self.stop_rule(gap)

    def take(self) -> dict[Rule, str]:
        taken, self.by_rule = self.by_rule, {}
        return taken


class _WatchedKey(str):
    """A key that tells when it is looked up.

    Compiled rules take only plain dicts for maps, so the map cannot watch. But a dict that finds a key by its hash then
    compares it with the one asked for, in every expression language alike.
    """

    _gap: Gap
    _doubts: Doubts

    def __new__(cls, name: str, gap: Gap, doubts: Doubts) -> Self:
        key = super().__new__(cls, name)
        key._gap, key._doubts = gap, doubts
        return key

    def __hash__(self) -> int:
        """A rule that goes through all members uses this very key, which needs no comparing. Copies keep the hash."""
        self._doubts.on_read(self._gap)
        return str.__hash__(self)

    def __eq__(self, other: object) -> bool:
        is_equal = str.__eq__(self, other)
        if is_equal is True:
            self._doubts.on_read(self._gap)
        return is_equal


class PartialRequest(Request):
    """What `raw` holds in the place of a gap is a stand-in, which no rule gets to see."""

    __slots__ = ("_given", "_old_object", "doubts", "gaps")

    def __init__(self, raw: dict[str, Json], gaps: Collection[Gap], doubts: Doubts) -> None:
        self._given, self.gaps, self.doubts = raw, gaps, doubts
        raw = dict(raw)
        for gap in gaps:
            if gap is Gap.GROUPS:
                raw["userInfo"] = {_WatchedKey("groups", gap, doubts): [], **raw["userInfo"]}
            else:
                raw[_WatchedKey(_MEMBERS[gap], gap, doubts)] = raw.pop(_MEMBERS[gap], None)
        super().__init__(raw)

    def unwatched(self) -> Request:
        request = Request(self._given)
        request.resume(self.seed(), self.arrival_time())
        return request

    @property
    def old_object(self) -> Json:
        if Gap.OLD_OBJECT in self.gaps:
            self.doubts.on_read(Gap.OLD_OBJECT)
        return self._old_object

    @old_object.setter
    def old_object(self, value: Json) -> None:
        self._old_object = value


class _ScopeWithoutObject(Scope):
    __slots__ = ()

    @property
    def object(self) -> Json:
        assert isinstance(self.host, DoubtingRuntime)
        self.host.doubts.stop_rule(Gap.OBJECT)

    @object.setter
    def object(self, value: Json) -> None:
        """Nothing reads it."""


class DoubtingRuntime(Runtime):
    """It answers the lookups that it can, and stops a rule that asks for another."""

    doubts: Doubts


class PartialRunner:
    """As `InlineRunner`. A rule in doubt has no result, and is left in the runtime's `doubts`."""

    def __init__(self, runtime: DoubtingRuntime) -> None:
        self._runtime = runtime
        self._doubts = runtime.doubts

    async def validate(
        self, steps: Sequence[Step], request: Request, deadline: float, memory: Allowance, mode: Mode
    ) -> list[Result]:
        results, _ = self._run(lambda scope: validate(steps, scope, mode.keeps_passes), request, deadline)
        return results

    async def mutate(
        self, steps: Sequence[Step], request: Request, deadline: float, memory: Allowance, mode: Mode
    ) -> tuple[list[Result], Json]:
        if _lacks_object(request):
            # The engine itself reads the object between mutations, so they run one by one, as far as they get.
            return await self.validate(steps, request, deadline, memory, mode), request.object
        results, scope = self._run(lambda scope: mutate(steps, scope, mode.keeps_passes), request, deadline)
        return results, scope.object

    def _run(self, work: _Work, request: Request, deadline: float) -> tuple[list[Result], Scope]:
        results, scope = self._watched(work, request, deadline)
        in_doubt = self._doubts.by_rule
        if isinstance(request, PartialRequest) and (erring := _erring(results) - in_doubt.keys()):
            # A watched key is no plain string, and trips a rule that goes through the whole request.
            again, _ = self._watched(work, request.unwatched(), deadline)
            in_doubt.update(dict.fromkeys(erring - _erring(again), "the whole request"))
        return [result for result in results if result.rule not in in_doubt], scope

    def _watched(self, work: _Work, request: Request, deadline: float) -> tuple[list[Result], Scope]:
        kind = _ScopeWithoutObject if _lacks_object(request) else Scope
        scope = self._doubts.scope = kind(request, self._runtime, deadline, confirms_denials=False)
        try:
            return work(scope), scope
        finally:
            self._doubts.scope = None


def _erring(results: list[Result]) -> set[Rule]:
    return {result.rule for result in results if result.outcome.status is Status.ERROR}


def _lacks_object(request: Request) -> bool:
    return isinstance(request, PartialRequest) and Gap.OBJECT in request.gaps
