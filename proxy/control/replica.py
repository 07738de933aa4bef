"""Everything that a replica does in a cluster apart from lookups, behind one object."""

import asyncio
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Final

from proxy.control.last_good_writer import LastGoodWriter
from proxy.control.settings import ClusterSettings
from proxy.control.webhooks.render import left_out_namespaces
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Task
from proxy.model.request import Request
from proxy.model.result import Result
from proxy.model.sample import Sample
from proxy.policy.kind_registry import watched_kinds
from proxy.review.routing import RoutingSnapshot
from proxy.sources.cluster.admission import Placement, PolicyCheck
from proxy.sources.cluster.choice import Chooser
from proxy.sources.cluster.last_good import LastGoodVersions
from proxy.sources.cluster.policy_object import Bodies, PolicyObject, summarize
from proxy.sources.cluster.quota import PolicyQuota
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.cluster.watch import PolicyWatch
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, text_at

if TYPE_CHECKING:
    from proxy.control.controllers import Controllers

TENANTS_PART: Final = 1 / 2
"""Of the memory budget, for the policies of all namespaces together."""


class Replica:
    """`install_certificate` is None when the certificate comes from files."""

    def __init__(
        self,
        settings: ClusterSettings,
        client: KubeClient,
        store: PolicyStore,
        *,
        shadow: bool,
        sidecar_namespace: str,
        has_files: bool,
        shutdown_delay: float,
        install_certificate: Callable[[bytes, bytes], object] | None,
    ) -> None:
        self.installation = Installation.of(settings)
        self._store = store
        self._records_events = settings.events and not shadow
        self._ready = asyncio.Event()
        self._served = DiscoveryPoller(client, self._resources_changed)
        left_out = frozenset() if sidecar_namespace else left_out_namespaces(self.installation)
        pool = int(store.account.budget.total * TENANTS_PART)
        quota = PolicyQuota(settings.max_namespace_policy_size, pool)
        self._check = PolicyCheck(store, Placement(settings.exception_namespace, left_out), quota)
        self._policies: ClusterPolicies | None = None
        self._last_good: LastGoodWriter | None = None
        if watched_kinds(settings):
            # Where the cluster may be there for lookups alone, a missing right does not keep us unready.
            optional = not settings.register and (has_files or bool(sidecar_namespace))
            writes = settings.register and not shadow
            self._follow_policies(settings, client, sidecar_namespace, optional=optional, writes=writes)
        self.controllers: Controllers | None = None
        if settings.register:
            from proxy.control import controllers  # It loads the cryptography package.

            self.controllers = controllers.Controllers(
                settings,
                client,
                store,
                self._served,
                self._policies,
                self._update_readiness,
                last_good=self._last_good,
                shadow=shadow,
                shutdown_delay=shutdown_delay,
                install_certificate=install_certificate,
            )
        store.subscribe(self._changed)

    def _follow_policies(
        self, settings: ClusterSettings, client: KubeClient, sidecar_namespace: str, *, optional: bool, writes: bool
    ) -> None:
        bodies, placement = Bodies(self._store.account, self._check.quota.limit), self._check.placement

        def summary(item: Json, before: PolicyObject | None) -> PolicyObject:
            misplaced = placement.problem(item["kind"], text_at(item, "metadata", "namespace"))
            return summarize(item, before, bodies, counts=not misplaced)

        def wake() -> None:
            policies.reconciler.wake()

        watch = PolicyWatch(
            client, self._served, watched_kinds(settings), summary, wake, namespace=sidecar_namespace, optional=optional
        )
        # A sidecar's own namespace is a tenant's, so nothing that is stored there could be trusted.
        has_records = settings.cluster_policies and not sidecar_namespace
        records = LastGoodVersions(client, self.installation, bodies, wake) if has_records else None
        chooser = Chooser(client, self._store, self._check, bodies, writes=writes)
        self._policies = policies = ClusterPolicies(watch, records, chooser, self._store, self._changed)
        if records and writes:
            self._last_good = LastGoodWriter(client, policies, records)

    @property
    def ready(self) -> bool:
        """Whether the policies that were there at the start are in force. It never turns false again."""
        return self._ready.is_set()

    async def run(self) -> None:
        tasks: list[Task] = []
        if self._policies or self.controllers:
            tasks.append(self._served.reconciler.run)
        if self._policies:
            tasks += self._policies.watch.run, self._policies.reconciler.run
            tasks += [self._policies.records.run] if self._policies.records else []
        if self._last_good:
            tasks.append(self._last_good.reconciler.run)
        if self.controllers:
            tasks.append(self.controllers.run)
        async with asyncio.TaskGroup() as group:
            for task in tasks:
                group.create_task(task())
            self._changed()
            await self._ready.wait()
            # A replica that has not read the policies must not write webhooks for them.
            await (self.controllers.leader.run() if self.controllers else asyncio.Future())

    async def stop(self) -> None:
        """Stops writing. Policies and the certificate are still followed, for the reviews that are yet to come."""
        if self.controllers:
            await self.controllers.leader.resign()

    def snapshot(self) -> RoutingSnapshot:
        return self.controllers.registration.snapshot if self.controllers else self._store.current

    def on_results(self, request: Request, results: Iterable[Result]) -> None:
        if self.controllers and self._records_events:
            self.controllers.events.record_violations(request, results)

    async def review_policy(self, request: Request) -> str:
        return await self._check.review(request)

    def samples(self) -> Iterable[Sample]:
        yield self._served.reconciler.sample()
        if self._policies:
            yield from (self._policies.watch.reconciler.sample(), self._policies.reconciler.sample())
            yield from self._policies.samples()
        if self._last_good:
            yield self._last_good.reconciler.sample()
        if self.controllers:
            yield from self.controllers.samples()

    def _resources_changed(self) -> None:
        if self._policies:
            self._policies.watch.reconciler.wake()
        self._changed()

    def _changed(self) -> None:
        if self._last_good:
            self._last_good.reconciler.wake()
        if self.controllers:
            self.controllers.changed()
        self._update_readiness()

    def _update_readiness(self) -> None:
        loaded = self._policies is None or self._policies.loaded
        registration = self.controllers.registration if self.controllers else None
        if loaded and (registration is None or (self._served.current and registration.current and registration.known)):
            self._ready.set()
