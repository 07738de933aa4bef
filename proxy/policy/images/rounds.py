"""Judging several images or attestors so that their lookups are made side by side."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from proxy.model.errors import DeadlineExceeded, ImageDenied, LookupFailed, Pending
from proxy.model.lookup import Lookup

A = TypeVar("A")
T = TypeVar("T")


class Round(NamedTuple, Generic[A, T]):
    passed: dict[A, T]
    denials: list[str]
    outages: list[LookupFailed | DeadlineExceeded]


def try_each(items: Iterable[A], work: Callable[[A], T], enough: int = -1) -> Round[A, T]:
    """An outage does not stop it, since another item may fail for certain. It ends once `enough` have passed."""
    found: Round[A, T] = Round({}, [], [])
    missing: list[Lookup] = []
    for item in items:
        try:
            found.passed[item] = work(item)
        except Pending as pending:
            missing += pending.lookups
        except ImageDenied as denial:
            found.denials.append(denial.message)
        except (LookupFailed, DeadlineExceeded) as outage:
            found.outages.append(outage.with_traceback(None))
        if len(found.passed) == enough and not missing:
            break
    if missing:
        raise Pending(missing)
    return found
