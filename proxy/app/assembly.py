"""Builds the parts of `serve` from its settings, and joins them."""

import dataclasses
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from proxy.app.foundation import Foundation
from proxy.app.settings import PolicySettings
from proxy.control.settings import ClusterSettings
from proxy.documents.files import InputError
from proxy.kube.client import KubeClient
from proxy.review.driver import Driver
from proxy.review.exclusions import Exclusions, ExclusionSettings
from proxy.review.reviewer import Reviewer
from proxy.review.routing import Jurisdiction
from proxy.server.decision_log import DecisionLog
from proxy.server.endpoints import Health, WebhookSite
from proxy.server.http.listener import Listener, fit_open_files
from proxy.server.http.self_signed import own_certificate
from proxy.server.http.tls import ServerTls
from proxy.server.review_metrics import ReviewCounts
from proxy.server.review_queue import ReviewQueue
from proxy.server.routes import Router
from proxy.server.settings import ListenSettings, ServerLimits
from proxy.server.webhook import Webhook
from proxy.settings.parser import Settings
from proxy.settings.types import Address
from proxy.sidecar.rbac_report import RightsReport
from proxy.sidecar.settings import EgressListenerSettings, UpstreamSettings
from proxy.sources.files import bundled_policies
from proxy.sources.store import PolicyStore
from proxy.values.wildcard import matches

if TYPE_CHECKING:
    from proxy.control.replica import Replica
    from proxy.sidecar.upstream import Upstream

log = structlog.get_logger()


