"""What a review may use, and the error that ends one which needs more."""

from typing import Final, Protocol


class LimitExceeded(Exception):
    """A review that is answered with a denial, since an HTTP error would admit it under `failurePolicy: Ignore`."""

    def __init__(self, setting: str, message: str, code: int = 413) -> None:
        super().__init__(f"{message} ({setting})")
        self.setting = setting
        self.code = code


class Allowance(Protocol):
    """A review's part of the memory budget. What it raises for lack of room ends the review, not only a rule."""

    def wait(self, size: int = 0) -> None:
        """The review is about to wait with `size` more in hand. Its own task makes the first such call."""

    def take(self, size: int) -> None: ...

    def give_back(self, size: int) -> None: ...

    def check_room(self, size: int) -> None: ...

    def accounted(self) -> float:
        """How much of the process's memory the budget knows of."""


class _Unbounded:
    def wait(self, size: int = 0) -> None:
        pass

    take = give_back = check_room = wait

    def accounted(self) -> float:
        return float("inf")


UNBOUNDED: Final = _Unbounded()
