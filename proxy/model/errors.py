"""The ways in which a running rule stops early."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from proxy.model.lookup import Lookup


class EvaluationError(Exception):
    """An expression or a patch failed.

    `kind` holds only our words and the policy author's. `detail` may quote values, so it is dropped when the rule
    has read fetched data.
    """

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = kind
        self.detail = detail

    def within(self, place: str) -> None:
        """Say, in the author's words or ours, what was being evaluated."""
        self.kind = f"{place}: {self.kind}"
        self.args = (f"{place}: {self.args[0]}",)


class LookupFailed(EvaluationError):
    """A lookup gave no value. `cause` is for the log alone."""

    def __init__(self, entry: str, failure: str, cause: str) -> None:
        super().__init__(f'lookup "{entry}" failed ({failure})')
        self.failure = failure
        self.cause = cause


class Signal(BaseException):
    """Passes through `||`, `default` and CEL's error rules, since they catch only Exception."""


class Pending(Signal):
    """The rule needs these lookups, and runs again once they are at hand."""

    def __init__(self, lookups: "list[Lookup]") -> None:
        self.lookups = lookups


class Suspend(Signal):
    """The rule has to wait or to compute for long, and cannot do so where it runs now."""


class Abort(Signal):
    """A refusal or a limit ends the rule in an error. `message` is shown as it is; `cause` is for the log alone."""

    def __init__(self, message: str, cause: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.cause = cause


class DeadlineExceeded(Abort):
    """The rule's time, or the review's, ran out."""


class Inexcusable(Abort):
    """The requester could have brought it about, so `failurePolicy: Ignore` does not cover it."""


class DataTooLarge(Inexcusable):
    """The data exists, and only its size kept it from the rule. A tenant can bring that about, so nothing hides it."""


class ImageDenied(Abort):
    """An image is missing, out of reach or not signed as it must be. The rule fails, whatever its `failurePolicy`."""


def origin_of(error: BaseException) -> str:
    """The class and place of an error of ours. Its text could hold fetched data."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    place = f" at {trace.tb_frame.f_code.co_filename}:{trace.tb_lineno}" if trace is not None else ""
    return type(error).__name__ + place
