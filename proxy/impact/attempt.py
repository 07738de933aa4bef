"""A write to judge, with what is and is not known of it."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Final, NamedTuple

from proxy.review.partial import Gap
from proxy.review.stored import creation_fields
from proxy.values.json import Json, text_at


class Passage(Enum):
    """How an object has fared at admission so far."""

    MANIFEST = auto()
    """No admission has seen it."""
    ADMITTED = auto()
    """It was stored, so it carries the mutations that were in force."""
    DENIED = auto()
    """Admission refused it at the time."""


class Attempt(NamedTuple):
    request: dict[str, Json]
    """The fields of an AdmissionRequest."""
    gaps: frozenset[Gap]
    passage: Passage
    time: float
    sent: Json = None
    """The object before any mutation, where that is known and the request holds the one that was stored."""

    @property
    def subject(self) -> Json:
        """The object that it is about. The options of a CONNECT are given the name of what they connect to."""
        request = self.request
        if request["operation"] == "CONNECT":
            return {**request["object"], "metadata": {"name": request["name"], "namespace": request["namespace"]}}
        return request["object"] or request["oldObject"]

    @property
    def username(self) -> str:
        return text_at(self.request, "userInfo", "username")

    @property
    def resource(self) -> tuple[str, str]:
        """The group and the plural."""
        return self.request["resource"]["group"], self.request["resource"]["resource"]


_OF_NOBODY: Final = frozenset({Gap.REQUESTER, Gap.OPTIONS})
_OF_SOMEBODY: Final = frozenset({Gap.OPTIONS})


def creation(value: Json, plural: str, passage: Passage, time: float, requester: Mapping[str, Json]) -> Attempt:
    """The attempt to create an object, by the requester if one is given."""
    request = creation_fields(value, plural)
    request.update(requester)
    return Attempt(request, _OF_SOMEBODY if requester else _OF_NOBODY, passage, time)
