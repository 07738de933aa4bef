"""The parts of a strategic merge patch, once its anchors and directives are read.

A part merges as `merge_value` does, and may also answer UNMET or UNMET_GLOBAL in place of a value.
"""

from collections.abc import Callable, Sequence
from enum import Enum, StrEnum, auto
from operator import itemgetter
from typing import Final, NamedTuple

from proxy.lang.template.placeholders import has_variables
from proxy.model.scope import Scope
from proxy.rules.patch.merge.values import Merge
from proxy.values.json import Json

UNMET: Final = object()
"""A condition does not hold: the nearest list item, or else the whole patch, is left alone."""
UNMET_GLOBAL: Final = object()
"""A global condition does not hold: unless it holds for another item of the list, the whole patch is left out."""

Values = Sequence[Json]
"""The keys and values of the patch that hold placeholders, filled in for one run."""


class Directive(StrEnum):
    MERGE = "merge"
    REPLACE = "replace"
    DELETE = "delete"


class Operand(NamedTuple):
    """A key or a value of the patch. As a part, it is a subtree with neither anchors nor directives."""

    written: Json
    path: tuple[str | int, ...] | None = None
    """The way to it in `Values`, or None where it is as it was written."""

    def under(self, key: str) -> "Operand":
        child = self.written[key]
        return Operand(child, (*self.path, key) if self.path is not None and has_variables(child) else None)

    def getter(self) -> Callable[[Values], Json]:
        written = self.written
        return (lambda _: written) if self.path is None else itemgetter(*self.path)


Test = Callable[[Json, Json, Scope], bool]
"""Takes the value under an anchor's key, or MISSING, and the filled operands of the anchor."""


class Passes(Enum):
    """The values for which a condition is known to hold, so that its test need not be called."""

    UNKNOWN = auto()
    ITS_OWN_TEXT = auto()
    ANY_TEXT = auto()
    """But for the empty one."""


class ConditionAnchor(NamedTuple):
    key: Operand
    holds: Test
    operands: Operand
    otherwise: object
    is_name: bool = False
    """Whether it is a `(name)` that compares text, with `operands` for its pattern."""
    passes: Passes = Passes.UNKNOWN


class Member(NamedTuple):
    key: Operand
    part: "Part"
    only_if_absent: bool = False


class MapPatch(NamedTuple):
    conditions: list[ConditionAnchor]
    members: list[Member]
    directive: Directive = Directive.MERGE
    is_plain: bool = False
    """Whether it has no anchor or directive at any depth."""

    @property
    def makes_its_map(self) -> bool:
        """As in a plain patch, even a null makes the map that it stands in."""
        return any(type(part) is Operand or (type(part) is MapPatch and part.is_plain) for _, part, _ in self.members)

    def plain_fields(self) -> list[tuple[Callable[[Values], Json], Callable[[Values], Json]]]:
        """Among them are the keys of the list item that it stands for."""
        return [
            (key.getter(), part.getter())
            for key, part, only_if_absent in self.members
            if type(part) is Operand and not only_if_absent
        ]


Part = Operand | MapPatch | Merge
"""Only maps are written out as code. Any other part is a function, whose first argument is `Values`."""
