"""A patch cannot be redacted, so some fetched data may not enter one."""

from collections.abc import Callable
from typing import TypeVar

from proxy.model.errors import Abort
from proxy.model.scope import Scope
from proxy.model.taint import NO_PATCH

T = TypeVar("T")


def read_for_patch(read: Callable[[Scope], T], scope: Scope) -> T:
    value, marks = scope.traced(read)
    if marks & NO_PATCH:
        raise Abort("data from a Secret or a service enters a patch only when admission-proxy/reveal names its entry")
    return value
