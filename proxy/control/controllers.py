"""All that `--register` adds: what every replica watches, and what the leader writes."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from urllib.parse import urlsplit

from proxy.control.callers.gate import Gate
from proxy.control.callers.issuer import Issuer
from proxy.control.callers.roll_call import RollCall
from proxy.control.certificates.controller import CertificateController
from proxy.control.events import Events
from proxy.control.leader_election import LeaderElection
from proxy.control.policy_status import StatusWriter
from proxy.control.settings import ClusterSettings
from proxy.control.webhooks.controller import WebhookController
from proxy.control.webhooks.render import Webhooks
from proxy.control.webhooks.state import WebhookState
from proxy.documents.files import InputError
from proxy.kube.ca_bundle import read_bundle, write_bundle
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Reconciler, Task
from proxy.model.sample import Sample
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
        shadow: bool,
        install_certificate: InstallCertificate | None,
    ) -> None:
        _check_certificate_source(settings, own=install_certificate is not None)
        installation = Installation.of(settings)
        self._settings = settings
        self._served = served
        self._policies = policies
        self._on_change = on_change
        self.registration = registration = WebhookState(client, installation, served, store, self._observed)
        webhooks = Webhooks(installation, settings, shadow, store.options.rule_timeout)
        self._tasks: list[Task] = [registration.reconciler.run, *(each.run for each in registration.watched)]
        self.leader_tasks: list[Task] = []
        """Started on winning the Lease, and cancelled on losing it."""
        self.leader = LeaderElection(client, installation.lease, settings.lease_duration, self.leader_tasks)

        required, rotation = settings.caller_token, settings.token_rotation
        self.gate = Gate(required=required, rotation=rotation)
        self.roll_call = RollCall(client, registration, self.gate, self.leader, settings.webhook_url)
        issuer = Issuer(self.gate, self.roll_call.all_know_tokens, required=required, rotation=rotation)
        self.leader_tasks.append(issuer.run)
        self._registrar = WebhookController(
            client, registration, webhooks, self._ca_bundle, self._confirm, issuer.wanted
        )
        self._leader_reconcilers: list[Reconciler] = [self._registrar.reconciler]
        if required:
            self._leader_reconcilers.append(self.roll_call.reconciler)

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
            self._tasks.append(self._certificates.secret.run)
            self._leader_reconcilers.append(self._certificates.reconciler)
        if policies is not None and not shadow:
            status = StatusWriter(client, policies, registration)
            self.leader_tasks.append(status.kyverno.run)
            self._leader_reconcilers.append(status.reconciler)
        self.leader_tasks += (reconciler.run for reconciler in self._leader_reconcilers)
        self.events = Events(client, self.leader.identity)

    @property
    def tasks(self) -> Sequence[Task]:
        """Those of every replica, but for `leader.run`."""
        return [*self._tasks, self.events.run]

    def changed(self) -> None:
        self.registration.reconciler.wake()

    def samples(self) -> Iterable[Sample]:
        yield Sample("leader", "gauge", "1 on the replica that writes to the cluster.", self.leader.leading)
        yield from (
            reconciler.sample()
            for reconciler in (self.registration.reconciler, self.leader.reconciler, *self._leader_reconcilers)
        )
        for part in (self.registration, self._registrar, self.gate, self.events):
            yield from part.samples()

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
    sources = bool(settings.webhook_ca) + bool(settings.inject_ca_from)
    if own and sources:
        raise InputError("--webhook-ca and --inject-ca-from are for the certificate of --tls-cert, which is not given")
    if not own and sources != 1:
        raise InputError("--register with --tls-cert needs either --webhook-ca or --inject-ca-from")
    if settings.webhook_ca:
        _read_authorities(settings.webhook_ca)
