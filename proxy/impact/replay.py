"""From audit events to the admission requests that they caused."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from time import time
from typing import Final, NamedTuple
from urllib.parse import parse_qs

from proxy.impact.attempt import Attempt, Passage
from proxy.impact.old_objects import OldObjects, StorageKey
from proxy.model.request import Shape
from proxy.model.rule import Rule
from proxy.offline.static_discovery import StaticDiscovery
from proxy.review.partial import Gap
from proxy.rules.patch.schema import kind_names
from proxy.values.json import Json, dig, list_at, map_at, text_at
from proxy.values.kubernetes.plurals import custom_plurals
from proxy.values.kubernetes.virtual_resources import is_virtual

_OPERATIONS: Final = {
    "create": "CREATE",
    "update": "UPDATE",
    "patch": "UPDATE",
    "delete": "DELETE",
    "deletecollection": "DELETE",
}
_CONNECTIONS: Final = {"exec": "Exec", "attach": "Attach", "portforward": "PortForward", "proxy": "Proxy"}
_SUBRESOURCE_KINDS: Final = {
    "scale": ("autoscaling/v1", "Scale"),
    "binding": ("v1", "Binding"),
    "eviction": ("policy/v1", "Eviction"),
    "token": ("authentication.k8s.io/v1", "TokenRequest"),
}
"""The subresources whose requests hold another kind than their parent."""
_DENIAL: Final = re.compile(r"admission webhook \S+ denied the request|ValidatingAdmissionPolicy .* denied request")


class _Addressee(NamedTuple):
    """What an event's `objectRef` names."""

    group: str
    version: str
    resource: str
    subresource: str
    namespace: str
    name: str

    @classmethod
    def of(cls, event: Json) -> "_Addressee":
        fields = ("apiGroup", "apiVersion", "resource", "subresource", "namespace", "name")
        reference = event.get("objectRef")
        found = cls(*(text_at(reference, field) for field in fields))
        return found._replace(namespace="") if found.is_namespace else found

    @property
    def is_namespace(self) -> bool:
        return self.resource == "namespaces" and not self.group

    @property
    def api_version(self) -> str:
        if self.subresource in _SUBRESOURCE_KINDS:
            api_version, _ = _SUBRESOURCE_KINDS[self.subresource]
            return api_version
        return f"{self.group}/{self.version}" if self.group else self.version

    @property
    def key(self) -> StorageKey:
        return StorageKey(self.group, self.resource, self.namespace, self.name)

    def whole(self, body: Json) -> Json:
        """The body if it is the object. It may also be a Status, a Table or only metadata."""
        is_whole = text_at(body, "apiVersion") == self.api_version and text_at(body, "kind") not in ("", "Status")
        return body if is_whole and type(body.get("metadata", {})) is dict else None


