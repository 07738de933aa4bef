"""The memory of a rule that runs on a greenlet, and so holds what it has built while other rules run."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Final

from proxy.model.lookup import ApiCall, Lookup, ServiceCall
from proxy.model.scope import Scope
from proxy.review.allowance import Allowance
from proxy.values.json_weight import weigh_unshared

GREENLET_WEIGHT: Final = 40 << 10
"""Its frames and saved stack, its scope, its task, and the call that it waits for."""

_MOST_BUILT_A_SECOND: Final = 20 << 30
"""The speed of a copy in memory."""
_MOST_UNEXPLAINED: Final = 16 << 20
_LARGEST_OBJECT: Final = 256 << 20
_LOOKUP_WEIGHT: Final = 512
_SENT_COPIES: Final = 3
_PAGE: Final = os.sysconf("SC_PAGE_SIZE")


class RuleMeter:
    """Charges a rule with what it holds each time that it stops."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._built = 0
        self._resident = 0
        self._mutated = 0

    def start(self) -> None:
        self._resident = resident_bytes()

    def computed(self, seconds: float) -> None:
        """In the middle of its work it holds what the process grew by, which covers every way to build a value."""
        resident = resident_bytes()
        built = max(self._built + resident - self._resident, 0)
        # A rule that fills pages which were freed before it ran shows no growth. So some memory that nobody is charged
        # with goes to it as well, as far as it could have built that much in its time.
        unexplained = min(resident - self._allowance.accounted(), seconds * _MOST_BUILT_A_SECOND)
        if unexplained > 0:
            built = max(built, min(self._built + int(unexplained), _MOST_UNEXPLAINED))
        self._built = self._change(self._built, built)

    def waits(self, lookups: Sequence[Lookup], scope: Scope) -> None:
        """While it waits it holds only its calls, and the work of the mutations before it."""
        self.drop_built()
        self._allowance.take(sum(map(_weigh_lookup, lookups)))
        if scope.object is not scope.request.object:
            self._mutated = self._change(self._mutated, weigh_unshared(scope.object, _LARGEST_OBJECT))

    def drop_built(self) -> None:
        self._built = self._change(self._built, 0)

    def _change(self, old: int, new: int) -> int:
        if new > old:
            self._allowance.take(new - old)
        elif new < old:
            self._allowance.give_back(old - new)
        return new


def _weigh_lookup(lookup: Lookup) -> int:
    if isinstance(lookup, ServiceCall):
        sent = len(lookup.url) + len(lookup.body or b"") + sum(len(value) for _, value in lookup.headers)
    elif isinstance(lookup, ApiCall):
        sent = len(lookup.body or b"") + sum(len(value) for _, value in lookup.path.query)
    else:
        sent = 0
    return _LOOKUP_WEIGHT + sent * _SENT_COPIES


def resident_bytes() -> int:
    """0 on a system other than Linux."""
    file = _open_statm()
    return 0 if file is None else int(os.pread(file, 64, 0).split()[1]) * _PAGE


@cache
def _open_statm() -> int | None:
    try:
        return os.open("/proc/self/statm", os.O_RDONLY)
    except OSError:
        return None