class Service(Foundation):
    """All that runs in `serve`."""

    listener: Listener
    address: Address

    def __init__(self, settings: Settings, cleanup: AsyncExitStack) -> None:
        super().__init__(settings, cleanup)
        self._cluster: Replica | None = None

    async def assemble(self) -> None:
        """Raises InputError for settings or policies that cannot work."""
        settings = self.settings
        chosen = settings[PolicySettings]
        _check_combinations(settings)
        client = await self._connect()
        if client is None:
            _check_without_cluster(settings[ClusterSettings])
        tls = self._make_tls()
        store = self._make_store(builds_ahead=True)
        driver = Driver(self._make_lookups(client, store), settings[ServerLimits].max_lookups)
        if client is not None:
            self._join_cluster(client, store, tls)
        elif settings[ExclusionSettings].policy_selector:
            raise InputError("policy-selector needs a cluster, as it chooses among the policies that are stored there")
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

    def _make_tls(self) -> ServerTls:
        chosen = self.settings[ListenSettings]
        cert, key = chosen.tls_cert, chosen.tls_key
        if cert is None and not self.settings[ClusterSettings].register:
            try:
                folder = chosen.cert_dir or Path(
                    self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="admission-proxy-"))
                )
            except OSError:
                raise InputError("there is no folder to make a certificate in: give tls-cert or cert-dir") from None
            cert, key = own_certificate(folder, chosen.listen.host)
            self.facts["own_ca"] = folder.absolute() / "ca.crt"
        tls = ServerTls(cert, key, chosen.client_ca)
        self._add(tls)
        return tls

    def _join_cluster(self, client: KubeClient, store: PolicyStore, tls: ServerTls) -> None:
        from proxy.control.replica import Replica  # Serving from files does not pay for it in memory.

        chosen, in_cluster_use = self.settings[PolicySettings], self.settings[ClusterSettings]
        makes_certificate = in_cluster_use.register and self.settings[ListenSettings].tls_cert is None
        self._cluster = cluster = Replica(
            in_cluster_use,
            client,
            store,
            excluded=self.settings[ExclusionSettings],
            shadow=chosen.shadow,
            sidecar_namespace=chosen.namespace,
            has_files=bool(chosen.policies),
            shutdown_delay=self.settings[ListenSettings].shutdown_delay,
            install_certificate=tls.install if makes_certificate else None,
        )
        self._add(cluster)
        if cluster.controllers is not None:
            from proxy.control.doctor_monitor import Monitor

            events = cluster.controllers.events if in_cluster_use.events and not chosen.shadow else None
            monitor = Monitor(client, self._guard if chosen.kubeconfig is None else None, events)
            cluster.controllers.add(monitor, leader_only=True)
        self._forbid_own_webhook(cluster.installation)

    async def _load_files(self, store: PolicyStore, *, has_cluster: bool) -> None:
        settings, chosen = self.settings, self.settings[PolicySettings]
        is_sidecar = (
            chosen.namespace or settings[UpstreamSettings].upstream or settings[EgressListenerSettings].egress_listen
        )
        paths = chosen.policies or (() if has_cluster or is_sidecar else (bundled_policies(),))
        if paths:
            await self._follow_files(paths, store)
            if not store.bundle.policies and not has_cluster:
                log.warning("the policy files hold no policy, so everything is admitted", paths=paths)
            if writing := [policy.key for policy in store.bundle.policies if policy.write_rules]:
                log.warning("rules that write run only if `reconcile` is given these files too", policies=writing)
        self.facts["policies"] = len(store.bundle.policies)

    def _make_webhook(self, store: PolicyStore, driver: Driver, counts: ReviewCounts) -> Webhook:
        chosen, cluster = self.settings[PolicySettings], self._cluster
        own_namespace = cluster.installation.namespace if cluster else self.settings[ClusterSettings].install_namespace
        return Webhook(
            reviewer=Reviewer(
                cluster.snapshot if cluster else lambda: store.current,
                driver,
                jurisdiction=Jurisdiction(
                    own_namespace, chosen.namespace, Exclusions.of(self.settings[ExclusionSettings])
                ),
            ),
            decision_log=DecisionLog(
                counts,
                logs_all=self.settings[ListenSettings].log_level == "debug",
                shadow=chosen.shadow,
                on_violation=cluster.on_results if cluster else None,
            ),
            stamper=cluster.controllers.stamper if cluster and cluster.controllers else None,
            review_policy=cluster.review_policy if cluster else None,
            stands_by=cluster.stands_by if cluster else None,
            is_loaded=self._is_loaded,
            upstream=self._make_upstream(),
            max_depth=self.settings[ServerLimits].max_depth,
            shadow=chosen.shadow,
        )

    def _make_upstream(self) -> "Upstream | None":
        chosen = self.settings[UpstreamSettings]
        if not (chosen.upstream or chosen.upstream_ca or chosen.upstream_server_name):
            return None
        from proxy.sidecar.upstream import Upstream

        upstream = Upstream(chosen, self._guard)
        self.cleanup.push_async_callback(upstream.close)
        self._sources.append(upstream.samples)
        return upstream

    def _listen(self, webhook: Webhook, tls: ServerTls) -> None:
        limits = self.settings[ServerLimits]
        limits = dataclasses.replace(limits, max_connections=fit_open_files(limits.max_connections))
        turns = ReviewQueue(webhook.serve)
        self._sources.append(turns.samples)
        router = Router(
            limits.review_timeout,
            has_upstream=webhook.upstream is not None,
            reviews_policies=webhook.review_policy is not None,
            callers=self._cluster.controllers.gate if self._cluster and self._cluster.controllers else None,
        )
        listening, self.address = self._bind(self.settings[ListenSettings].listen, "address")
        site = WebhookSite(router, turns, self.health)
        self.listener = Listener("webhook", listening, tls.context, site, limits, self.budget)
        self._add(self.listener)

    async def _listen_for_egress(self) -> None:
        chosen = self.settings[EgressListenerSettings]
        if chosen.egress_listen:
            from proxy.sidecar.forward_proxy.listener import EgressListener

            listener = EgressListener(chosen, self._guard, self.budget)
            self.facts["egress_listen"] = str(await listener.start())
            self.cleanup.push_async_callback(listener.close)
            self._sources.append(listener.samples)


def _check_without_cluster(chosen: ClusterSettings) -> None:
    if chosen.register:
        raise InputError("register needs a cluster: give kubeconfig, or run in a Pod")
    if chosen.exception_namespace:
        raise InputError("exception-namespace needs a cluster; exceptions in policy files count without it")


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
