"""Builds the parts of `serve` from its settings, and joins them."""

import dataclasses
import socket
import tempfile
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import structlog

from proxy.app.api_server_addresses import forbid_advertised_addresses
from proxy.app.memory import keep_memory_level
from proxy.app.memory_limit import budget_within, memory_limit
from proxy.app.settings import PolicySettings
from proxy.control.component import Component
from proxy.control.settings import ClusterSettings
from proxy.documents import files as documents
from proxy.documents.files import InputError
from proxy.egress.guard import EgressGuard
from proxy.egress.settings import EgressSettings
from proxy.kube.client import KubeClient, in_cluster
from proxy.kube.errors import ConfigError
from proxy.lookups.resolver import Lookups
from proxy.lookups.services.client import ServiceClient
from proxy.lookups.settings import LookupSettings
from proxy.model.memory_budget import MemoryBudget
from proxy.model.sample import Sample
from proxy.policy.options import CompileOptions
from proxy.review.driver import Driver
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Jurisdiction
from proxy.server.decision_log import DecisionLog
from proxy.server.endpoints import Health, MetricsSite, WebhookSite
from proxy.server.http.listener import Listener, bind, fit_open_files
from proxy.server.http.metrics_listener import MetricsListener
from proxy.server.http.self_signed import own_certificate
from proxy.server.http.tls import ServerTls
from proxy.server.review_metrics import Exposition, ReviewCounts
from proxy.server.review_queue import ReviewQueue
from proxy.server.routes import Router
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.server.webhook import Webhook
from proxy.settings.parser import Settings
from proxy.settings.types import Address
from proxy.sidecar.rbac_report import RightsReport
from proxy.sidecar.settings import EgressListenerSettings, UpstreamSettings
from proxy.sources.files import PolicyFiles, bundled_policies
from proxy.sources.store import PolicyStore
from proxy.telemetry.logs import log_samples
from proxy.values.wildcard import matches

if TYPE_CHECKING:
    from proxy.control.replica import Replica
    from proxy.sidecar.upstream import Upstream

log = structlog.get_logger()

METRICS_LIMITS = ServerLimits(max_connections=128)


