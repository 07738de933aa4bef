"""Everything that a running rule can see, and its only way to the clock and the world outside.

Each part has an owner, which alone assigns to it: `draft` has the object, `run` what one run of a rule has read and
computed, `build_budget` the count of what it builds, and this module the time.
"""

import os
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeVar

from proxy.model.draft import Draft
from proxy.model.errors import Abort, DataTooLarge, DeadlineExceeded, LookupFailed
from proxy.model.lookup import Lookup, LookupFailure, Reply
from proxy.model.request import Request
from proxy.model.run import Run, fetch, traced
from proxy.values.json import EMPTY, Json

if TYPE_CHECKING:
    from random import Random

    from proxy.model.rule import Rule

T = TypeVar("T")

FUEL: Final = 256
"""Steps of work between two looks at the clock."""
LARGE_STEP: Final = 8 << 20
_NOTHING_LEARNT: Final[Mapping[Hashable, Any]] = {}

SPEND_SOURCE: Final = "scope.fuel -= {steps}"
"""`Scope.spend` for generated loops, where a call would cost more than the loop. They test the fuel themselves."""


class Runtime:
    """Where a rule runs. This one has no data and never shares its thread."""

    max_lookups = 1000
    clock: Callable[[], float] = time.monotonic
    """The clock of deadlines and slices. It keeps the pace of the event loop's timers."""

    def peek(self, lookup: Lookup, scope: "Scope") -> Reply | None:
        """The reply if it is at hand. With `scope.live`, a cached one will not do."""
        return Reply(failure=LookupFailure.UNAVAILABLE, cause="there is no source for lookups")

    def wait(self, lookups: Sequence[Lookup], scope: "Scope") -> Sequence[Reply] | None:
        """The replies in order, or None if `scope.deadline` came first. May raise Suspend."""
        return None

    def share(self, scope: "Scope", now: float) -> None:
        """Called all through a computation, to let others run. May raise Suspend."""

    def reserve(self, scope: "Scope", size: int) -> None:
        """Called before one step takes this many bytes. May raise Suspend, and does not return if there is no room."""

    def prepare(self, scope: "Scope") -> None:
        """Called before each run of a rule that was compiled with `CompileOptions.offline`."""

    def explained(self, scope: "Scope", seconds: float) -> None:
        """Called after each run of a rule in a set made with `explain`. A rule's last run is the one that counts."""


