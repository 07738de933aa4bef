"""The loops that compiled patterns call where a mismatch does not end the match."""

from collections.abc import Callable, Iterable, Sequence

from proxy.model.scope import Scope
from proxy.rules.mismatch import Mismatch, Skip
from proxy.values.data import Json

Test = Callable[..., Mismatch | None]


def all_pass(test: Callable[[Json], bool], value: Json, scope: Scope) -> bool:
    """A scalar pattern over a list holds for each element."""
    return type(value) is list and all(map(test, scope.each(value)))


def matching_keys(matches: Callable[[str], bool], mapping: dict[str, Json], scope: Scope) -> list[str]:
    return sorted(filter(matches, scope.each(mapping)))


def exists(test: Test, items: list[Json], scope: Scope, variables: Sequence[Json]) -> bool:
    return any(test(item, scope, variables) is None for item in scope.each(items))


def every(test: Test, items: list[Json], scope: Scope, variables: Sequence[Json]) -> Mismatch | None:
    return _of_elements(test(item, scope, variables) for item in scope.each(items))


def in_step(tests: Sequence[Test], items: list[Json], scope: Scope, variables: Sequence[Json]) -> Mismatch | None:
    """A list of lists is matched position by position."""
    if len(items) < len(tests):
        return Mismatch(Skip.NO, (), items, f"{len(tests)} elements or more")
    return _of_elements(test(item, scope, variables) for test, item in zip(tests, items, strict=False))


def any_anchor(
    tests: Sequence[tuple[bool, Test]], mapping: Json, scope: Scope, variables: Sequence[Json]
) -> Mismatch | None:
    skipped, passed = None, False
    for is_condition, test in tests:
        mismatch = test(mapping, scope, variables)
        if mismatch is None:
            passed = True
        elif is_condition or mismatch.skip is not Skip.CONDITIONAL:
            return mismatch
        else:
            skipped = skipped or mismatch
    return None if passed else skipped


def _of_elements(mismatches: Iterable[Mismatch | None]) -> Mismatch | None:
    """A list fails with its first failing element, and skips only when every element skips."""
    skipped, passed = None, False
    for index, mismatch in enumerate(mismatches):
        if mismatch is None:
            passed = True
        elif not mismatch.skip:
            return mismatch.under((index,))
        elif skipped is None:
            skipped = mismatch.under((index,), Skip.CONDITIONAL)
    return None if passed else skipped
