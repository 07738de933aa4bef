"""Puts the cluster's policy objects in force."""

from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import NamedTuple

import structlog

from proxy.control.chore import Chore
from proxy.control.policy_check import PolicyCheck, as_document
from proxy.control.policy_kinds import PolicyKind
from proxy.control.policy_store import PolicyStore
from proxy.control.policy_watch import PolicyWatch, revision_of
from proxy.control.served import Served
from proxy.kube.client import KubeClient
from proxy.kube.discovery import Resource
from proxy.model.fields import Problem
from proxy.model.sample import Sample
from proxy.values.data import Json, text_at
from proxy.values.documents import Document

log = structlog.get_logger()


class Stored(NamedTuple):
    """One object of the cluster, and what became of it."""

    kind: PolicyKind
    resource: Resource
    item: Json
    document: Document
    running: Document | None
    """The version in force: `document`, the last good one before it, or none."""
    problems: Sequence[Problem] = ()


class ClusterPolicies:
    def __init__(
        self,
        client: KubeClient,
        served: Served,
        store: PolicyStore,
        check: PolicyCheck,
        on_change: Callable[[], None],
        *,
        namespace: str,
        optional: bool,
    ) -> None:
        self.chore = Chore("policies", self._apply)
        self.watch = PolicyWatch(client, served, self.chore.wake, namespace=namespace, optional=optional)
        self.stored: dict[str, Stored] = {}
        """By uid."""
        self.loaded = False
        """Whether the policies that were there at the start are in force."""
        self._store = store
        self._check = check
        self._on_change = on_change
        self._findings: dict[int, list[Problem]] = {}
        self._in_force: list[Document] | None = None
        self._stale_since: float | None = monotonic()

    async def confirmed(self) -> bool:
        """Whether a live read finds exactly the objects that we have acted on."""
        live = await self.watch.live_revisions()
        return self.loaded and live == {revision_of(each.item) for each in self.stored.values()}

    def problems_of(self, stored: Stored) -> Sequence[Problem]:
        return stored.problems or self._findings.get(id(stored.running), ())

    def samples(self) -> Iterable[Sample]:
        since = self._stale_since
        stale_for = 0 if since is None else monotonic() - since
        not_ready = sum(bool(self.problems_of(each)) for each in self.stored.values())
        yield Sample("cluster_stale", "gauge", "1 while changes to policies cannot be seen.", since is not None)
        yield Sample("cluster_stale_seconds", "gauge", "For how long changes to policies could not be seen.", stale_for)
        yield Sample("cluster_policies_not_ready", "gauge", "Policy objects in the cluster with a problem.", not_ready)

    async def _apply(self) -> None:
        self._stale_since = None if self.watch.synced else self._stale_since or monotonic()
        if not self.watch.complete:
            return
        stored = {}
        for kind, (resource, items) in self.watch.held.items():
            for item in items:
                uid = text_at(item, "metadata", "uid")
                stored[uid] = await self._judge(kind, resource, item, self.stored.get(uid))
        documents = [each.running for each in stored.values() if each.running]
        if documents != self._in_force:
            findings = await self._store.replace("cluster", documents)
            self._in_force, self._findings = documents, {}
            for finding in findings:
                self._findings.setdefault(id(finding.document), []).append(finding.problem)
            log.info("cluster policies loaded", objects=len(documents))
        for uid, each in stored.items():
            if uid not in self.stored or self.stored[uid].document is not each.document:
                for problem in self.problems_of(each):
                    log.error("policy object is not ready", object=each.document.source, cause=str(problem))
        self.stored, self.loaded = stored, True
        self._on_change()

    async def _judge(self, kind: PolicyKind, resource: Resource, item: Json, before: Stored | None) -> Stored:
        if before and before.item is item and before.resource == resource:
            return before
        document = as_document(item)
        if before and before.document.value == document.value:
            return before._replace(resource=resource, item=item)
        if misplaced := self._check.placement.problem(item):
            return Stored(kind, resource, item, document, None, [misplaced])
        # A bad edit that got past our webhook leaves a policy as it was. To keep an exception would excuse too much.
        was_good = before and not kind.is_exception and id(before.running) not in self._findings
        if before and was_good and (problems := await self._check.problems(document)):
            return Stored(kind, resource, item, document, before.running, problems)
        return Stored(kind, resource, item, document, document)
