"""All that `--register` adds: what every replica watches, and what the leader writes."""

import asyncio
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from proxy.control.admitted_findings import AdmittedFindings
from proxy.control.callers.gate import Gate
from proxy.control.callers.issuer import Issuer
from proxy.control.callers.roll_call import RollCall
from proxy.control.certificates.controller import CertificateController
from proxy.control.component import Component, Job
from proxy.control.events import Events
from proxy.control.last_good_writer import LastGoodWriter
from proxy.control.leader_election import LeaderElection
from proxy.control.policy_status import StatusWriter
from proxy.control.settings import ClusterSettings
from proxy.control.stamps.stamper import Stamper
from proxy.control.webhooks.controller import WebhookController
from proxy.control.webhooks.render import Webhooks
from proxy.control.webhooks.state import WebhookState
from proxy.documents.files import InputError
from proxy.kube.ca_bundle import read_bundle, write_bundle
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Reconciler
from proxy.model.sample import Sample
from proxy.review.exclusions import Exclusions
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.store import PolicyStore

InstallCertificate = Callable[[bytes, bytes], object]


class Controllers:
    def __init__(
        self,
        settings: ClusterSettings,
        client: KubeClient,
        store: PolicyStore,
        served: DiscoveryPoller,
        policies: ClusterPolicies | None,
        on_change: Callable[[], None],
        *,
        last_good: LastGoodWriter | None,
        exclusions: Exclusions | None,
        shadow: bool,
        shutdown_delay: float,
        install_certificate: InstallCertificate | None,
    ) -> None:
        _check_certificate_source(settings, own=install_certificate is not None)
        installation = Installation.of(settings)
        self._settings = settings
        self._served = served
        self._policies = policies
        self._on_change = on_change
        self._everywhere: list[Component] = []
        self._on_leader: list[Component] = []
        self._leader_reconcilers: list[Reconciler] = []
        self.registration = registration = WebhookState(
            client,
            installation,
            served,
            store,
            self._observed,
            exclusions=exclusions,
            shared=policies if settings.cluster_policies and not shadow else None,
        )
        if registration.kyverno:
            self.add(registration.kyverno)
        self.add(Job(registration.reconciler.run, registration.samples))
        for watched in registration.watched:
            self.add(Job(watched.run))
        self.leader = LeaderElection(client, installation.lease, settings.lease_duration, [self._lead])
        self.events = Events(client, self.leader.identity, exceptions=lambda: store.bundle.exceptions)
        self.add(self.events)
        self.admitted = AdmittedFindings(Events(client, self.leader.identity), installation)
        self.add(self.admitted)

        required, rotation = settings.caller_token, settings.token_rotation
        self.gate = Gate(required=required, rotation=rotation)
        roll_call = RollCall(client, registration, self.gate, self.leader, settings.webhook_url, shutdown_delay)
        issuer = Issuer(self.gate, roll_call.all_know_tokens, required=required, rotation=rotation)
        self.add(Job(issuer.run), leader_only=True)
        self.stamper = Stamper(client, installation, served, store, self._observed, exclusions)
        self.add(self.stamper)
        webhooks = Webhooks(installation, settings, shadow, store.options.rule_timeout, exclusions=exclusions)
        self._registrar = WebhookController(
            client, registration, webhooks, self._ca_bundle, self._confirm, issuer.wanted, self.stamper.webhooks
        )
        self._add_reconciler(self._registrar.reconciler)
        if required:
            self._add_reconciler(roll_call.reconciler)

        self._certificates = None
        if install_certificate is not None:
            hosts = _hosts(settings, installation)
            self._certificates = CertificateController(
                client,
                installation.secret,
                settings,
                hosts,
                install_certificate,
                registration.bundles,
                self._observed,
            )
            self.add(Job(self._certificates.secret.run))
            self._add_reconciler(self._certificates.reconciler)
        if last_good is not None:
            self.add(Job(last_good.lead), leader_only=True)
        if policies is not None and not shadow:
            about_to_store = last_good.about_to_store if last_good else frozenset
            status = StatusWriter(client, policies, registration, about_to_store, self.stamper, signs=required)
            self._add_reconciler(status.reconciler)
            self.add(Job(status.rights.reconciler.run, lambda: [status.rights.reconciler.sample()]), leader_only=True)

    def add(self, component: Component, *, leader_only: bool = False) -> None:
        """Call it before `run`. With `leader_only` it starts on winning the Lease, and is cancelled on losing it."""
        (self._on_leader if leader_only else self._everywhere).append(component)

    def _add_reconciler(self, reconciler: Reconciler) -> None:
        """It runs on the leader, and is woken by every change that we observe."""
        self._leader_reconcilers.append(reconciler)
        self.add(Job(reconciler.run, lambda: [reconciler.sample()]), leader_only=True)

    async def run(self) -> None:
        """Runs what every replica does. `leader.run` contends for the rest."""
        await _run_together(self._everywhere)

    async def _lead(self) -> None:
        await _run_together(self._on_leader)

    def changed(self) -> None:
        self.registration.reconciler.wake()

    def samples(self) -> Iterable[Sample]:
        yield Sample("leader", "gauge", "1 on the replica that writes to the cluster.", self.leader.leading)
        yield from (self.registration.reconciler.sample(), self.leader.reconciler.sample())
        yield from (*self._registrar.samples(), *self.gate.samples())
        for component in (*self._everywhere, *self._on_leader):
            yield from component.samples()

    def _observed(self) -> None:
        watched = self.registration.configurations.values()
        self.gate.observe([each.value for each in watched], synced=all(each.synced for each in watched))
        for reconciler in self._leader_reconcilers:
            reconciler.wake()
        self._on_change()

    def _ca_bundle(self) -> bytes | None:
        if self._certificates is not None:
            return self._certificates.bundle()
        return _read_authorities(self._settings.webhook_ca) if self._settings.webhook_ca else b""

    async def _confirm(self) -> bool:
        await self._served.refresh()
        return self._policies is None or await self._policies.confirmed()


async def _run_together(components: Iterable[Component]) -> None:
    async with asyncio.TaskGroup() as group:
        for component in components:
            group.create_task(component.run())


def _hosts(settings: ClusterSettings, installation: Installation) -> list[str]:
    service = f"{installation.name}.{installation.namespace}.svc"
    return list(filter(None, (service, urlsplit(settings.webhook_url).hostname)))


def _read_authorities(path: Path) -> bytes:
    """Only the certificates, lest a key in the same file be published."""
    try:
        bundle = write_bundle(read_bundle(path.read_bytes()))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not bundle:
        raise InputError(f"{path}: expected PEM certificates")
    return bundle


def _check_certificate_source(settings: ClusterSettings, *, own: bool) -> None:
    sources = settings.webhook_ca or settings.inject_ca_from
    if own and sources:
        raise InputError("--webhook-ca and --inject-ca-from are for the certificate of --tls-cert, which is not given")
    if not own and not sources:
        raise InputError("--register with --tls-cert needs either --webhook-ca or --inject-ca-from")
    if settings.webhook_ca:
        _read_authorities(settings.webhook_ca)
