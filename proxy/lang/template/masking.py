"""Telling the requester's wildcards from the author's, in a value that was computed from the text of both.

The value is computed a second time, with a mask on each wildcard, operator, range and anchor of the author's. Whatever
still reads as a pattern in that result is the requester's.
"""

from collections.abc import Callable, Iterable
from enum import Flag, auto
from typing import Final, NamedTuple

from proxy.model.build_budget import reserve_characters
from proxy.model.errors import EvaluationError
from proxy.model.scope import Reader, Scope
from proxy.values.json import Json
from proxy.values.wildcard import RANGE, has_wildcard

_PRIVATE_USE: Final = 0x10FF00
_OPERATORS: Final = "*?|&!<>"
_IN_TEXT, _IN_RANGE, _IN_KEY = (
    {sign: chr(_PRIVATE_USE + ord(sign)) for sign in _OPERATORS + more} for more in ("", "-", "()")
)
_UNMASKED: Final = {mask: sign for sign, mask in (_IN_RANGE | _IN_KEY).items()}
_CHARACTERS_A_STEP: Final = 32


class Holds(Flag):
    """What a value may hold."""

    NOTHING = 0
    REQUESTERS_TEXT = auto()
    WILDCARDS = auto()
    """The author's, or a range."""
    OPERATORS = auto()
    """The author's, or an anchor. Only a pattern reads these, and no condition."""
    PATTERNS = WILDCARDS | OPERATORS

    @property
    def is_mixed(self) -> bool:
        return Holds.REQUESTERS_TEXT in self and bool(self & Holds.PATTERNS)


class TextAuthorship(NamedTuple):
    """Who wrote a value. Only a mixed one has readers."""

    holds: Holds
    masked: Reader | None = None
    """The value with the author's patterns masked."""
    inputs: tuple[Reader, ...] = ()
    """The requester's values that go into it. They never fail, and one that is absent is null."""

    def masked_reader(self, read: Reader) -> Reader:
        if Holds.REQUESTERS_TEXT in self.holds:
            return self.masked or read
        return lambda scope: mask(read(scope), scope)

    def input_readers(self, read: Reader) -> tuple[Reader, ...]:
        return (or_null(read),) if self.holds is Holds.REQUESTERS_TEXT else self.inputs


AUTHORS: Final = TextAuthorship(Holds.PATTERNS)
REQUESTERS: Final = TextAuthorship(Holds.REQUESTERS_TEXT)


def mixed(holds: Holds, read: Reader, compute_masked: Reader, inputs: Iterable[Reader]) -> TextAuthorship:
    """A mask can change what a filter or a function does. If it did, all of the value counts as the requester's."""
    given = tuple(dict.fromkeys(inputs))

    def masked(scope: Scope) -> Json:
        value = read(scope)
        all_masked = mask(value, scope)
        if all_masked == value or not any_given(given, scope):
            return all_masked
        result = or_null(compute_masked)(scope)
        return result if _rewritten(result, _unmask, _unmask, scope) == value else value

    return TextAuthorship(holds, masked, given)


def any_given(inputs: Iterable[Reader], scope: Scope) -> bool:
    return any(read(scope) is not None for read in inputs)


class _Gathered(list[Json]):
    """The values of several inputs, in the place of one. `given_values` takes it apart."""


def as_one_input(values: list[Json]) -> Json:
    return _Gathered([value for value in values if value is not None]) or None


def given_values(inputs: Iterable[Reader], scope: Scope) -> list[Json]:
    """Those that are not absent, each once."""
    found: dict[int, Json] = {}
    for read in inputs:
        if (value := read(scope)) is not None:
            found |= {id(each): each for each in (scope.each(value) if type(value) is _Gathered else (value,))}
    return list(found.values())


def gathered(inputs: Iterable[Reader]) -> Reader:
    """One input that stands for all of these."""
    return lambda scope: as_one_input(given_values(inputs, scope))


def or_null(read: Reader) -> Reader:
    def forgiving(scope: Scope) -> Json:
        try:
            return read(scope)
        except EvaluationError:
            return None

    return forgiving


def mask(value: Json, scope: Scope | None = None) -> Json:
    """Only a policy's own text may be masked without a scope, which keeps the work to the deadline."""
    return _rewritten(value, _mask_text, mask_key, scope)


def mask_key(key: str) -> str:
    return _replaced(key, _IN_KEY)


def written_by_author(value: Json) -> Holds:
    if mask(value) == value:
        return Holds.NOTHING
    is_text = type(value) is str
    return Holds.OPERATORS if is_text and not (has_wildcard(value) or RANGE.fullmatch(value)) else Holds.PATTERNS


def _mask_text(text: str) -> str:
    return _replaced(text, _IN_RANGE if RANGE.fullmatch(text.strip(" ")) else _IN_TEXT)


def _unmask(text: str) -> str:
    return text if text.isascii() else _replaced(text, _UNMASKED)


def _replaced(text: str, replacements: dict[str, str]) -> str:
    """`str.translate` is a hundred times slower on a long text that is not ASCII."""
    for old, new in replacements.items():
        if old in text:
            text = text.replace(old, new)
    return text


def _rewritten(value: Json, of_text: Callable[[str], str], of_key: Callable[[str], str], scope: Scope | None) -> Json:
    if type(value) is str:
        if scope is not None and len(value) > _CHARACTERS_A_STEP:
            scope.spend(len(value) // _CHARACTERS_A_STEP)
            reserve_characters(scope, len(value))
        return of_text(value)
    if type(value) is not list and type(value) is not dict:
        return value
    members = value if scope is None else scope.each(value)
    if type(value) is list:
        return [_rewritten(item, of_text, of_key, scope) for item in members]
    return {_rewritten(key, of_key, of_key, scope): _rewritten(value[key], of_text, of_key, scope) for key in members}