class Service:
    """All that runs in `serve`."""

    listener: Listener
    address: Address
    health: Health

    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        self.jobs: list[Callable[[], Coroutine[None, None, None]]] = [keep_memory_level]
        self.facts: dict[str, object] = {}
        """For the first log line."""
        self._settings = settings
        self._cleanup = cleanup
        self._budget = MemoryBudget(budget_within(memory_limit(settings[ServerLimits], settings[LookupSettings])))
        self._sources: list[Callable[[], Iterable[Sample]]] = [log_samples, self._budget.samples]
        self._guard = EgressGuard(settings[EgressSettings])
        self._cluster: Replica | None = None

    async def assemble(self) -> None:
        """Raises InputError for settings or policies that cannot work."""
        settings = self._settings
        chosen, egress = settings[PolicySettings], settings[EgressSettings]
        _check_combinations(settings)
        client = await self._connect()
        tls = self._make_tls()
        store = PolicyStore(
            CompileOptions(chosen.rule_timeout, egress.allow_egress, egress.egress_strict, chosen.namespace),
            self._budget,
        )
        self._sources.append(store.samples)
        driver = self._make_driver(client, store)
        if client is not None:
            self._join_cluster(client, store, tls)
        if chosen.namespace:
            self.jobs.append(RightsReport(client, store, chosen.namespace).run)
        await self._load_files(store, has_cluster=client is not None)
        self.health = Health(
            {"no certificate yet": lambda: tls.ready, "the cluster's policies are not loaded": self._is_loaded}
        )
        counts = ReviewCounts()
        self._listen(self._make_webhook(store, driver, counts), tls)
        self._listen_for_metrics(counts)
        await self._listen_for_egress()

    async def step_down(self) -> None:
        if self._cluster is not None:
            await self._cluster.stop()

    def _is_loaded(self) -> bool:
        return self._cluster is None or self._cluster.ready

    def _add(self, component: Component) -> None:
        self.jobs.append(component.run)
        self._sources.append(component.samples)

    def _samples(self) -> Iterable[Sample]:
        for source in self._sources:
            yield from source()

    def _forbid(self, url: str) -> None:
        parts = urlsplit(url)
        self._guard.forbid(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))

    async def _connect(self) -> KubeClient | None:
        kubeconfig = self._settings[PolicySettings].kubeconfig
        if kubeconfig is None and not in_cluster():
            if self._settings[ClusterSettings].register:
                raise InputError("register needs a cluster: give kubeconfig, or run in a Pod")
            if self._settings[ClusterSettings].exception_namespace:
                raise InputError("exception-namespace needs a cluster; exceptions in policy files count without it")
            return None
        try:
            client = await KubeClient.connect(kubeconfig)
        except ConfigError as error:
            raise InputError(str(error)) from None
        self._cleanup.push_async_callback(client.close)
        self._forbid(client.server)
        self.jobs.append(partial(forbid_advertised_addresses, client, self._guard))
        return client

    def _make_tls(self) -> ServerTls:
        chosen = self._settings[ListenSettings]
        cert, key = chosen.tls_cert, chosen.tls_key
        if cert is None and not self._settings[ClusterSettings].register:
            try:
                folder = chosen.cert_dir or Path(
                    self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="admission-proxy-"))
                )
            except OSError:
                raise InputError("there is no folder to make a certificate in: give tls-cert or cert-dir") from None
            cert, key = own_certificate(folder, chosen.listen.host)
            self.facts["own_ca"] = folder.absolute() / "ca.crt"
        tls = ServerTls(cert, key, chosen.client_ca)
        self._add(tls)
        return tls

    def _make_driver(self, client: KubeClient | None, store: PolicyStore) -> Driver:
        chosen = self._settings[LookupSettings]
        services = ServiceClient(self._guard, chosen.service_cache_size, self._budget)
        self._cleanup.push_async_callback(services.close)
        self._sources.append(services.samples)
        lookups = Lookups(chosen, client, services, store.options.sidecar_namespace, self._budget)
        store.subscribe(lambda: lookups.set_global_entries(store.bundle.global_entries))
        self._add(lookups)
        return Driver(lookups, self._settings[ServerLimits].max_lookups)

    def _join_cluster(self, client: KubeClient, store: PolicyStore, tls: ServerTls) -> None:
        from proxy.control.replica import Replica  # Serving from files does not pay for it in memory.

        chosen, in_cluster_use = self._settings[PolicySettings], self._settings[ClusterSettings]
        makes_certificate = in_cluster_use.register and self._settings[ListenSettings].tls_cert is None
        self._cluster = cluster = Replica(
            in_cluster_use,
            client,
            store,
            shadow=chosen.shadow,
            sidecar_namespace=chosen.namespace,
            has_files=bool(chosen.policies),
            shutdown_delay=self._settings[ListenSettings].shutdown_delay,
            install_certificate=tls.install if makes_certificate else None,
        )
        self._add(cluster)
        if cluster.controllers is not None:
            from proxy.control.doctor_monitor import Monitor

            events = cluster.controllers.events if in_cluster_use.events and not chosen.shadow else None
            monitor = Monitor(client, self._guard if chosen.kubeconfig is None else None, events)
            cluster.controllers.add(monitor, leader_only=True)
        if in_cluster_use.webhook_url:
            self._forbid(in_cluster_use.webhook_url)
        service = f"{in_cluster_use.install_name}.{cluster.installation.namespace}"
        for name in (service, f"{service}.svc", f"{service}.svc.cluster.local"):
            self._guard.forbid(name, in_cluster_use.service_port)

    async def _load_files(self, store: PolicyStore, *, has_cluster: bool) -> None:
        settings, chosen = self._settings, self._settings[PolicySettings]
        is_sidecar = (
            chosen.namespace or settings[UpstreamSettings].upstream or settings[EgressListenerSettings].egress_listen
        )
        paths = chosen.policies or (() if has_cluster or is_sidecar else (bundled_policies(),))
        if paths:
            files = PolicyFiles(
                paths, store, documents.DocumentLimits(settings[ServerLimits].max_depth, chosen.max_alias_growth)
            )
            await files.load()
            self._add(files)
            if not store.bundle.policies and not has_cluster:
                log.warning("the policy files hold no policy, so everything is admitted", paths=paths)
        self.facts["policies"] = len(store.bundle.policies)

    def _make_webhook(self, store: PolicyStore, driver: Driver, counts: ReviewCounts) -> Webhook:
        chosen, cluster = self._settings[PolicySettings], self._cluster
        own_namespace = cluster.installation.namespace if cluster else self._settings[ClusterSettings].install_namespace
        return Webhook(
            reviewer=Reviewer(
                cluster.snapshot if cluster else lambda: store.current,
                driver,
                jurisdiction=Jurisdiction(own_namespace, chosen.namespace),
            ),
            decision_log=DecisionLog(
                counts,
                logs_all=self._settings[ListenSettings].log_level == "debug",
                shadow=chosen.shadow,
                on_violation=cluster.on_results if cluster else None,
            ),
            review_policy=cluster.review_policy if cluster else None,
            is_loaded=self._is_loaded,
            upstream=self._make_upstream(),
            max_depth=self._settings[ServerLimits].max_depth,
            shadow=chosen.shadow,
        )

    def _make_upstream(self) -> "Upstream | None":
        chosen = self._settings[UpstreamSettings]
        if not (chosen.upstream or chosen.upstream_ca or chosen.upstream_server_name):
            return None
        from proxy.sidecar.upstream import Upstream

        upstream = Upstream(chosen, self._guard)
        self._cleanup.push_async_callback(upstream.close)
        self._sources.append(upstream.samples)
        return upstream

    def _listen(self, webhook: Webhook, tls: ServerTls) -> None:
        limits = self._settings[ServerLimits]
        limits = dataclasses.replace(limits, max_connections=fit_open_files(limits.max_connections))
        turns = ReviewQueue(webhook.serve)
        self._sources.append(turns.samples)
        router = Router(
            limits.review_timeout,
            has_upstream=webhook.upstream is not None,
            reviews_policies=webhook.review_policy is not None,
            callers=self._cluster.controllers.gate if self._cluster and self._cluster.controllers else None,
        )
        listening, self.address = self._bind(self._settings[ListenSettings].listen, "address")
        site = WebhookSite(router, turns, self.health)
        self.listener = Listener("webhook", listening, tls.context, site, limits, self._budget)
        self._add(self.listener)

    def _listen_for_metrics(self, counts: ReviewCounts) -> None:
        if address := self._settings[ListenSettings].metrics_listen:
            site = MetricsSite(Exposition(counts, [self._samples]), self.health)
            listening, _ = self._bind(address, "metrics_address")
            self._add(MetricsListener(listening, site.page, METRICS_LIMITS, self._budget))

    async def _listen_for_egress(self) -> None:
        chosen = self._settings[EgressListenerSettings]
        if chosen.egress_listen:
            from proxy.sidecar.forward_proxy.listener import EgressListener

            listener = EgressListener(chosen, self._guard, self._budget)
            self.facts["egress_listen"] = str(await listener.start())
            self._cleanup.push_async_callback(listener.close)
            self._sources.append(listener.samples)

    def _bind(self, address: Address, fact: str) -> tuple[socket.socket, Address]:
        listening = self._cleanup.enter_context(bind(address))
        bound = Address(*listening.getsockname()[:2])
        self._guard.forbid(*bound)
        self.facts[fact] = str(bound)
        return listening, bound


def _check_combinations(settings: Settings) -> None:
    listen, registers = settings[ListenSettings], settings[ClusterSettings].register
    if (listen.tls_cert is None) != (listen.tls_key is None):
        raise InputError("tls-cert and tls-key go together")
    if listen.cert_dir and (listen.tls_cert or registers):
        raise InputError("cert-dir is for the certificate that is made when there is neither tls-cert nor register")
    if registers and settings[PolicySettings].namespace:
        raise InputError("register cannot go with namespace: a cluster administrator applies a sidecar's webhook")
    own, listed = settings[PolicySettings].namespace, settings[ClusterSettings].exception_namespace
    if own and (foreign := [pattern for pattern in listed if not matches(pattern, own)]):
        raise InputError(f'exception-namespace "{foreign[0]}" has no effect, as a sidecar reads only "{own}"')
    if settings[ClusterSettings].webhook_url and not registers:
        raise InputError("webhook-url needs register")
