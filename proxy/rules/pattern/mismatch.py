"""Where and why an object does not match a pattern."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from proxy.model.taint import REDACTED
from proxy.values.json import Json


class Found(NamedTuple):
    """A step of a path that came from data, and not from the policy's author."""

    key: str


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
        return Mismatch(skip or self.skip, steps + self.steps, self.found, self.expected, self.parts, self.written)

    def shown_path(self, *, hide_keys: bool, hide_indices: bool) -> str:
        path = "/"
        for step in self.steps:
            if type(step) is str:
                path += f"{step}/"
            elif isinstance(step, Found):
                path += f"{REDACTED if hide_keys else step.key}/"
            else:
                path += f"{REDACTED if hide_indices and type(step) is int else step}/"
        return path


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
    return [*map(id, items)].index(id(item))
