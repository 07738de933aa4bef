"""What `serve`, `scan` and `reconcile` all have: a client, policies, lookups, metrics and a list of jobs."""

import asyncio
import socket
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from proxy.app.api_server_addresses import forbid_advertised_addresses
from proxy.app.memory import keep_memory_level
from proxy.app.memory_limit import budget_within, memory_limit
from proxy.app.settings import PolicySettings
from proxy.control.component import Component
from proxy.control.settings import ClusterSettings
from proxy.documents.files import DocumentLimits, InputError
from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.client import KubeClient, in_cluster
from proxy.kube.errors import ConfigError
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Task
from proxy.lookups.registry.on_demand import Registries
from proxy.lookups.registry.settings import RegistrySettings
from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.memory_budget import MemoryBudget
from proxy.model.sample import Sample
from proxy.policy.options import CompileOptions
from proxy.server.endpoints import Health, MetricsSite
from proxy.server.http.listener import bind
from proxy.server.http.metrics_listener import MetricsListener
from proxy.server.review_metrics import Exposition, ReviewCounts
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.settings.parser import Settings
from proxy.settings.types import Address
from proxy.sources.files import PolicyFiles
from proxy.sources.store import PolicyStore
from proxy.telemetry.logs import log_samples

METRICS_LIMITS: Final = ServerLimits(max_connections=128)


class Foundation:
    health: Health

    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.jobs: list[Task] = [keep_memory_level]
        self.facts: dict[str, object] = {}
        """For the first log line."""
        self.settings = settings
        self.cleanup = cleanup
        self.budget = MemoryBudget(budget_within(memory_limit(settings[ServerLimits], settings[LookupSettings])))
        self._sources: list[Callable[[], Iterable[Sample]]] = [log_samples, self.budget.samples]
        self._guard = EgressGuard(settings[EgressSettings])

    def _add(self, component: Component) -> None:
        self.jobs.append(component.run)
        self._sources.append(component.samples)

    def _samples(self) -> Iterable[Sample]:
        yield Sample("tasks", "gauge", "Tasks of the event loop.", len(asyncio.all_tasks()))
        for source in self._sources:
            yield from source()

    def _forbid(self, url: str) -> None:
        parts = urlsplit(url)
        self._guard.forbid(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))

    def _forbid_own_webhook(self, installation: Installation) -> None:
        chosen = self.settings[ClusterSettings]
        if chosen.webhook_url:
            self._forbid(chosen.webhook_url)
        service = f"{installation.name}.{installation.namespace}"
        for name in (service, f"{service}.svc", f"{service}.svc.cluster.local"):
            self._guard.forbid(name, chosen.service_port)

    async def _connect(self) -> KubeClient | None:
        """None if there is no cluster."""
        kubeconfig = self.settings[PolicySettings].kubeconfig
        if kubeconfig is None and not in_cluster():
            return None
        try:
            client = await KubeClient.connect(kubeconfig)
        except ConfigError as error:
            raise InputError(str(error)) from None
        self.cleanup.push_async_callback(client.close)
        self._forbid(client.server)
        self.jobs.append(partial(forbid_advertised_addresses, client, self._guard))
        return client

    def _make_store(
        self, *, for_reports: bool = False, tenant_writes: tuple[str, ...] = ("*",), builds_ahead: bool = False
    ) -> PolicyStore:
        chosen, egress = self.settings[PolicySettings], self.settings[EgressSettings]
        options = CompileOptions(chosen.rule_timeout, egress.allow_egress, egress.egress_strict, chosen.namespace)
        options = options._replace(for_reports=for_reports, tenant_writes=tenant_writes)
        store = PolicyStore(options, self.budget, builds_ahead=builds_ahead)
        self._sources.append(store.samples)
        return store

    def _make_lookups(self, client: KubeClient | None, store: PolicyStore) -> Lookups:
        chosen = self.settings[LookupSettings]
        services = ServiceClient(self._guard, chosen.service_cache_size, self.budget)
        self.cleanup.push_async_callback(services.close)
        self._sources.append(services.samples)
        sidecar = store.options.sidecar_namespace
        home = sidecar or Installation.of(self.settings[ClusterSettings]).namespace
        size = chosen.registry_cache_size
        registries = Registries(self.settings[RegistrySettings], self._guard, self.budget, size, home)
        lookups = Lookups(chosen, client, services, sidecar, self.budget, registries)
        store.subscribe(lambda: lookups.set_global_entries(store.bundle.global_entries))
        self._add(lookups)
        return lookups

    async def _follow_files(self, paths: Sequence[Path], store: PolicyStore) -> None:
        limits = DocumentLimits(self.settings[ServerLimits].max_depth, self.settings[PolicySettings].max_alias_growth)
        files = PolicyFiles(paths, store, limits)
        await files.load()
        self._add(files)

    def _listen_for_metrics(self, counts: ReviewCounts | None = None) -> None:
        if address := self.settings[ListenSettings].metrics_listen:
            site = MetricsSite(Exposition(counts, [self._samples]), self.health)
            listening, _ = self._bind(address, "metrics_address")
            self._add(MetricsListener(listening, site.page, METRICS_LIMITS, self.budget))

    def _bind(self, address: Address, fact: str) -> tuple[socket.socket, Address]:
        listening = self.cleanup.enter_context(bind(address))
        bound = Address(*listening.getsockname()[:2])
        self._guard.forbid(*bound)
        self.facts[fact] = str(bound)
        return listening, bound
