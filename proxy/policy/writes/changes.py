"""Gathers what a rule does to its targets."""

from collections.abc import Callable
from typing import Final

from proxy.model.errors import EvaluationError, LookupFailed, Pending
from proxy.model.lookup import ApiPath, Lookup
from proxy.model.result import Outcome, Status
from proxy.model.scope import Scope
from proxy.model.taint import error_text
from proxy.model.writes import ObjectId, TargetChange, Wanted
from proxy.rules.patch.json_patch import same
from proxy.values.json import Json

_STEPS_PER_TARGET: Final = 32


class TargetChanges:
    """One for each run. A target that cannot be changed holds up no other, and the lookups of all go in one round."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._changes: dict[ApiPath, TargetChange] = {}
        self._pending: list[Lookup] = []
        self._error: EvaluationError | None = None
        self.missing: list[ApiPath] = []

    def visit(self, path: ApiPath, stored: Json, change: Callable[[Json], Json]) -> None:
        """A target that is selected twice gets the second change on top of the first."""
        self._scope.spend(_STEPS_PER_TARGET)
        current = self._changes[path].changed if path in self._changes else stored
        try:
            changed = change(current)
            if ObjectId.of(changed) != ObjectId.of(stored):
                raise EvaluationError("a mutation cannot change the kind, namespace, name or uid of its target")
        except Pending as pending:
            self._pending += pending.lookups
        except EvaluationError as error:
            self._error = self._error or error.with_traceback(None)
        else:
            self._changes[path] = TargetChange(stored, changed, path)

    def outcome(self) -> Outcome:
        if self._pending:
            raise Pending(self._pending)
        changes = tuple(each for each in self._changes.values() if not same(each.changed, each.stored))
        wanted = Wanted(changes=changes, missing=tuple(self.missing))
        if self._error is not None:
            cause = self._error.cause if isinstance(self._error, LookupFailed) else ""
            return Outcome(Status.ERROR, error_text(self._error, self._scope.run.taint), cause=cause, wanted=wanted)
        if not changes:
            return Outcome(
                Status.SKIP, "a target does not exist" if self.missing else "no patches applied", wanted=wanted
            )
        return Outcome(
            Status.PASS, f"changes {len(changes)} {'target' if len(changes) == 1 else 'targets'}", wanted=wanted
        )
