"""Where and why an object does not match a pattern."""

from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from typing import Any, Final, NamedTuple

from proxy.model.taint import REDACTED
from proxy.values.json import Json


class Found(NamedTuple):
    """A step of a path that came from data, and not from the policy's author."""

    key: str

    def __str__(self) -> str:
        return self.key


class Skip(IntEnum):
    """Whether an anchor says that the pattern does not apply, and how strongly."""

    NO = 0
    CONDITIONAL = 1
    GLOBAL = 2


class Mismatch(NamedTuple):
    skip: Skip
    steps: tuple[str | int | Found, ...]
    found: Json
    expected: Json
    parts: "Sequence[Mismatch]" = ()
    """In an exhaustive match, the failures that this one stands for. Their steps follow its own."""
    written: Json = None
    """In an exhaustive match, the placeholder that the expected value came from."""

    def under(self, steps: tuple[str | int | Found, ...], skip: Skip = Skip.NO) -> "Mismatch":
        own_skip, own_steps, found, expected, parts, written = self
        return mismatch_of((skip or own_skip, steps + own_steps, found, expected, parts, written))

    def shown_path(self, hide_keys: bool = False, hide_indices: bool = False) -> str:
        steps = self.steps
        if hide_keys or hide_indices:
            hidden = (Found if hide_keys else None, int if hide_indices else None)
            steps = tuple(REDACTED if type(step) in hidden else step for step in steps)
        return ("/" + "%s/" * len(steps)) % steps


mismatch_of: Final[Callable[[tuple[Any, ...]], Mismatch]] = partial(tuple.__new__, Mismatch)
"""`Mismatch._make` without a call in Python."""


def joined(failures: Sequence[Mismatch], written: Json = None) -> Mismatch | None:
    return Mismatch(Skip.NO, (), None, None, failures, written) if failures else None


def leaves(mismatch: Mismatch) -> Iterator[Mismatch]:
    """The single failures, each with its whole path."""
    if not mismatch.parts:
        yield mismatch
    for part in mismatch.parts:
        steps, written = mismatch.steps + part.steps, part.written or mismatch.written
        yield from leaves(Mismatch(part.skip, steps, part.found, part.expected, part.parts, written))


def index_of(items: list[Json], item: Json) -> int:
    """Loops keep no index, since only a mismatch needs one."""
    return 0 if items[0] is item else [*map(id, items)].index(id(item))
