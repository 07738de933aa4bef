"""Semantic versions, and ranges in the syntax of Kyverno's `semver_compare`."""

import operator
import re
from collections.abc import Callable
from typing import Final, NamedTuple

_LONGEST: Final = 4096
_NUMBER: Final = r"(0|[1-9][0-9]{0,19})"
_IDENTIFIERS: Final = r"([0-9A-Za-z-]++(?:\.[0-9A-Za-z-]++)*+)"
_VERSION: Final = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-{_IDENTIFIERS})?(?:\+{_IDENTIFIERS})?")
_COMPARISON: Final = re.compile(r"(>=|<=|==|!=|[<>=!]?)([0-9].*)")
_OPERATORS: Final = {
    "": operator.eq,
    "=": operator.eq,
    "==": operator.eq,
    "!": operator.ne,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Version(NamedTuple):
    """Tuples of this shape sort by precedence. Build metadata has no part in that, so it is not kept."""

    major: int
    minor: int
    patch: int
    released: bool = True
    prerelease: tuple[tuple[bool, int | str], ...] = ()


def parse_version(text: str) -> Version | None:
    found = _VERSION.fullmatch(text) if len(text) <= _LONGEST else None
    if found is None:
        return None
    parts = found[4].split(".") if found[4] else []
    if any(part.isdigit() and part != "0" and part.startswith("0") for part in parts):
        return None
    prerelease = tuple((False, int(part)) if part.isdigit() else (True, part) for part in parts)
    return Version(int(found[1]), int(found[2]), int(found[3]), not parts, prerelease)


def parse_range(text: str) -> Callable[[Version], bool] | None:
    """A test for a range such as `>=1.2.0 <2.0.0 || 3.x`."""
    if len(text) > _LONGEST:
        return None
    alternatives = []
    for alternative in re.sub(r"(?<=[<>=]) +", "", text).split(" || "):
        parsed = [_comparison(word) for word in alternative.split(" ") if word]
        tests = [test for test in parsed if test]
        if not tests or len(tests) < len(parsed):
            return None
        alternatives.append(tests)
    return lambda version: any(all(test(version) for test in tests) for tests in alternatives)


def _comparison(word: str) -> Callable[[Version], bool] | None:
    found = _COMPARISON.fullmatch(word)
    if found is None:
        return None
    compare = _OPERATORS[found[1]]
    if exact := parse_version(found[2]):
        return lambda version: compare(version, exact)
    fixed = found[2].removesuffix(".x").removesuffix(".x")
    any_minor = "." not in fixed
    first = parse_version(fixed + (".0.0" if any_minor else ".0"))
    if first is None or fixed == found[2]:
        return None
    past = Version(first.major + 1, 0, 0) if any_minor else Version(first.major, first.minor + 1, 0)
    # The version lies below, within or above the span of the wildcard.
    return lambda version: compare((version >= past) - (version < first), 0)
