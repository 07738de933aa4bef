"""A cluster for `apply` and `check`, behind calls that block."""

import asyncio
from collections.abc import Collection, Coroutine, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import urlsplit

from proxy.documents.fields import Problem
from proxy.documents.files import Document, InputError
from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.client import KubeClient, Query
from proxy.kube.definitions import readable_definitions
from proxy.kube.discovery import Discovery, Resource
from proxy.kube.errors import ApiError, KubeError
from proxy.kube.kubeconfig import kubectl_files
from proxy.kube.stored_objects import first_versions, stored_pages
from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.lookup import ApiCall, GlobalRead, Lookup, LookupFailure, NamespaceRead, Reply, RolesRead
from proxy.model.scope import Scope
from proxy.policy.kind_registry import is_kyverno_policy_kind
from proxy.policy.load import Loader
from proxy.policy.options import CompileOptions
from proxy.sources.cluster.crd_defaults import CrdDefaults
from proxy.values.json import Json, map_at, text_at
from proxy.values.wildcard import has_wildcard, matches

if TYPE_CHECKING:
    from proxy.schemas.catalog import KindCatalog

T = TypeVar("T")


class NotPermitted(InputError):
    """The user lacks a right."""


class BlockingCluster:
    def __init__(
        self,
        runner: asyncio.Runner,
        client: KubeClient,
        lookups: Lookups,
        discovery: Discovery,
        options: CompileOptions,
    ) -> None:
        self._options = options
        self._defaults = CrdDefaults(client, logs=False)
        self._runner = runner
        self._client = client
        self.lookups = lookups
        self.resources = discovery.resources
        self.context_namespace = client.context_namespace
        self.forbidden: set[str] = set()
        """What rules looked up, and the user may not read."""

    def own_user(self) -> Json:
        """The `userInfo` that a write from this kubeconfig would have. Raises InputError."""
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        call = self._client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
        return map_at(_finish(self._runner, call, "learn who you are"), "status", "userInfo")

    def objects(self, resource: Resource, namespace: str = "") -> Iterator[Json]:
        """A page is in memory at a time. Raises InputError."""
        pages = stored_pages(self._client, resource, namespace)

        async def next_page() -> list[Json] | None:
            return await anext(pages, None)

        while (page := _finish(self._runner, next_page(), f"list {resource.plural}")) is not None:
            yield from page

    def items(self, path: str, query: Query = None, accept: str = "application/json") -> list[Json]:
        """A whole collection. Raises InputError."""

        async def read() -> list[Json]:
            pages = self._client.list_pages(path, query=query, accept=accept, timeout=60)
            return [item async for page in pages for item in page["items"]]

        return _finish(self._runner, read(), f"list {path}")

    def patch(self, path: str, change: Json) -> None:
        """A merge patch. Raises InputError."""
        call = self._client.request("PATCH", path, body=change, content_type="application/merge-patch+json", timeout=60)
        _finish(self._runner, call, f"write {path}")

    def policy_documents(self, *, only_exceptions: bool = False) -> list[Document]:
        return [self._document(item) for kind in self._policy_kinds(only_exceptions) for item in self.objects(kind)]

    def readable_policy_documents(
        self, namespaces: Collection[str], exception_namespaces: Sequence[str], *, only_exceptions: bool = False
    ) -> tuple[list[Document], list[str]]:
        """The policies that the user may list, everywhere or else where they bear on objects in `namespaces`, and the
        kinds left out."""
        documents: list[Document] = []
        unread: list[str] = []
        # A pattern cannot be listed, but those of the objects' namespaces that it covers can.
        covered = (each for each in namespaces if any(matches(pattern, each) for pattern in exception_namespaces))
        homes_of_exceptions = {*exception_namespaces, *covered}
        for kind in self._policy_kinds(only_exceptions):
            is_exception = kind.kind == "PolicyException"
            homes = homes_of_exceptions if is_exception else namespaces
            if (is_exception and not homes) or self._list_into(documents, kind, ""):
                continue
            name = f"{kind.plural}.{kind.group}"
            if not kind.namespaced:
                unread.append(name)
            elif refused := [
                each for each in sorted(homes) if has_wildcard(each) or not self._list_into(documents, kind, each)
            ]:
                unread.append(f"{name} in {' or '.join(refused)}")
        return documents, unread

    def _list_into(self, documents: list[Document], kind: Resource, namespace: str) -> bool:
        """False if the user lacks the right."""
        try:
            documents += map(self._document, self.objects(kind, namespace))
        except NotPermitted:
            return False
        return True

    def _document(self, item: Json) -> Document:
        """As `serve` runs it: without the defaults of the cluster's CRD that we do not know."""

        async def problems_of(document: Document) -> list[Problem]:
            return Loader(self._options).prepare(document)

        parts = item["kind"], text_at(item, "metadata", "namespace"), text_at(item, "metadata", "name")
        preparing = self._defaults.prepare(Document(item, "/".join(filter(None, parts))), problems_of)
        prepared = _finish(self._runner, preparing, f"read the defaults of {item['kind']}")
        return prepared.document

    def _policy_kinds(self, only_exceptions: bool) -> list[Resource]:
        is_wanted = partial(is_kyverno_policy_kind, only_exceptions=only_exceptions)
        return list(first_versions([each for each in self.resources if is_wanted(each.group, each.kind)]))

    def with_definitions(self, catalog: "KindCatalog", policies: Sequence[Document]) -> "KindCatalog":
        """The catalog, with the fields of the custom kinds that these policies name."""
        from proxy.policy.lint.mistakes import unexplored_resources  # Only `check` needs it.

        wanted = {each for policy in policies for each in unexplored_resources(policy.value, catalog)}
        return catalog.with_definitions(self._runner.run(readable_definitions(self._client, sorted(wanted))))

    def fetch(self, lookups: Sequence[Lookup], scope: Scope) -> Sequence[Reply] | None:
        async def load() -> Sequence[Reply]:
            async with asyncio.timeout(scope.deadline - monotonic()):
                return await asyncio.gather(*(self.lookups.load(each, scope.request, False) for each in lookups))

        try:
            replies = self._runner.run(load())
        except TimeoutError:
            return None
        for lookup, reply in zip(lookups, replies, strict=True):
            if reply.failure is LookupFailure.FORBIDDEN and (name := _name_of(lookup)):
                self.forbidden.add(name)
        return replies


