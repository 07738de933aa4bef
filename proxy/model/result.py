"""What a rule found."""

from collections.abc import Callable, Mapping
from enum import Flag, StrEnum, auto
from functools import partial
from typing import TYPE_CHECKING, Final, NamedTuple

from proxy.values.json import EMPTY, Json

if TYPE_CHECKING:
    from proxy.model.request import Request
    from proxy.model.rule import Rule
    from proxy.model.writes import Wanted


class Status(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ERROR = "error"
    SKIP = "skip"


class Action(Flag):
    """What a failure leads to. Every failure is also logged and counted."""

    AUDIT = 0
    DENY = auto()
    WARN = auto()


# Reading an enum's member is slow, and every denial asks.
_DENYING: Final = (Action.DENY, Action.DENY | Action.WARN)


class Outcome(NamedTuple):
    """What a rule's `run` returns. Its texts are already redacted."""

    status: Status
    message: str = ""
    patched: Json = None
    """The whole object after a mutation that changed it."""
    cause: str = ""
    """For the log alone."""
    annotations: Mapping[str, str] = EMPTY
    """Audit annotations."""
    timed_out: bool = False
    misfit: bool = False
    """Whether an error is that of an expression or a patch, and not of a limit, a deadline or a lookup."""
    excused: bool = False
    """Set on the skip of an update that fails only as the stored object does."""
    fails_closed: bool = False
    """Set on an error that `failurePolicy: Ignore` does not cover."""
    exceptions: tuple[str, ...] = ()
    """The keys of the policy exceptions that excused the rule, or a part of it."""
    properties: Mapping[str, str] = EMPTY
    """For its entry in a report. Only rules that were compiled for reports have any."""
    wanted: "Wanted | None" = None
    """The answer of a rule that writes. None if it gave none, as when an exception excuses it."""


PASS: Final = Outcome(Status.PASS)
"""Return this very object for a plain pass: the webhook keeps no result for it."""

_PASS: Final = Status.PASS
_FAIL: Final = Status.FAIL
_SKIP: Final = Status.SKIP
_AFTER_MESSAGE: Final = PASS[2:]
_AFTER_PATCHED: Final = PASS[3:]


def failure(message: str) -> Outcome:
    """`Outcome(Status.FAIL, message)` in half the time. One review can have dozens."""
    return tuple.__new__(Outcome, (_FAIL, message) + _AFTER_MESSAGE)  # noqa: RUF005


def skip(message: str) -> Outcome:
    return tuple.__new__(Outcome, (_SKIP, message) + _AFTER_MESSAGE)  # noqa: RUF005


def mutation(patched: Json) -> Outcome:
    """A change that has no message yet, since most are read by nobody. `worded` gives it one."""
    return tuple.__new__(Outcome, (_PASS, "", patched) + _AFTER_PATCHED)  # noqa: RUF005


def worded(change: Outcome, request: "Request") -> Outcome:
    if change.message:
        return change
    place = f" in namespace {request.scoped_namespace}" if request.scoped_namespace else ""
    return tuple.__new__(Outcome, (change.status, f"mutated {request.kind}/{request.name}{place}", *change[2:]))


class Result(NamedTuple):
    rule: "Rule"
    outcome: Outcome
    action: Action
    """For this request. DENY with a failure, or with an error of a policy that fails closed, refuses it."""

    @property
    def denies(self) -> bool:
        rule, outcome, action = self
        refusable = outcome.status == "fail" or (
            outcome.status == "error" and (rule.policy.fail_closed or outcome.fails_closed)
        )
        return refusable and action in _DENYING


result_of: Final[Callable[[tuple["Rule", Outcome, Action]], Result]] = partial(tuple.__new__, Result)
"""`Result._make` without a call in Python."""
