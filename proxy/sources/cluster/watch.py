"""The policy objects that the cluster holds, of whichever kinds and versions it serves."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Final, NamedTuple

import structlog

from proxy.kube.access_review import Rights
from proxy.kube.client import KubeClient, Query
from proxy.kube.discovery import Resource
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.errors import KubeError
from proxy.kube.informer import Informer, Key
from proxy.kube.paths import ONLY_METADATA, encode_path
from proxy.kube.reconciler import Reconciler
from proxy.model.lookup import ApiPath
from proxy.policy.kind_registry import Compiler, PolicyKind
from proxy.sources.cluster.policy_object import PolicyObject
from proxy.values.json import Json, dig, text_at

log = structlog.get_logger()

_COMPARE_RIGHTS_AFTER: Final = 30.0
_ASK_AGAIN_AFTER: Final = 900.0
"""Asking takes a call for each kind, so it is done sooner only when our rights have changed."""


class Held(NamedTuple):
    """The objects of one kind, as last seen."""

    resource: Resource
    items: list[PolicyObject]


Summarize = Callable[[Json, PolicyObject | None], PolicyObject]


class _Summaries(Informer):
    """Holds no object whole, since tenants can store any amount."""

    def __init__(
        self,
        client: KubeClient,
        path: str,
        query: Query,
        summarize: Summarize,
        on_change: Callable[[], None],
        on_deletion: Callable[[Json], None],
    ) -> None:
        super().__init__(client, path, query=query, on_change=on_change)
        self._summarize, self._on_deletion = summarize, on_deletion

    def _apply(self, event: Json) -> None:
        super()._apply(event)
        if event.get("type") == "DELETED":
            self._on_deletion(event["object"])

    def _keep(self, key: Key, item: Json) -> Json:
        return self._summarize(super()._keep(key, item), self.items.get(key))


class _KindWatch(NamedTuple):
    resource: Resource
    informer: Informer
    task: asyncio.Task[None]


def path_of(resource: Resource, namespace: str = "", name: str = "", subresource: str = "") -> str:
    return encode_path(
        ApiPath(
            group=resource.group,
            version=resource.version,
            namespace=namespace,
            resource=resource.plural,
            name=name,
            subresource=subresource,
        )
    )


def is_selectable(kind: PolicyKind) -> bool:
    """Exceptions and global entries serve policies, so they count whatever their labels are."""
    return not kind.is_exception and kind.compiler is not Compiler.GLOBAL_ENTRY


def _revision_of(item: Json) -> tuple[str, Json]:
    """Changes with the spec, and not with the status."""
    return text_at(item, "metadata", "uid"), dig(item, "metadata", "generation")


class PolicyWatch:
    """With a `namespace`, only that one is watched. If `optional`, so are only the kinds that we may read."""

    def __init__(
        self,
        client: KubeClient,
        served: DiscoveryPoller,
        kinds: Sequence[PolicyKind],
        summarize: Summarize,
        on_change: Callable[[], None],
        *,
        namespace: str,
        optional: bool,
        selector: str = "",
    ) -> None:
        self._kinds = kinds
        self._summarize = summarize
        self.held: dict[PolicyKind, Held] = {}
        self.complete = False
        """Whether every kind has been read at least once."""
        self.on_version: Callable[[Json], None] = lambda _: None
        """It is told each version that a watch brings, even one that is gone before it can be compiled."""
        self.on_deletion: Callable[[Json], None] = lambda _: None
        """It is told the last version of an object that a watch sees go. A new list does not show that."""
        self.reconciler = Reconciler("watch", self._follow, rest=0)
        self._client = client
        self._served = served
        self._on_change = on_change
        self._namespace = namespace
        self._optional = optional
        self._selector = selector
        self._watches: dict[PolicyKind, _KindWatch] = {}
        self._gone: set[PolicyKind] = set()
        self._rights: frozenset[str] | None = None
        self._rights_read_at = float("-inf")
        self._refused_at: dict[PolicyKind, float] = {}

    @property
    def synced(self) -> bool:
        return self.complete and self._served.current and all(_is_current(w.informer) for w in self._watches.values())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._group:
            await self.reconciler.run()

    async def live_revisions(self) -> set[tuple[str, Json]]:
        """What the API server holds at this moment, whatever our watches have seen."""
        revisions: set[tuple[str, Json]] = set()
        for kind, resource in self._offered():
            # Metadata holds annotations, of which tenants can store more than one reply may have.
            path = path_of(resource, self._namespace)
            async for page in self._client.list_pages(path, query=self._query(kind), accept=ONLY_METADATA):
                revisions.update(map(_revision_of, page["items"]))
        return revisions

    def _query(self, kind: PolicyKind) -> Query:
        return {"labelSelector": self._selector} if self._selector and is_selectable(kind) else None

    def _offered(self) -> Iterator[tuple[PolicyKind, Resource]]:
        groups = {kind.group for kind in self._kinds}
        served = [resource for resource in self._served.resources if resource.group in groups]
        for kind in self._kinds:
            name = kind.group, kind.plural
            versions = {each.version: each for each in served if (each.group, each.plural) == name}
            if versions and (kind.namespaced or not self._namespace):
                yield kind, next(versions[version] for version in (*kind.versions, *versions) if version in versions)

    async def _follow(self) -> float | None:
        if self._served.current:
            if self._optional and (self._refused_at or not self.complete):
                await self._notice_new_rights()
            self._watch_only({kind: resource for kind, resource in self._offered() if await self._may_watch(kind)})
        # A kind whose watch is down, or is moving to another version, keeps what it had.
        held = {kind: self.held[kind] for kind in self._watches if kind in self.held}
        for kind, watch in self._watches.items():
            if _is_current(watch.informer):
                held[kind] = Held(watch.resource, list(watch.informer.items.values()))
            elif watch.informer.missing and kind not in self._gone:
                self._served.reconciler.wake()  # Its CRD has changed, and the next poll may be far off.
        self._gone = {kind for kind, watch in self._watches.items() if watch.informer.missing}
        self.held = held
        self.complete = self.complete or (self._served.current and held.keys() == self._watches.keys())
        self._on_change()
        return _COMPARE_RIGHTS_AFTER if self._refused_at else None

    def _watch_only(self, wanted: dict[PolicyKind, Resource]) -> None:
        for kind, watch in list(self._watches.items()):
            # One API server that has just started may leave a kind out, so its watch must find it gone too.
            doubtful = kind not in wanted and kind in self.held and not watch.informer.missing
            if wanted.get(kind) != watch.resource and not doubtful:
                self._watches.pop(kind).task.cancel()
        for kind in wanted.keys() - self._watches.keys():
            informer = _Summaries(
                self._client,
                path_of(wanted[kind], self._namespace),
                self._query(kind),
                self._take,
                self.reconciler.wake,
                lambda item: self.on_deletion(item),
            )
            self._watches[kind] = _KindWatch(wanted[kind], informer, self._group.create_task(informer.run()))

    def _take(self, item: Json, before: PolicyObject | None) -> PolicyObject:
        self.on_version(item)
        return self._summarize(item, before)

    async def _notice_new_rights(self) -> None:
        if monotonic() - self._rights_read_at < _COMPARE_RIGHTS_AFTER:
            return
        self._rights_read_at, before = monotonic(), self._rights
        try:
            self._rights = await Rights(self._client).fingerprint(self._namespace or "default")
        except KubeError:
            self._rights = None
        if self._rights is None or self._rights != before:
            self._refused_at = dict.fromkeys(self._refused_at, float("-inf"))

    async def _may_watch(self, kind: PolicyKind) -> bool:
        if not self._optional or kind in self._watches:
            return True
        if kind in self._refused_at and monotonic() - self._refused_at[kind] < _ASK_AGAIN_AFTER:
            return False
        for verb in ("list", "watch"):
            if not await Rights(self._client).allows(verb, kind.group, kind.plural, self._namespace):
                if kind not in self._refused_at:
                    log.warning(f"no right to {verb} these, so they do not run", resource=f"{kind.plural}.{kind.group}")
                self._refused_at[kind] = monotonic()
                return False
        self._refused_at.pop(kind, None)
        return True


def _is_current(informer: Informer) -> bool:
    """A 404 may only mean that this version is no longer served, so it is for discovery to say that a kind is gone."""
    return informer.synced and not informer.missing
