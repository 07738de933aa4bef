"""What a request's path and query ask for."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, Protocol
from urllib.parse import parse_qsl

from proxy.model.rule import Phase
from proxy.model.webhook_path import FailurePolicy
from proxy.review.reinvocation import NOTE_EDITS
from proxy.review.routing import Delivery
from proxy.values.go.duration import parse_duration
from proxy.values.json import Json

_LANES = {"": None, "/fail": FailurePolicy.FAIL, "/ignore": FailurePolicy.IGNORE}
_PHASES = {"validate": Phase.VALIDATE, "mutate": Phase.MUTATE}

_WITHOUT_UPSTREAM = "own"
_CONVERTED = "/converted"
_STAMPS = "/stamp/"
# The API server allows no more for a webhook.
_LONGEST_TIMEOUT = 30.0


class Route(NamedTuple):
    name: str
    """`validate`, `mutate` or `policies`."""
    delivery: Delivery | None
    """None for the review of a policy object."""
    rest: str
    """The path after the name, for the upstream."""
    budget: float
    """Seconds from the request's arrival to its deadline."""
    forwards: bool = False
    """Whether the upstream gets the review after our policies."""
    edit_note: Callable[[Json], Json] | None = None
    """Set for a webhook that runs no policy, and only tends the note that mutations leave."""
    stamps: bool = False
    """Set for a webhook that runs no policy, and signs what `reconcile` will need to know. `rest` is its path."""

    @property
    def lane(self) -> FailurePolicy | None:
        return None if self.delivery is None else self.delivery.lane


class CallerCheck(Protocol):
    def admit(self, target: str) -> str | None:
        """The target without its token, or None for a caller who gets no answer."""

    def refuse(self, target: str) -> bool:
        """Counts a refusal. True if the call may be a real one that this replica cannot tell yet."""


class Router:
    """Without `callers`, anyone may send a review."""

    def __init__(
        self, default_timeout: float, *, has_upstream: bool, reviews_policies: bool, callers: CallerCheck | None = None
    ) -> None:
        self.callers = callers
        self._default_timeout = default_timeout
        self._has_upstream = has_upstream
        self._reviews_policies = reviews_policies
        self._cached = lru_cache(maxsize=256)(self._find)
        self.find: Callable[[str], Route | None] = self._cached if callers is None else partial(self._checked, callers)

    def _checked(self, callers: CallerCheck, target: str) -> Route | None:
        """The check comes before the cache, which so holds no token and nothing that a stranger sent."""
        admitted = callers.admit(target)
        # Nothing is signed for a caller without a token, even while other reviews need none.
        if admitted is None or (admitted is target and target.startswith(_STAMPS)):
            return None
        return self._cached(admitted)

    def _find(self, target: str) -> Route | None:
        path, _, query = target.partition("?")
        name, slash, rest = path.removeprefix("/").partition("/")
        rest = slash + rest
        if path == "/policies" and self._reviews_policies:
            return Route(name, None, "", self._budget(query))
        if name == _WITHOUT_UPSTREAM and (phase := rest[1:].removesuffix(_CONVERTED)) in _PHASES:
            delivery = Delivery(_PHASES[phase], converted=rest.endswith(_CONVERTED), hides_note=True)
            return Route(phase, delivery, "", self._budget(query))
        if name == "mutate" and rest in NOTE_EDITS and self.callers is not None:
            return Route(name, Delivery(Phase.MUTATE), rest, self._budget(query), edit_note=NOTE_EDITS[rest])
        if path.startswith(_STAMPS) and self.callers is not None:
            return Route("mutate", Delivery(Phase.MUTATE), path, self._budget(query), stamps=True)
        if name in _PHASES and self._has_upstream:
            return Route(name, Delivery(_PHASES[name]), rest, self._budget(query), forwards=True)
        if name in _PHASES and rest in _LANES:
            return Route(name, Delivery(_PHASES[name], _LANES[rest], hides_note=True), rest, self._budget(query))
        return None

    def _budget(self, query: str) -> float:
        nanoseconds = parse_duration(dict(parse_qsl(query)).get("timeout", ""))
        if nanoseconds is None or nanoseconds <= 0:
            return self._default_timeout
        timeout = min(nanoseconds / 1e9, _LONGEST_TIMEOUT)
        # The API server rounds up to whole seconds, so it may leave up to a second sooner than it says.
        return max(timeout - 1.1, timeout / 2)
