"""Running one rule on a request that is made from stored objects."""

from collections.abc import Callable
from typing import Final, NamedTuple

from proxy.lookups.resolver import Lookups
from proxy.model.lookup import ApiCall, Lookup, NamespaceRead, Reply
from proxy.model.request import Request
from proxy.model.result import Outcome
from proxy.model.rule import Rule
from proxy.review.driver import Driver
from proxy.review.reviewer import Reviewer
from proxy.review.routing import RoutingSnapshot
from proxy.review.runner import Mode
from proxy.review.stored import creation_request
from proxy.values.json import Json

_MODE: Final = Mode(keeps_passes=True, confirms_denials=False)


class Outdated(Exception):
    """The rule has been replaced. Its successor is run for every trigger, so nothing is lost."""


class _Observer(NamedTuple):
    live: bool
    on_lookup: Callable[[Lookup], None]


class RuleEvaluator:
    """It is also the resolver of its own reviews, so that it learns what each reads."""

    def __init__(self, snapshot: Callable[[], RoutingSnapshot], lookups: Lookups, max_lookups: int) -> None:
        self._lookups = lookups
        self._reviewer = Reviewer(snapshot, Driver(self, max_lookups), _MODE)
        self._observers: dict[Request, _Observer] = {}

    async def run(
        self, rule: Rule, request: Request, *, live: bool, on_lookup: Callable[[Lookup], None] = lambda _: None
    ) -> Outcome | None:
        """None if the rule does not match. With `live`, no cache answers for the API server. Raises Outdated."""
        self._observers[request] = _Observer(live, on_lookup)
        try:
            review = await self._reviewer.review_writes(request, rule.phase, rule)
        except LookupError:
            raise Outdated from None
        finally:
            del self._observers[request]
        return review.results[0].outcome if review.results else None

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        return self._lookups.peek(lookup, request, self._observe(lookup, request) or live)

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        return await self._lookups.load(lookup, request, self._observe(lookup, request) or live)

    def _observe(self, lookup: Lookup, request: Request) -> bool:
        """Whether the lookup must be live."""
        observer = self._observers.get(request)
        if observer is None:
            return False
        observer.on_lookup(lookup)
        return observer.live and isinstance(lookup, ApiCall | NamespaceRead)


def request_for(
    operation: str, plural: str, new: Json, old: Json = None, *, subresource: str = "", requester: Json = None
) -> Request:
    """The request that would have changed `old` into `new`."""
    raw = creation_request(new or old, plural).raw
    raw |= {"operation": operation, "object": new, "oldObject": old, "userInfo": requester or {}}
    if subresource:
        raw |= {"subResource": subresource, "requestSubResource": subresource}
    if subresource == "binding":
        kind = raw["kind"] | {"kind": "Binding"}
        metadata = {key: new["metadata"][key] for key in ("name", "namespace", "uid")}
        target = {"kind": "Node", "name": node_of(new)}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        raw |= {"kind": kind, "requestKind": kind, "object": binding, "oldObject": None}
    return Request(raw)


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))
