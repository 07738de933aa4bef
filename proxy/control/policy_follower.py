"""Following the cluster's policies and exceptions, which every process does in the same way. It writes nothing."""

from collections.abc import Callable, Iterable
from typing import Final

from proxy.control.settings import ClusterSettings
from proxy.control.webhooks.render import left_out_namespaces
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Task
from proxy.model.request import Request
from proxy.model.sample import Sample
from proxy.policy.kind_registry import find_kind, watched_kinds
from proxy.sources.cluster.admission import Placement, PolicyCheck
from proxy.sources.cluster.choice import Chooser
from proxy.sources.cluster.last_good import LastGoodVersions
from proxy.sources.cluster.policy_object import Bodies, PolicyObject, summarize
from proxy.sources.cluster.quota import PolicyQuota
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.cluster.watch import PolicyWatch, is_selectable
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, map_at, text_at
from proxy.values.kubernetes.selector import parse_selector

TENANTS_PART: Final = 1 / 2
"""Of the memory budget, for the policies of all namespaces together."""


class PolicyFollower:
    """Keeps the cluster's policies in `store`. `on_change` is called when they or the served resources changed.

    If `optional`, kinds that we may not read are left out. `stores_versions` says that this process's leader keeps the
    last good versions. `selector` chooses policies by their labels.
    """

    def __init__(
        self,
        settings: ClusterSettings,
        client: KubeClient,
        store: PolicyStore,
        on_change: Callable[[], None],
        *,
        sidecar_namespace: str = "",
        optional: bool = False,
        stores_versions: bool = False,
        selector: str = "",
    ) -> None:
        self.installation = Installation.of(settings)
        self.served = DiscoveryPoller(
            client, self._resources_changed, urgent=settings.register, namespaced=bool(sidecar_namespace)
        )
        self._on_change = on_change
        self._selector = parse_selector(selector)
        left_out = frozenset() if sidecar_namespace else left_out_namespaces(self.installation)
        quota = PolicyQuota(settings.max_namespace_policy_size, int(store.account.budget.total * TENANTS_PART))
        placement = Placement(settings.exception_namespace, left_out)
        self.check = PolicyCheck(store, placement, quota, client)
        self.policies: ClusterPolicies | None = None
        if not (kinds := watched_kinds(settings)):
            return
        bodies = Bodies(store.account, quota.limit)

        def summary(item: Json, before: PolicyObject | None) -> PolicyObject:
            misplaced = placement.problem(item["kind"], text_at(item, "metadata", "namespace"))
            return summarize(item, before, bodies, counts=not misplaced)

        def wake() -> None:
            policies.reconciler.wake()

        watch = PolicyWatch(
            client, self.served, kinds, summary, wake, namespace=sidecar_namespace, optional=optional, selector=selector
        )
        # A sidecar's own namespace is a tenant's, so nothing that is stored there could be trusted.
        has_records = settings.cluster_policies and not sidecar_namespace
        records = LastGoodVersions(client, self.installation, bodies, wake) if has_records else None
        chooser = Chooser(client, store, self.check, bodies, writes=stores_versions)
        self.policies = policies = ClusterPolicies(watch, records, chooser, store, on_change)

    @property
    def loaded(self) -> bool:
        """Whether the policies that were there at the start are in force."""
        return self.policies is None or self.policies.loaded

    async def review(self, request: Request) -> str:
        """Why a policy object is refused, or the empty string. One that the selector leaves out is another's."""
        kind = find_kind(request.group, request.kind)
        if kind and is_selectable(kind) and not self._selector.matches(map_at(request.object, "metadata", "labels")):
            return ""
        return await self.check.review(request)

    def tasks(self) -> list[Task]:
        tasks: list[Task] = [self.served.run]
        if self.policies:
            tasks += self.policies.watch.run, self.policies.reconciler.run
            tasks += [self.policies.records.run] if self.policies.records else []
        return tasks

    def samples(self) -> Iterable[Sample]:
        yield self.served.reconciler.sample()
        if self.policies:
            yield from (self.policies.watch.reconciler.sample(), self.policies.reconciler.sample())
            yield from self.policies.samples()

    def _resources_changed(self) -> None:
        if self.policies:
            self.policies.watch.reconciler.wake()
        self._on_change()
