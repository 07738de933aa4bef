"""A patch cannot be redacted, so some fetched data may not enter one."""

from collections.abc import Callable
from typing import TypeVar

from proxy.model.errors import Abort
from proxy.model.scope import Scope
from proxy.model.taint import NO_PATCH

T = TypeVar("T")


def read_for_patch(read: Callable[[Scope], T], scope: Scope) -> T:
    if scope.run.taint:
        value, marks = scope.traced(read)
    else:  # With no marks to set aside, all that the run then has are the value's.
        value = read(scope)
        marks = scope.run.taint
    if marks & NO_PATCH:
        raise Abort("data from a Secret or a service enters a patch only when admission-proxy/reveal names its entry")
    return value
