"""Kyverno's `resource` library."""

from dataclasses import dataclass
from typing import ClassVar

from proxy.lang.cel.library.export import to_json
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.tree import CelNode, Op
from proxy.lang.cel.values import Value
from proxy.model.errors import LookupFailed
from proxy.model.lookup import HOLE, ApiPath, LookupFailure, ResourceOfKind
from proxy.model.scope import Scope
from proxy.policy.cel.library.call_site import CallSite, text_pairs
from proxy.policy.lookups.access import refused
from proxy.policy.lookups.call_body import encode_body
from proxy.values.json import EMPTY
from proxy.values.kubernetes.selector import from_label_selector


@dataclass(frozen=True, slots=True)
class ResourceClient:
    cel_name: ClassVar[str] = "resource"


@dataclass(frozen=True, slots=True)
class ResourceType:
    cel_name: ClassVar[str] = "GroupVersionResource"

    api_version: str
    resource: str


def api_path(api_version: str, resource: str, namespace: str = "", name: str = "") -> ApiPath:
    """A part that is not one segment stays whole, for Access to refuse."""
    group, _, version = api_version.rpartition("/")
    return ApiPath(group, version, resource, namespace, name)


def resource_overloads(site: CallSite, method: str) -> Library:
    """A resource is named by apiVersion and plural, or by `ToGVR`. A namespaced policy may leave out the namespace."""
    library = Library()
    if method == "ToGVR":
        library.add(
            method, (ResourceClient, str, str), ResourceType, _ResourceCalls(site, 0, 0).find_type, fetches=True
        )
        return library
    tails: tuple[tuple[type, ...], ...] = {"Get": ((str,),), "List": ((), (dict,)), "Post": ((dict,),)}[method]
    may_omit_namespace = bool(site.env.access.tenant) or method == "Post"
    kinds = [argument.kind for argument in site.arguments]
    fitting = []
    for head in ((str, str), (ResourceType,)):
        for middle in ((str,), ()) if may_omit_namespace else ((str,),):
            calls = _ResourceCalls(site, len(head), len(middle))
            for tail in tails:
                library.add(method, (ResourceClient, *head, *middle, *tail), dict, calls.of(method), fetches=True)
                if library[method][-1].may_take(kinds):
                    fitting.append(calls)
    if len(fitting) == 1:
        site.env.access.check_api(site.field, fitting[0].outline(method), "POST" if method == "Post" else "GET")
    return library


class _ResourceCalls:
    def __init__(self, site: CallSite, head: int, middle: int) -> None:
        """`head` arguments name the resource, and then `middle` the namespace."""
        self._site = site
        self._head = head
        self._middle = middle

    def _split(self, arguments: tuple[Value, ...]) -> tuple[ApiPath, tuple[Value, ...]]:
        """The path of the collection, and the arguments that are left."""
        first, rest = arguments[0], arguments[self._head :]
        api_version, resource = arguments[:2] if self._head == 2 else (first.api_version, first.resource)
        namespace = rest[0] if self._middle else self._site.env.access.tenant
        return api_path(api_version, resource, namespace), rest[self._middle :]

    def outline(self, method: str) -> ApiPath:
        known: list[Value] = [_known(argument) for argument in self._site.arguments[1:]]
        if self._head == 1:
            known[0] = ResourceType(HOLE, HOLE)
        path, rest = self._split(tuple(known))
        return path._replace(
            group=HOLE if path.version == HOLE else path.group, name=rest[0] if method == "Get" else ""
        )

    def of(self, method: str) -> Value:
        entry, access = self._site.entry, self._site.env.access

        def call(scope: Scope, _: ResourceClient, *arguments: Value) -> Value:
            self._site.check_outgoing(scope)
            path, rest = self._split(arguments)
            if not path.resource:
                raise refused(entry, "the path is incomplete")
            if method == "Post":
                return access.read_api(scope, entry, path, "POST", encode_body(to_json(scope, rest[0])))
            if method == "List":
                return access.read_api(scope, entry, path._replace(query=self._selecting(*rest)))
            if not rest[0]:
                raise LookupFailed(entry, LookupFailure.NOT_FOUND, "the name is empty")
            return access.read_api(scope, entry, path._replace(name=rest[0]))

        return call

    def _selecting(self, labels: Value = EMPTY) -> tuple[tuple[str, str], ...]:
        pairs = text_pairs("List", labels)
        try:
            from_label_selector({"matchLabels": dict(pairs)})
        except ValueError:
            raise refused(self._site.entry, "a label's name or value is malformed") from None
        return (("labelSelector", ",".join(map("=".join, pairs))),) if pairs else ()

    def find_type(self, scope: Scope, _: ResourceClient, api_version: str, kind: str) -> ResourceType:
        return ResourceType(api_version, scope.fetch(ResourceOfKind(api_version, kind), self._site.entry)["resource"])


def _known(argument: CelNode) -> str:
    return str(argument.value) if argument.op is Op.CONST else HOLE
