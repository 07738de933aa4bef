"""What may be done with a value, given where it came from. The marks are bits, joined with `|`."""

from typing import Final

from proxy.model.errors import EvaluationError

HIDDEN: Final = 1
"""Prints as [redacted]."""
NO_PATCH: Final = 2
NO_EGRESS: Final = 4
SECRET: Final = 8
"""Stays hidden even when its entry is revealed."""

FROM_CLUSTER: Final = HIDDEN
FROM_SERVICE: Final = HIDDEN | NO_PATCH
FROM_SECRET: Final = HIDDEN | NO_PATCH | NO_EGRESS | SECRET

REDACTED: Final = "[redacted]"
_LONGEST_DETAIL: Final = 1024


def revealed(taint: int) -> int:
    """What is left of a mark when `admission-proxy/reveal` names the entry."""
    return HIDDEN | SECRET if taint & SECRET else 0


def error_text(error: EvaluationError, taint: int) -> str:
    """What a requester may learn of an error in a run with these marks. Its detail may quote anything that was read."""
    if not error.detail:
        return error.kind
    return f"{error.kind}: {REDACTED if taint & HIDDEN else error.detail[:_LONGEST_DETAIL]}"