def _name_of(lookup: Lookup) -> str:
    """Empty for what is not read with the user's rights."""
    match lookup:
        case ApiCall(path=path) if path.resource:
            resource = ".".join(filter(None, (path.resource, path.group)))
            return f"{resource} in {path.namespace}" if path.namespace else resource
        case NamespaceRead():
            return f"the Namespace {lookup.namespace}"
        case RolesRead():
            return "role bindings"
        case GlobalRead():
            return "the source of a global context entry"
    return ""


def _finish(runner: asyncio.Runner, work: Coroutine[Any, Any, T], purpose: str) -> T:
    try:
        return runner.run(work)
    except KubeError as error:
        is_forbidden = isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN
        raise (NotPermitted if is_forbidden else InputError)(f"cannot {purpose}: {error}") from None


@contextmanager
def open_cluster(kubeconfig: Path | None, context: str | None, options: CompileOptions) -> Iterator[BlockingCluster]:
    """Without a kubeconfig, those that kubectl would use."""
    with asyncio.Runner() as runner:
        client = _finish(runner, KubeClient.connect(kubeconfig or kubectl_files(), context), "use the cluster")
        guard = EgressGuard(EgressSettings(allow_egress=options.allow_egress, egress_strict=options.egress_strict))
        server = urlsplit(client.server)
        guard.forbid(server.hostname or "", server.port or 443)
        services = ServiceClient(guard)
        lookups = Lookups(LookupSettings(), client, services)
        try:
            discovery = Discovery(client)
            _finish(runner, discovery.refresh(), f"read {client.server}")
            yield BlockingCluster(runner, client, lookups, discovery, options)
        finally:
            for part in (lookups, services, client):
                runner.run(part.close())
