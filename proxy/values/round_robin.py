"""A fair queue, so that one namespace's many waiting items do not delay another's few."""

from collections import deque
from collections.abc import Hashable
from typing import TypeVar

T = TypeVar("T")


class RoundRobin(dict[Hashable, deque[T]]):
    """One queue for each party, served in rotation.

    It is a dict so that the test for emptiness, which every review makes, calls no Python code.
    """

    def add(self, party: Hashable, item: T) -> None:
        self.setdefault(party, deque()).append(item)

    def take(self) -> T:
        """Returns the oldest item of the first party, and moves that party to the back."""
        party = next(iter(self))
        queue = self.pop(party)
        item = queue.popleft()
        if queue:
            self[party] = queue
        return item
