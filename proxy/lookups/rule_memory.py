"""The memory of a rule that runs on a greenlet, and so holds what it has built while other rules run."""

import os
from functools import cache
from typing import Final, Protocol

GREENLET_WEIGHT: Final = 40 << 10
"""Its frames and saved stack, its scope, its task, and the call that it waits for."""

_MOST_BUILT_A_SECOND: Final = 20 << 30
"""The speed of a copy in memory."""
_PAGE: Final = os.sysconf("SC_PAGE_SIZE")


class Allowance(Protocol):
    """A review's part of the memory budget. What it raises for lack of room ends the review, not only a rule."""

    def wait(self, size: int = 0) -> None:
        """The review is about to wait with `size` more in hand. Its own task makes the first such call."""

    def take(self, size: int) -> None: ...

    def give_back(self, size: int) -> None: ...

    def check_room(self, size: int) -> None: ...

    def accounted(self) -> float:
        """How much of the process's memory the budget knows of."""


class Unbounded:
    def wait(self, size: int = 0) -> None:
        pass

    take = give_back = check_room = wait

    def accounted(self) -> float:
        return float("inf")


class RuleMeter:
    """Charges a rule with what the process grew by while the rule ran, which covers every way to build a value."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._held = 0
        self._resident = 0

    def start(self) -> None:
        self._resident = resident_bytes()

    def stop(self, seconds: float) -> None:
        resident = resident_bytes()
        # A rule that fills pages which were freed before it ran shows no growth. So memory that nobody is charged with
        # goes to it as well, as far as it could have built that much in its time.
        unexplained = min(resident - self._allowance.accounted(), seconds * _MOST_BUILT_A_SECOND)
        grown = max(resident - self._resident, -self._held)
        if unexplained > max(grown, 0):
            grown = int(unexplained)
        if grown > 0:
            self._allowance.take(grown)
        elif grown:
            self._allowance.give_back(-grown)
        self._held += grown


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
