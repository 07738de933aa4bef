"""Waiting as long as a busy server asks, when whoever wants the answer has that much time."""

import asyncio
import random
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC
from email.utils import parsedate_to_datetime
from time import monotonic, time
from typing import Final

_FIRST_BACKOFF: Final = 0.05
_MAX_RETRIES: Final = 10


@dataclass(slots=True)
class CallDeadline:
    """When the last waiter for a call gives up. It moves when a more patient one joins the call."""

    at: float = float("inf")
    spent_on_oversized_objects: bool = False
    """Whether it passed while a list of such objects was being read."""


call_deadline: Final[ContextVar[CallDeadline]] = ContextVar("call_deadline")


def current_deadline() -> float:
    return call_deadline.get(CallDeadline()).at


def parse_retry_after(header: str) -> float | None:
    """The seconds that a `Retry-After` header asks for, as a number or as a date. None if it says neither."""
    text = header.strip()
    if text.isascii() and text.isdigit():
        return float(text)
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return max(date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time(), 0)


class Retries:
    """The attempts of one call, which may take `timeout` seconds in all."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._ends = monotonic() + timeout
        self._count = 0

    @property
    def time_left(self) -> float:
        return max(self._ends - monotonic(), 0.001) if self._count else self._timeout

    async def wait(self, seconds: float | None) -> bool:
        """Waits, and says whether to try again. It says no at once if the answer would come too late to be used."""
        if seconds is None or self._count >= _MAX_RETRIES:
            return False
        # The jitter keeps calls that were turned away together from coming back together.
        delay = max(seconds, _FIRST_BACKOFF * 2**self._count) + random.uniform(0, _FIRST_BACKOFF)
        if monotonic() + delay >= min(self._ends, current_deadline()):
            return False
        self._count += 1
        await asyncio.sleep(delay)
        return True
