"""The words that the control plane and routing share for our webhooks and for what they send."""

from enum import StrEnum
from typing import NamedTuple

from proxy.model.rule import Phase


class FailurePolicy(StrEnum):
    """The two webhooks of a phase: what the API server does when it gets no answer."""

    FAIL = "fail"
    IGNORE = "ignore"


class Path(NamedTuple):
    """One of the paths that we serve."""

    phase: Phase
    fails_closed: bool


class Write(NamedTuple):
    group: str
    resource: str
    """With its subresource."""
    operation: str

    @property
    def plural(self) -> str:
        return self.resource.partition("/")[0]
