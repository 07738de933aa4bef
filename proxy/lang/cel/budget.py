"""The bound on memory. A deadline alone would let `s + s`, repeated, fill the machine."""

from typing import Final

from proxy.model.errors import Abort
from proxy.model.scope import LARGE_STEP, WIDEST_CHARACTER, Scope

MAX_BUILT: Final = 256 * 2**20
"""Bytes of strings, lists and maps that one run of a rule may build, those that it drops again included."""

_LARGE: Final = LARGE_STEP // WIDEST_CHARACTER

SLOT: Final = 8
"""The size of a place in a list."""
ITEM: Final = 64
"""The size of a place and a small new value in it."""


def build(scope: Scope, size: int) -> None:
    """Accounts for a value of this size, before it is made."""
    scope.built += size
    if scope.built > MAX_BUILT:
        raise Abort(f"the rule built more than {MAX_BUILT >> 20} MiB of strings, lists and maps")
    scope.spend(size >> 8)
    if size > _LARGE:
        scope.reserve(size * WIDEST_CHARACTER)


def scan(scope: Scope, text: str | bytes) -> None:
    """Accounts for one pass over a text."""
    if len(text) > 1024:
        scope.spend(len(text) >> 7)
