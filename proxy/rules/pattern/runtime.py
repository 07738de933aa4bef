"""The loops that compiled patterns call where a mismatch does not end the match."""

from collections.abc import Callable, Sequence
from typing import Final

from proxy.model.scope import Scope
from proxy.rules.pattern.mismatch import Mismatch, Skip, joined
from proxy.values.json import Json

Test = Callable[..., Mismatch | None]

_CONDITIONAL: Final = Skip.CONDITIONAL
"""Reading an enum's member is slow."""


def all_pass(test: Callable[[Json], bool], value: Json, scope: Scope) -> bool:
    """A scalar pattern over a list holds for each element."""
    return type(value) is list and all(map(test, scope.each(value)))


def matching_keys(matches: Callable[[str], bool], mapping: dict[str, Json], scope: Scope) -> list[str]:
    return sorted(filter(matches, scope.each(mapping)))


def exists(test: Test, items: list[Json], scope: Scope, variables: Sequence[Json]) -> bool:
    for item in scope.each(items):  # noqa: SIM110  A generator would cost more than the usual test.
        if test(item, scope, variables) is None:
            return True
    return False


def every(test: Test, items: list[Json], scope: Scope, variables: Sequence[Json], exhaustive: bool) -> Mismatch | None:
    """A list fails with its first failing element, and skips only when every element skips."""
    skipped, passed, failures = None, False, []
    for index, item in enumerate(scope.each(items)):
        mismatch = test(item, scope, variables)
        if mismatch is None:
            passed = True
        elif not mismatch.skip:
            if not exhaustive:
                return mismatch.under((index,))
            failures.append(mismatch.under((index,)))
        elif skipped is None and not passed:
            skipped = mismatch.under((index,), _CONDITIONAL)
    if failures:
        return joined(failures)
    return None if passed else skipped


def in_step(
    tests: Sequence[Test], items: list[Json], scope: Scope, variables: Sequence[Json], exhaustive: bool
) -> Mismatch | None:
    """A list of lists is matched position by position."""
    if len(items) < len(tests):
        return Mismatch(Skip.NO, (), items, f"{len(tests)} elements or more")
    pairs = list(zip(tests, items, strict=False))
    return every(lambda pair, *others: pair[0](pair[1], *others), pairs, scope, variables, exhaustive)


def any_anchor(
    tests: Sequence[tuple[bool, Test]], mapping: Json, scope: Scope, variables: Sequence[Json], exhaustive: bool
) -> Mismatch | None:
    skipped, passed, failures = None, False, []
    for is_condition, test in tests:
        mismatch = test(mapping, scope, variables)
        if mismatch is None:
            passed = True
        elif exhaustive and not mismatch.skip:
            failures.append(mismatch)
        elif is_condition or mismatch.skip is not Skip.CONDITIONAL:
            return joined(failures) or mismatch
        else:
            skipped = skipped or mismatch
    return joined(failures) or (None if passed else skipped)


def failing_part(test: Callable[[Json], bool], value: Json, scope: Scope) -> Json:
    """What a scalar pattern objects to: the value, or those elements of a list that fail."""
    return [item for item in scope.each(value) if not test(item)] if type(value) is list else value


def absent_map(test: Test, scope: Scope, variables: Sequence[Json]) -> Mismatch:
    """It fails where an empty map would, so that adding the first label does not move the failure of another."""
    mismatch = test({}, scope, variables)
    return Mismatch(Skip.NO, (), None, "a map") if mismatch is None or mismatch.skip else mismatch


def none_exists(test: Test, items: Json, scope: Scope, variables: Sequence[Json]) -> Mismatch | None:
    """The failures of `^()`: that no element matches, and why each does not."""
    listed = type(items) is list
    failures = [Mismatch(Skip.NO, (), None if listed else items, "a list with a matching element")]
    for index, item in enumerate(scope.each(items) if listed else ()):
        mismatch = test(item, scope, variables)
        if mismatch is None:
            return None
        if not mismatch.skip:
            failures.append(mismatch.under((index,)))
    return joined(failures)


def from_placeholder(mismatch: Mismatch | None, written: Json) -> Mismatch | None:
    return mismatch if mismatch is None or mismatch.skip else joined([mismatch], written)
