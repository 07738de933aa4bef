"""What may be done with a value, given where it came from. The marks are bits, joined with `|`."""

from typing import Final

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


def revealed(taint: int) -> int:
    """What is left of a mark when `admission-proxy/reveal` names the entry."""
    return HIDDEN | SECRET if taint & SECRET else 0