class Replay:
    def __init__(self, rules: Sequence[Rule], kinds: StaticDiscovery) -> None:
        self.left_out: Counter[str] = Counter()
        """Writes that admission did not decide, by the reason."""
        self._rules = rules
        self._kinds = kinds
        self._old = OldObjects()
        self._kind_of = cache(self._find_kind)
        self._needs_old = cache(self._has_rule_for_changes)

    def attempts(self, events: Iterable[Json]) -> Iterator[Attempt]:
        for event in events:
            if event.get("stage") not in ("ResponseComplete", None):
                continue
            verb = event["verb"]
            if verb in _OPERATIONS or text_at(event, "objectRef", "subresource") in _CONNECTIONS:
                yield from self._of_write(event, _Addressee.of(event))
            elif verb == "get" and "responseObject" in event:
                target = _Addressee.of(event)
                if not target.subresource and (value := target.whole(event["responseObject"])):
                    self._remember(target, value)

    def _of_write(self, event: Json, target: _Addressee) -> Iterator[Attempt]:
        if not (target.resource and target.version) or is_virtual(target.group, target.resource):
            return
        query = parse_qs(text_at(event, "requestURI").partition("?")[2])
        code = dig(event, "responseStatus", "code")
        has_failed = type(code) is int and code >= 400
        if "dryRun" in query or list_at(event, "requestObject", "dryRun"):
            self.left_out["dry runs"] += 1
        elif has_failed and not _DENIAL.search(text_at(event, "responseStatus", "message")[:1024]):
            self.left_out["failed writes"] += 1
        else:
            passage = Passage.DENIED if has_failed else Passage.ADMITTED
            if target.subresource in _CONNECTIONS:
                options = _connection_options(target, query) if "requestURI" in event else None
                yield self._attempt(event, target, "CONNECT", passage, options)
            elif _OPERATIONS[event["verb"]] == "DELETE":
                yield from self._deletions(event, target, passage)
            else:
                # A server-side apply, and for some kinds a PUT, creates what is not there.
                operation = "CREATE" if code == 201 else _OPERATIONS[event["verb"]]
                yield self._write(event, target, operation, passage)

    def _write(self, event: Json, target: _Addressee, operation: str, passage: Passage) -> Attempt:
        sent = None if event["verb"] == "patch" else target.whole(event.get("requestObject"))
        if sent is not None and target.namespace:
            sent = {**sent, "metadata": {**map_at(sent, "metadata"), "namespace": target.namespace}}
        is_parent = target.subresource not in _SUBRESOURCE_KINDS
        # What is created through a subresource is not stored, and the response may hold a token.
        stored = target.whole(event.get("responseObject")) if is_parent or operation == "UPDATE" else None
        target = target._replace(name=target.name or text_at(stored, "metadata", "name"))
        old = target.whole(self._old.before(target.key, stored)) if operation == "UPDATE" else None
        if passage is Passage.ADMITTED:
            if stored is not None and is_parent:
                self._remember(target, stored)
            elif target.subresource != "token":
                self._old.forget(target.key)
        attempt = self._attempt(event, target, operation, passage, stored or sent, old)
        if stored is None and sent is not None and passage is Passage.ADMITTED:
            return attempt._replace(passage=Passage.MANIFEST)
        return attempt._replace(sent=sent) if stored else attempt

    def _deletions(self, event: Json, target: _Addressee, passage: Passage) -> Iterator[Attempt]:
        """Admission sees each object of a collection by itself."""
        response = event.get("responseObject")
        if event["verb"] == "deletecollection" and type(response) is dict and "items" in response:
            head = {"apiVersion": target.api_version, "kind": text_at(response, "kind").removesuffix("List")}
            bodies = [head | item for item in list_at(response, "items") if type(item) is dict]
        else:
            bodies = [response]
        for body in map(target.whole, bodies):
            each = target._replace(name=target.name or text_at(body, "metadata", "name"))
            # The response already has a `deletionTimestamp`, so an earlier version is nearer to what admission saw.
            old = each.whole(self._old.before(each.key, body)) or body
            if passage is Passage.ADMITTED:
                self._old.forget(each.key)
                if list_at(body, "metadata", "finalizers"):
                    self._remember(each, body)
            yield self._attempt(event, each, "DELETE", passage, None, old)

    def _attempt(
        self, event: Json, target: _Addressee, operation: str, passage: Passage, value: Json, old: Json = None
    ) -> Attempt:
        user = map_at(event, "impersonatedUser") or map_at(event, "user")
        gaps = {Gap.OPTIONS}
        if not user.get("username"):
            gaps.add(Gap.REQUESTER)
        elif "groups" not in user:
            gaps.add(Gap.GROUPS)
        if value is None and operation != "DELETE":
            gaps.add(Gap.OBJECT)
            value = self._stand_in(target)
        if old is None and operation in ("UPDATE", "DELETE"):
            gaps.add(Gap.OLD_OBJECT)
            old = self._stand_in(target)
        group, _, version = (value or old)["apiVersion"].rpartition("/")
        kind = {"group": group, "version": version, "kind": (value or old)["kind"]}
        resource = {"group": target.group, "version": target.version, "resource": target.resource}
        request = {
            "uid": "",
            "kind": kind,
            "resource": resource,
            "requestKind": kind,
            "requestResource": resource,
            "name": target.name,
            "namespace": target.name if target.is_namespace else target.namespace,
            "operation": operation,
            "userInfo": dict(user),
            "object": value,
            "oldObject": old,
            "dryRun": False,
        }
        if target.subresource:
            request["subResource"] = request["requestSubResource"] = target.subresource
        return Attempt(request, frozenset(gaps), passage, _time_of(event))

    def _stand_in(self, target: _Addressee) -> Json:
        _, kind = _SUBRESOURCE_KINDS.get(target.subresource) or ("", self._kind_of(target.group, target.resource))
        metadata = {"name": target.name, "namespace": target.namespace}
        return {"apiVersion": target.api_version, "kind": kind, "metadata": metadata}

    def _find_kind(self, group: str, resource: str) -> str:
        """An event without a body names only the plural. The kind is a built-in one, or one that a rule names."""
        named = {target.kind for rule in self._rules for target in rule.match.targets if not target.kind.islower()}
        fits = (kind for kind in sorted(named | kind_names()) if resource in self._plurals(group, kind))
        return next(fits, resource)

    def _plurals(self, group: str, kind: str) -> tuple[str, ...]:
        return self._kinds.plural(group, kind), *custom_plurals(kind)

    def _remember(self, target: _Addressee, value: Json) -> None:
        if self._needs_old(target.group, target.version, target.resource, value["kind"]):
            self._old.keep(target.key, value)

    def _has_rule_for_changes(self, group: str, version: str, resource: str, kind: str) -> bool:
        shapes = [
            Shape(group, version, resource, subresource, kind, operation, "")
            for subresource, operation in (("", "UPDATE"), ("", "DELETE"), ("status", "UPDATE"))
        ]
        return any(rule.match.covers(shape) for rule in self._rules for shape in shapes)


def _connection_options(target: _Addressee, query: dict[str, list[str]]) -> Json:
    """The object of a CONNECT is made from the query."""
    kind = f"{target.resource.removesuffix('s').title()}{_CONNECTIONS[target.subresource]}Options"
    options: dict[str, Json] = {"apiVersion": "v1", "kind": kind}
    options |= {name: True for name in ("stdin", "stdout", "stderr", "tty") if {"true", "1"} & {*query.get(name, ())}}
    if "container" in query:
        options["container"] = query["container"][0]
    if "command" in query:
        options["command"] = query["command"]
    if "ports" in query:
        options["ports"] = [int(port) for port in re.findall("[0-9]{1,5}", ",".join(query["ports"]))]
    return options


def _time_of(event: Json) -> float:
    try:
        return datetime.fromisoformat(text_at(event, "requestReceivedTimestamp")).timestamp()
    except ValueError:
        return time()
