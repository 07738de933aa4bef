"""Lists that did not fit in memory. Fetching one again at once would only load the API server."""

from collections.abc import Hashable
from time import monotonic
from typing import Final, NamedTuple

from proxy.model.lookup import Reply

_FIRST_PAUSE: Final = 15.0
_LONGEST_PAUSE: Final = 300.0
_MAX_REMEMBERED: Final = 256


class _Failed(NamedTuple):
    reply: Reply
    pause: float
    until: float


class ListBackoff:
    def __init__(self) -> None:
        self._failed: dict[Hashable, _Failed] = {}

    def failure(self, key: Hashable) -> Reply | None:
        failed = self._failed.get(key)
        return failed.reply if failed and failed.until > monotonic() else None

    def failed(self, key: Hashable, reply: Reply) -> None:
        if self.failure(key):
            return  # Two lists were under way together.
        last = self._failed.pop(key, None)
        recent = last is not None and last.until + _LONGEST_PAUSE > monotonic()
        pause = min(2 * last.pause, _LONGEST_PAUSE) if last and recent else _FIRST_PAUSE
        if len(self._failed) >= _MAX_REMEMBERED:
            del self._failed[next(iter(self._failed))]
        self._failed[key] = _Failed(reply, pause, monotonic() + pause)

    def succeeded(self, key: Hashable) -> None:
        self._failed.pop(key, None)
