"""Running one rule on a request that is made from stored objects."""

import asyncio
import re
from collections.abc import Callable
from math import inf
from typing import Final, NamedTuple

from proxy.kube.installation import Installation
from proxy.lookups.resolver import Lookups
from proxy.model.lookup import ApiCall, Lookup, LookupFailure, NamespaceRead, Reply
from proxy.model.request import Request
from proxy.model.result import Outcome
from proxy.model.rule import Rule
from proxy.policy.lookups.confinement import holds_secrets
from proxy.review.driver import Driver
from proxy.review.reviewer import Reviewer
from proxy.review.routing import RoutingSnapshot
from proxy.review.runner import Mode
from proxy.review.stored import creation_request
from proxy.values.json import Json, list_at, text_at

_MODE: Final = Mode(keeps_passes=True, confirms_denials=False)
_SHARED_FOR: Final = 1.0
_MOST_SHARED: Final = 32
_OURS: Final = Reply(failure=LookupFailure.FORBIDDEN, cause="no policy may read our own Secrets")


class Outdated(Exception):
    """The rule has been replaced. Its successor is run for every trigger, so nothing is lost."""


class _Observer(NamedTuple):
    live: bool
    on_lookup: Callable[[Lookup], None]
    fresh_since: Callable[[], float]


class _SharedRead(NamedTuple):
    began: float
    reply: Reply


def is_read_of_source(lookup: ApiCall) -> bool:
    return lookup.method == "GET" and (lookup.max_age == 0 or lookup.path.resource == "secrets")


class RuleEvaluator:
    """It is also the resolver of its own reviews, so that it learns what each reads."""

    def __init__(
        self, snapshot: Callable[[], RoutingSnapshot], lookups: Lookups, max_lookups: int, installation: Installation
    ) -> None:
        self._own_namespace = installation.namespace
        self._own_secrets = re.compile(rf"{re.escape(installation.name)}-(tls|ledger(-[0-9]+)?)")
        self._shared: dict[ApiCall, _SharedRead] = {}
        self._lookups = lookups
        self._reviewer = Reviewer(snapshot, Driver(self, max_lookups), _MODE)
        self._observers: dict[Request, _Observer] = {}

    async def run(
        self,
        rule: Rule,
        request: Request,
        *,
        live: bool,
        on_lookup: Callable[[Lookup], None] = lambda _: None,
        fresh_since: Callable[[], float] = lambda: inf,
    ) -> Outcome | None:
        """None if the rule does not match. With `live`, no cache answers for the API server. Raises Outdated.

        A read of a source that was sent after `fresh_since` is as good as a new one, so a thousand copies share it.
        """
        self._observers[request] = _Observer(live, on_lookup, fresh_since)
        try:
            review = await self._reviewer.review_writes(request, rule.phase, rule)
        except LookupError:
            raise Outdated from None
        finally:
            del self._observers[request]
        return review.results[0].outcome if review.results else None

    def peek(self, lookup: Lookup, request: Request, live: bool) -> Reply | None:
        live = self._observe(lookup, request) or live
        if type(lookup) is not ApiCall:
            return self._lookups.peek(lookup, request, live)
        shared, observer = self._shared.get(lookup), self._observers.get(request)
        if shared and observer and shared.began > observer.fresh_since():
            return shared.reply
        reply = self._lookups.peek(lookup, request, live)
        return reply and self._without_our_secrets(lookup, reply)

    async def load(self, lookup: Lookup, request: Request, live: bool) -> Reply:
        # The lookup may join a call that was sent before it, but none that was sent before its request was made.
        began = request.received
        reply = await self._lookups.load(lookup, request, self._observe(lookup, request) or live)
        if type(lookup) is not ApiCall:
            return reply
        reply = self._without_our_secrets(lookup, reply)
        if is_read_of_source(lookup) and reply.failure is None and len(self._shared) < _MOST_SHARED:
            if lookup not in self._shared:
                asyncio.get_running_loop().call_later(_SHARED_FOR, self._shared.pop, lookup)
            self._shared[lookup] = _SharedRead(began, reply)
        return reply

    def _without_our_secrets(self, call: ApiCall, reply: Reply) -> Reply:
        """This account reads the ledger, whose key signs every proof. A copy of it would let its reader forge them."""
        if reply.failure or not holds_secrets(call.path) or call.path.namespace not in ("", self._own_namespace):
            return reply
        if call.path.name:
            return _OURS if self._is_ours(reply.value) else reply
        items = [each for each in list_at(reply.value, "items") if not self._is_ours(each)]
        return reply._replace(value={**reply.value, "items": items})

    def _is_ours(self, secret: Json) -> bool:
        is_here = text_at(secret, "metadata", "namespace") == self._own_namespace
        return is_here and bool(self._own_secrets.fullmatch(text_at(secret, "metadata", "name")))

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