class Scope(Draft):
    __slots__ = (
        "_learnt",
        "confirms_denials",
        "fuel",
        "host",
        "live",
        "presets",
        "review_deadline",
        "rule",
        "run",
        "started",
        "trace",
    )

    rule: "Rule"
    trace: list[str]
    """What `--explain` prints for this rule. Only code compiled with `explain` touches it."""

    def __init__(
        self, request: Request, host: Runtime, review_deadline: float = float("inf"), confirms_denials: bool = True
    ) -> None:
        Draft.__init__(self, request)
        self.confirms_denials = confirms_denials
        self.host = host
        self.review_deadline = review_deadline
        self.started = request.received
        """When the rule's own time began."""
        self.fuel = FUEL
        self.live = False
        self.presets: Mapping[str, Json] = EMPTY
        self.run = Run()
        self._learnt: Mapping[Hashable, tuple[Json, Any]] = _NOTHING_LEARNT

    fetch = fetch
    traced = traced

    def turn_to(self, rule: "Rule") -> None:
        self.rule = rule

    def restart(self, *, keep_replies: bool = False) -> None:
        """Undoes all that the rule has done, to the object too."""
        if keep_replies:
            self.run.reset_keeping_replies()
        else:
            self.run.reset()
        self.replace_object(self.base)

    def learn(self, topic: Hashable, subject: Json, fact: object) -> None:
        """Leaves the review's later rules something small that follows from this part of the request alone."""
        self._learnt = {**self._learnt, topic: (subject, fact)}

    def recall(self, topic: Hashable, subject: Json) -> Any:
        """What a rule has learnt of this very value, or None."""
        known = self._learnt.get(topic)
        return known[1] if known is not None and known[0] is subject else None

    def preset(self, variables: Mapping[str, Json]) -> None:
        self.presets = variables

    def start_trace(self, lines: list[str]) -> None:
        self.trace = lines

    def start_clock(self) -> None:
        """The rule's own time begins now."""
        self.started = self.host.clock()

    def in_half_the_time(self, work: Callable[[], T]) -> T:
        """Does the work with only the first half of the review's time."""
        whole = self.review_deadline
        self.review_deadline = (self.request.received + whole) / 2
        try:
            return work()
        finally:
            self.review_deadline = whole

    def reading_live(self, work: Callable[[], T]) -> T:
        """Does the work with no lookup answered from a cache."""
        self.live = True
        try:
            return work()
        finally:
            self.live = False

    def check_at_next_step(self) -> None:
        self.fuel = 0

    @property
    def deadline(self) -> float:
        return min(self.started + self.rule.timeout, self.review_deadline)

    def now(self) -> float:
        """Seconds since the epoch, frozen at the request's arrival."""
        return self.request.arrival_time()

    def random(self) -> "Random":
        """A generator that gives the same numbers each time this rule runs for this request."""
        return self.run.random(self._seed)

    def _seed(self) -> str:
        return f"{self.request.seed()}/{self.rule.policy.key}/{self.rule.name}"

    def spend(self, steps: int) -> None:
        """Account for work, a step being about a microsecond's worth."""
        self.fuel -= steps
        if self.fuel < 0:
            self.check()

    def reserve(self, size: int) -> None:
        """Before one step takes up to this many bytes. Smaller steps are counted when the rule's slice ends."""
        if size > LARGE_STEP:
            self.host.reserve(self, size)

    def each(self, items: Collection[T]) -> Iterable[T]:
        """The items, for a loop that must keep to the deadline."""
        count = len(items)
        if count < self.fuel:
            self.fuel -= count
            return items
        return self._paced(items)

    def _paced(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            self.fuel -= 1
            if self.fuel < 0:
                self.check()
            yield item

    def check(self) -> None:
        self.fuel = FUEL
        now = self.host.clock()
        if now > self.deadline:
            raise self.out_of_time()
        self.host.share(self, now)

    def out_of_time(self, when: str = "") -> DeadlineExceeded:
        if self.review_deadline < self.started + self.rule.timeout:
            return DeadlineExceeded(f"the review's deadline passed{when}")
        return _past_timeout(self.rule.timeout, when)

    def failure_of(self, entry: str, failure: LookupFailure, cause: str) -> BaseException:
        """What a rule that reads a failed lookup ends with."""
        if failure is LookupFailure.TIMED_OUT:
            return self.out_of_time(f' while it waited for lookup "{entry}"')
        if failure is LookupFailure.REFUSED:
            return Abort(f'lookup "{entry}" was refused', cause)
        if failure in (LookupFailure.PAST_CACHE_SIZE, LookupFailure.TOO_SLOW):
            return DataTooLarge(f'lookup "{entry}" failed ({failure})', cause)
        return LookupFailed(entry, failure, cause)

    def check_lookup_count(self, more: int) -> None:
        if len(self.run.replies) + more > self.host.max_lookups:
            raise Abort(f"the rule needs more than {self.host.max_lookups} lookups (max-lookups)")


class StandaloneScope(Scope):
    """For an expression outside any policy. It has a deadline, but no request, rule or lookups."""

    __slots__ = ("_now", "_secret", "_timeout")

    def __init__(self, timeout: float) -> None:
        self.host = Runtime()
        self.fuel = FUEL
        self.run = Run()
        self._timeout, self._now, self._secret = timeout, time.time(), os.urandom(16).hex()
        self.start_clock()

    def restart(self, *, keep_replies: bool = False) -> None:
        self.run.reset()

    @property
    def deadline(self) -> float:
        return self.started + self._timeout

    def now(self) -> float:
        return self._now

    def _seed(self) -> str:
        return self._secret

    def out_of_time(self, when: str = "") -> DeadlineExceeded:
        return _past_timeout(self._timeout, when)


def _past_timeout(timeout: float, when: str) -> DeadlineExceeded:
    return DeadlineExceeded(f"the rule's deadline of {timeout:g}s passed{when}")


Reader = Callable[[Scope], Json]
Test = Callable[[Scope], bool]
