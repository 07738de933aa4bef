"""Everything that a running rule can see, and its only way to the clock and the world outside."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final, TypeVar

from proxy.model.errors import Abort, DataTooLarge, DeadlineExceeded, LookupFailed, Pending
from proxy.model.lookup import Lookup, LookupFailure, Reply
from proxy.model.request import Request
from proxy.values.json import EMPTY, Json

if TYPE_CHECKING:
    from random import Random

    from proxy.model.rule import Rule

T = TypeVar("T")

FUEL: Final = 256
"""Steps of work between two looks at the clock."""
LARGE_STEP: Final = 8 << 20
WIDEST_CHARACTER: Final = 4
"""One emoji makes every character of its string take this many bytes."""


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


class Scope:
    __slots__ = (
        "base",
        "bindings",
        "built",
        "confirmable",
        "elements",
        "exceptions",
        "fuel",
        "host",
        "live",
        "object",
        "presets",
        "replies",
        "request",
        "request_value",
        "review_deadline",
        "rule",
        "started",
        "taint",
        "trace",
    )

    rule: "Rule"
    trace: list[str]
    """What `--explain` prints for this rule. Only code compiled with `explain` touches it."""

    def __init__(self, request: Request, host: Runtime, review_deadline: float = float("inf")) -> None:
        self.request = request
        self.host = host
        self.review_deadline = review_deadline
        self.started = request.received
        """When the rule's own time began."""
        self.object: Json = request.object
        """The object after the mutations so far."""
        self.base: Json = request.object
        """The object as the running rule found it."""
        self.request_value: Json = request.raw
        """What `request` means in an expression."""
        self.taint = 0
        """The marks of all that was read since it was last cleared."""
        self.fuel = FUEL
        self.built = 0
        """Bytes of strings, lists and maps that a CEL rule has made in this run."""
        self.replies: dict[Lookup, Reply] | None = None
        self.live = False
        self.confirmable = False
        """Whether the rule read something cached."""
        self.exceptions: tuple[Json, ...] = ()
        """The specs of matching exceptions that excuse only a part of the rule."""
        self.presets: Mapping[str, Json] = EMPTY
        """Variables from a values file. They stand in for lookups and for variables that the rule lacks."""
        self.bindings: dict[Any, Any] = {}
        """Context entries and CEL variables that this run has computed."""
        self.elements: list[tuple[Json, int, int]] = []
        """Value, index and taint of each enclosing `foreach` element, outermost first."""

    def restart(self, replies: dict[Lookup, Reply] | None = None) -> None:
        """Forget what the last run of a rule left behind."""
        self.bindings = {}
        self.elements = []
        self.taint = 0
        if self.replies and self.replies is not replies:
            self.replies.clear()  # A caught error's traceback may refer to it until the next collection.
        self.replies = replies
        self.confirmable = False

    def replace_object(self, replacement: Json) -> None:
        self.object = replacement
        self.request_value = {**self.request_value, "object": replacement}

    @property
    def deadline(self) -> float:
        return min(self.started + self.rule.timeout, self.review_deadline)

    def now(self) -> float:
        """Seconds since the epoch, frozen at the request's arrival."""
        return self.request.arrival_time()

    def random(self) -> "Random":
        """A generator that gives the same numbers each time this rule runs for this request."""
        from random import Random  # Few policies need it.

        if Random not in self.bindings:
            self.bindings[Random] = Random(f"{self.request.seed()}/{self.rule.policy.key}/{self.rule.name}")
        generator: Random = self.bindings[Random]
        return generator

    def traced(self, read: "Callable[[Scope], T]") -> tuple[T, int]:
        """A value, and the marks of what was read to make it."""
        outer, self.taint = self.taint, 0
        try:
            return read(self), self.taint
        finally:
            self.taint |= outer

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
        return DeadlineExceeded(f"the rule's deadline of {self.rule.timeout:g}s passed{when}")

    def fetch(self, lookup: Lookup, entry: str, marks: int = 0) -> Json:
        """The value of an authorized lookup, which carries `marks`. Raises Pending when it is not at hand."""
        replies = self.replies
        if replies is None:
            replies = self.replies = {}
        reply = replies.get(lookup) if replies else None
        if reply is None:
            if len(replies) >= self.host.max_lookups:
                self.check_lookup_count(1)
            reply = self.host.peek(lookup, self)
            if reply is None:
                raise Pending([lookup])
            replies[lookup] = reply
        if reply.cached:
            self.confirmable = True
        if reply.failure is None:
            self.taint |= marks | reply.taint
            return reply.value
        if reply.failure is LookupFailure.TIMED_OUT:
            raise self.out_of_time(f' while it waited for lookup "{entry}"')
        if reply.failure is LookupFailure.REFUSED:
            raise Abort(f'lookup "{entry}" was refused', reply.cause)
        if reply.failure in (LookupFailure.PAST_CACHE_SIZE, LookupFailure.TOO_SLOW):
            raise DataTooLarge(f'lookup "{entry}" failed ({reply.failure})', reply.cause)
        raise LookupFailed(entry, reply.failure, reply.cause)

    def check_lookup_count(self, more: int) -> None:
        if len(self.replies or ()) + more > self.host.max_lookups:
            raise Abort(f"the rule needs more than {self.host.max_lookups} lookups (max-lookups)")


Reader = Callable[[Scope], Json]
Test = Callable[[Scope], bool]
