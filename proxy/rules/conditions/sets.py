"""The operators of conditions that look for values in a set."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Final, NamedTuple

import orjson

from proxy.model.build_budget import reserve_parsed
from proxy.model.scope import Scope
from proxy.rules.conditions.comparisons import Operator
from proxy.rules.scalar import is_range, scalar_test
from proxy.values.go.numbers import number_text
from proxy.values.json import Json
from proxy.values.wildcard import matches

_SHORT_LIST: Final = 32
_LONGEST_JOINED: Final = 1 << 16
"""No budget counts the copy."""
_OPENS_JSON: Final = re.compile(r'\s*+(?:[-0-9"\[{]|true|false|null)')


class Wildcards(NamedTuple):
    """On which sides of a condition `*` and `?` are wildcards. On the others they are text, and so is a range."""

    in_key: bool = True
    in_value: bool = True


class Members:
    """A list made ready for many searches."""

    __slots__ = ("_key_may_be_pattern", "_patterns", "_prefixes", "_suffixes", "only_strings", "texts")

    def __init__(self, items: list[Json], wildcards: Wildcards) -> None:
        # A list with variables is made ready anew for each request, so the work on each item is left to C.
        try:
            texts = frozenset(items)
            length, self.only_strings = sum(map(len, texts)), True  # Of all that JSON can hash, only they have one.
        except TypeError:
            texts = frozenset(map(number_text, items))
            length, self.only_strings = sum(map(len, texts)), False
        self.texts = texts
        self._key_may_be_pattern = wildcards.in_key
        self._patterns: Sequence[str] | None = None
        if wildcards.in_value and (length > _LONGEST_JOINED or "*" in (joined := "".join(texts)) or "?" in joined):
            self._sort_patterns([text for text in texts if "*" in text or "?" in text])

    def _sort_patterns(self, patterns: list[str]) -> None:
        """One call tests all that are a mere prefix or suffix, unless they are so many that it must keep time."""
        simple = [] if len(patterns) > _SHORT_LIST else [text for text in patterns if _is_prefix_or_suffix(text)]
        self._prefixes = tuple([text[:-1] for text in simple if text[-1] == "*"])
        self._suffixes = tuple([text[1:] for text in simple if text[0] == "*"])
        self._patterns = [text for text in patterns if text not in simple] if simple else patterns

    def has(self, text: str, scope: Scope) -> bool:
        if text in self.texts:
            return True
        if self._patterns is not None and (text.startswith(self._prefixes) or text.endswith(self._suffixes)):
            return True
        if self._patterns:
            for pattern in scope.each(self._patterns):
                if matches(pattern, text):
                    return True
        if ("*" in text or "?" in text) and self._key_may_be_pattern:
            return any(matches(text, member) for member in scope.each(self.texts))
        return False


def _is_prefix_or_suffix(pattern: str) -> bool:
    return pattern.count("*") == 1 and "*" in (pattern[0], pattern[-1]) and "?" not in pattern


def _listed(text: str, scope: Scope) -> list[Json] | None:
    """The strings that a text stands for: those of a JSON list, or else itself. None for other JSON."""
    if not _OPENS_JSON.match(text):
        return [text]
    reserve_parsed(scope, text)
    try:
        items = orjson.loads(text)
    except orjson.JSONDecodeError:
        return [text]
    if items is None:
        return []
    return items if type(items) is list and all(type(item) is str for item in items) else None


def _contains(key: str, value: Json, scope: Scope, wildcards: Wildcards) -> bool | None:
    """Whether one key is in the value. None when the value is no set."""
    kind = type(value)
    if kind is list:
        if len(value) >= _SHORT_LIST:
            scope.spend(len(value) // 8)
        return key in value or Members(value, wildcards).has(key, scope)
    if kind is Members:
        found: bool = value.has(key, scope)
        return found
    if kind is not str:
        return None
    if matches(value, key) if wildcards.in_value else value == key:
        return True
    if wildcards.in_value and is_range(value):
        return scalar_test(value)(key)
    items = _listed(value, scope)
    return None if items is None else key in items


def _in_range(keys: Iterable[str], bounds: str, *, wanted: bool, every: bool) -> bool:
    if every and not wanted:
        return not any(map(scalar_test(bounds), keys))
    test = scalar_test(bounds if wanted else re.sub(r"(?<=.)-", "!-", bounds, count=1))
    return (all if every else any)(map(test, keys))


def _set_operator(wildcards: Wildcards, *, wanted: bool, every: bool) -> Operator:
    """Whether some key, or every key, is in the value (`wanted`) or is not."""

    def operate(key: Json, value: Json, scope: Scope) -> bool:
        if type(key) is str:
            return _contains(key, value, scope, wildcards) is wanted
        if type(key) is not list:
            is_scalar = key is not None and type(key) is not dict
            return is_scalar and _contains(number_text(key), value, scope, wildcards) is wanted
        if type(value) is list:
            if not key:
                return every
            scope.spend(len(value))
            value = Members(value, wildcards)
        elif type(value) is not Members:
            if type(value) is str and [number_text(item) for item in key[:2]] == [value]:
                return wanted
            if type(value) is str and wildcards.in_value and is_range(value):
                return _in_range(map(number_text, scope.each(key)), value, wanted=wanted, every=every)
            is_single = not every and type(value) in (int, float, bool)
            items = _listed(value, scope) if type(value) is str else [value] if is_single else None
            if type(items) is not list:
                return False
            scope.spend(len(items))
            value = Members(items, wildcards)
        if not key:
            return every
        texts = value.texts
        for item in key if len(key) < _SHORT_LIST else scope.each(key):
            text = item if type(item) is str else number_text(item)
            if ((text in texts or value.has(text, scope)) is wanted) is not every:
                return not every
        return every

    return operate


def _older_operator(wildcards: Wildcards, *, wanted: bool) -> Operator:
    """`In` and `NotIn`, which take no ranges and compare a list of keys without wildcards."""

    def operate(key: Json, value: Json, scope: Scope) -> bool:
        if key is None or type(key) is dict:
            return False
        keys = [number_text(item) for item in scope.each(key if type(key) is list else [key])]
        if type(value) is str:
            if matches(value, keys[0]) if type(key) is not list and wildcards.in_value else keys == [value]:
                return wanted
            items = _listed(value, scope)
            # Kyverno takes plain text for no set, and neither operator holds. A requester must not escape `NotIn` so.
            is_set = items != [value] or not wildcards.in_value
            return items is not None and is_set and set(keys).issubset(items) is wanted
        if type(key) is not list:
            return _contains(keys[0], value, scope, wildcards) is wanted
        members = Members(value, wildcards) if type(value) is list else value
        return type(members) is Members and members.only_strings and members.texts.issuperset(keys) is wanted

    return operate


SET_OPERATORS: Final = ("AnyIn", "AllIn", "AnyNotIn", "AllNotIn", "In", "NotIn")


def set_source(name: str, key: str, value: str, *, is_fixed: bool) -> list[tuple[str, str]]:
    """Tests of the usual operands, each with the operator's verdict if it holds. A fixed value is `Members.texts`."""
    is_searched = "" if is_fixed else f"type({value}) is list and len({value}) < {_SHORT_LIST} and "
    usual = [(f"type({key}) is str and {is_searched}{key} in {value}", str("Not" not in name))]
    if is_fixed and name.startswith(("Any", "All")):
        usual.append((f"not {key} and type({key}) is list", str(name.startswith("All"))))
    return usual


@cache
def set_operator(name: str, wildcards: Wildcards) -> Operator:
    wanted = not name.endswith("NotIn")
    if name in ("In", "NotIn"):
        return _older_operator(wildcards, wanted=wanted)
    return _set_operator(wildcards, wanted=wanted, every=name.startswith("All"))
