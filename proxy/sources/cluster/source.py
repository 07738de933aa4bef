"""Puts the cluster's policy objects in force."""

from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Final

import structlog

from proxy.documents.fields import Problem
from proxy.documents.files import Document
from proxy.kube.reconciler import Reconciler
from proxy.model.memory_budget import Holding
from proxy.model.sample import Sample
from proxy.policy.lookups.global_entry import GlobalEntry
from proxy.policy.stand_in import Claim, stand_in
from proxy.sources.cluster.choice import Chooser, StoredPolicy
from proxy.sources.cluster.last_good import LastGoodVersions
from proxy.sources.cluster.policy_object import OBJECT_WEIGHT
from proxy.sources.cluster.watch import PolicyWatch
from proxy.sources.store import PolicyStore

log = structlog.get_logger()

_RETRY: Final = 0.05
_REST: Final = 0.02
_REST_FOR_EACH_OBJECT: Final = 0.0001
"""A step goes over every object, so this keeps a stream of edits from taking much of the processor from reviews."""


class ClusterPolicies:
    def __init__(
        self,
        watch: PolicyWatch,
        records: LastGoodVersions | None,
        chooser: Chooser,
        store: PolicyStore,
        on_change: Callable[[], None],
    ) -> None:
        self.reconciler = Reconciler("policies", self._apply, rest=_REST)
        self.watch = watch
        self.records = records
        self.stored: dict[str, StoredPolicy] = {}
        """By uid, the cluster-scoped first, and then in the order in which namespaces got their shares."""
        self.loaded = False
        """Whether the policies that were there at the start are in force."""
        self._chooser = chooser
        self._store = store
        self._on_change = on_change
        self._held = Holding(store.account, "")
        self._findings: dict[Document, list[Problem]] = {}
        self._in_force: list[Document] | None = None
        self._stand_ins: dict[tuple[str, frozenset[Claim]], Document] = {}
        self._stale_since: float | None = monotonic()

    async def confirmed(self) -> bool:
        """Whether a live read finds exactly the objects that we have acted on."""
        live = await self.watch.live_revisions()
        return self.loaded and live == {(uid, each.item.generation) for uid, each in self.stored.items()}

    @property
    def global_entries(self) -> Sequence[GlobalEntry]:
        return self._store.bundle.global_entries

    def problems_of(self, stored: StoredPolicy) -> Sequence[Problem]:
        return stored.problems or (self._findings.get(stored.running.document, ()) if stored.running else ())

    def samples(self) -> Iterable[Sample]:
        since = self._stale_since
        stale_for = 0 if since is None else monotonic() - since
        not_ready = sum(bool(self.problems_of(each)) for each in self.stored.values())
        yield Sample("cluster_stale", "gauge", "1 while changes to policies cannot be seen.", since is not None)
        yield Sample("cluster_stale_seconds", "gauge", "For how long changes to policies could not be seen.", stale_for)
        yield Sample("cluster_policies_not_ready", "gauge", "Policy objects in the cluster with a problem.", not_ready)

    async def _apply(self) -> float | None:
        self._stale_since = None if self.watch.synced else self._stale_since or monotonic()
        if not self.watch.complete or (self.records and not self.records.known):
            return None
        records = self.records.newest() if self.records else {}
        choice = await self._chooser.choose(self.watch.held, records, self.stored if self.loaded else None)
        if choice is None:
            return _RETRY
        stored = choice.stored
        documents = [each.running.document for each in stored.values() if each.running]
        documents += self._stand_ins_for(stored.values())
        if self._in_force is None or set(documents) != set(self._in_force):
            findings = await self._store.replace("cluster", documents)
            self._in_force, self._findings = documents, {}
            for finding in findings:
                self._findings.setdefault(finding.document, []).append(finding.problem)
            log.info("cluster policies loaded", objects=len(documents))
        for uid, each in stored.items():
            before = self.stored.get(uid)
            if not before or (before.item.version.digest, before.problems) != (each.item.version.digest, each.problems):
                for problem in self.problems_of(each):
                    log.error("policy object is not ready", object=each.item.source, cause=str(problem))
        self._held.resize(OBJECT_WEIGHT * (len(stored) + len(records)))
        self.stored, self.loaded = stored, True
        self.reconciler.rest = max(_REST, _REST_FOR_EACH_OBJECT * len(stored))
        self._on_change()
        return None if choice.is_complete else _RETRY

    def _stand_ins_for(self, stored: Iterable[StoredPolicy]) -> Iterable[Document]:
        claims: dict[str, set[Claim]] = {}
        for each in stored:
            if each.running is None and each.item.claim:
                claims.setdefault(each.item.namespace, set()).add(each.item.claim)
        keys = [(namespace, frozenset(each)) for namespace, each in claims.items()]
        self._stand_ins = {key: self._stand_ins.get(key) or stand_in(*key) for key in keys}
        return self._stand_ins.values()
