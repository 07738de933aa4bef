"""What each review takes from the memory budget, from its first bytes until its answer has left."""

import asyncio
from collections import Counter
from typing import Any, Final

import orjson

from proxy.model.memory_budget import FAIR_SHARES, INTERPRETER, Holding, MemoryBudget, Tenure
from proxy.review.allowance import LimitExceeded
from proxy.review.decode import ENVELOPE, find_namespace
from proxy.settings.types import format_size
from proxy.values.json import Json
from proxy.values.json_weight import HEAVIEST_BYTE, measure_json

UNCOUNTED: Final = 8 << 10
"""A body or an answer up to this size is part of its connection's weight, so the usual review claims nothing."""
SMALL_BODY: Final = 64 << 10
"""A body up to this size counts against neither `max-buffered` nor `max-values`, and is weighed only if it waits."""

_WAITING: Final = 16 << 10
"""The task and the frames of a review that waits."""
_SCRATCH_A_VALUE: Final = 16
"""orjson builds a tree of its own, beside a copy of the text, before it makes Python's values."""


class SharedBound:
    """A setting that bounds all reviews together. It spares a namespace that holds a sixteenth of it or less."""

    def __init__(self, bound: int) -> None:
        self.bound = bound
        self.used = 0
        self._held: Counter[str] = Counter()

    def take(self, namespace: str, more: int, own: int = 0) -> bool:
        """`own` is what the same review holds already. A review that is alone always fits."""
        crowded = self.used > own and self.used + more > self.bound
        if crowded and self._held[namespace] + more > self.bound // FAIR_SHARES:
            return False
        self.used += more
        self._held[namespace] += more
        return True

    def release(self, namespace: str, size: int) -> None:
        self.used -= size
        self._held[namespace] -= size
        if not self._held[namespace]:
            del self._held[namespace]


class ReviewMemory:
    """What the reviews of one listener share."""

    def __init__(self, budget: MemoryBudget, *, max_buffered: int, max_values: int) -> None:
        self.account = budget.account("reviews", Tenure.LIVE, preempt=self._preempt)
        self.buffered = SharedBound(max_buffered)
        self.values = SharedBound(max_values)
        self.waiting: dict[str, dict[ReviewClaim, asyncio.Task[Any]]] = {}
        """The reviews that wait, by namespace and oldest first."""

    def _preempt(self, namespace: str) -> bool:
        """Deny the namespace's newest waiting review. Its oldest stays, so every namespace makes progress."""
        waiting = self.waiting.get(namespace, {})
        # The task that is running would finish its review, and the cancellation would strike its next one.
        if len(waiting) < 2 or next(reversed(waiting.values())) is asyncio.current_task():
            return False
        self.end(namespace, next(reversed(waiting)), _no_room())
        return True

    def end(self, namespace: str, claim: "ReviewClaim", refusal: LimitExceeded) -> None:
        """Have a review that waits answered with this denial."""
        self.waiting[namespace][claim].cancel()
        claim.refusal = refusal
        claim.release()


class ReviewClaim:
    """One review's part of the budget. Every method that takes memory raises LimitExceeded if there is none."""

    # Defaults on the class keep a claim cheap to make, and most claims take nothing.
    refusal: LimitExceeded | None = None
    """Why the review is denied without being decided."""
    holding: Holding | None = None
    _buffered = 0
    _values = 0
    _weighed = False
    _waits = False

    def __init__(self, memory: ReviewMemory) -> None:
        self._memory = memory
        self.body = b""
        """Its start alone, while the rest is arriving or once the review is refused."""

    @property
    def most(self) -> int:
        """No review can take more than this."""
        return self._memory.account.budget.common

    def accounted(self) -> int:
        return INTERPRETER + self._memory.account.budget.used

    def check_room(self, size: int) -> None:
        """For memory that is freed again before anything else runs."""
        self.take(size)
        self.give_back(size)

    def take(self, size: int) -> None:
        if size > self.most:
            raise LimitExceeded("max-memory", "the review takes more memory than the webhook has")
        if self.refusal is not None or not self._holding().grow(size):
            raise _no_room()

    def give_back(self, size: int) -> None:
        if self.holding is not None:
            self.holding.resize(self.holding.size - size)

    def buffer(self, size: int) -> None:
        """The body has grown to this size."""
        holding, buffered = self._holding(), self._memory.buffered
        if size > SMALL_BODY:
            if not buffered.take(holding.namespace, size - self._buffered, self._buffered):
                bound = format_size(buffered.bound)
                raise LimitExceeded("max-buffered", f"the webhook holds {bound}B of reviews; try again", 429)
            self._buffered = size
        self.take(size - holding.size)

    def parse_large(self) -> None:
        """Before a body over SMALL_BODY is parsed, which can take 50 times its size."""
        values = self._memory.values
        size = measure_json(self.body, values.bound)
        if size.values > values.bound:
            raise LimitExceeded("max-values", f"the review holds more than {values.bound:,} values")
        if not values.take(self._holding().namespace, size.values):
            raise LimitExceeded("max-values", "the webhook is deciding other large reviews; try again", 429)
        self._values, self._weighed = size.values, True
        scratch = len(self.body) + size.values * _SCRATCH_A_VALUE
        self.check_room(size.weight + scratch)
        self.take(size.weight)

    def wait(self, size: int = 0) -> None:
        """The review is about to wait with `size` more in hand. From its first wait on, it can be preempted."""
        if self._waits:
            self.take(size)
            return
        self.take(size + _WAITING + (0 if self._weighed else self._parsed_weight(self.body)))
        task = asyncio.current_task()
        assert task is not None
        self._waits = True
        self._memory.waiting.setdefault(self._holding().namespace, {})[self] = task

    def parse(self, text: bytes) -> Json:
        """For JSON other than the body."""
        if len(text) > UNCOUNTED:
            self.take(self._parsed_weight(text))
        return orjson.loads(text)

    def _parsed_weight(self, text: bytes) -> int:
        """Weighing costs more than parsing, so while memory is plentiful a small text counts as the worst."""
        account = self._memory.account
        if len(text) <= SMALL_BODY and account.used < account.budget.fair_share:
            return len(text) * HEAVIEST_BYTE
        return measure_json(text).weight

    def stop_waiting(self) -> None:
        if self._waits and self.holding is not None:
            self._waits = False
            waiting, namespace = self._memory.waiting, self.holding.namespace
            waiting[namespace].pop(self, None)
            if not waiting[namespace]:
                del waiting[namespace]

    def release(self, unsent: int = 0) -> None:
        """Give back all but the part of the answer that the client has not taken."""
        if self.holding is None:
            return
        self.stop_waiting()
        if self._buffered or self._values:
            self._memory.buffered.release(self.holding.namespace, self._buffered)
            self._memory.values.release(self.holding.namespace, self._values)
            self._buffered = self._values = 0
        self.holding.resize(unsent)
        if not unsent:
            self.holding = None

    def refuse(self, refusal: LimitExceeded) -> None:
        # A traceback would keep the body alive until the next collection.
        self.refusal = refusal.with_traceback(None)
        self.body = self.body[:ENVELOPE]
        self.release()

    def _holding(self) -> Holding:
        if self.holding is None:
            self.holding = Holding(self._memory.account, find_namespace(self.body))
        return self.holding


def _no_room() -> LimitExceeded:
    return LimitExceeded("max-memory", "the webhook has no more memory for this namespace's reviews; try again", 429)
