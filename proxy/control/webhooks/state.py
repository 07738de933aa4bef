"""What our webhooks should send and what they do send, as every replica sees it."""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Final

from proxy.control.own_objects import Watched
from proxy.control.webhooks.beside_kyverno import BesideKyverno, Division, SwitchStage, our_part
from proxy.control.webhooks.coverage import Coverage, beyond
from proxy.control.webhooks.coverer import Coverer
from proxy.control.webhooks.emergency_switch import is_thrown
from proxy.control.webhooks.layout import read_coverage
from proxy.control.webhooks.note_hooks import clears_notes
from proxy.control.webhooks.render import left_out_namespaces
from proxy.control.webhooks.storable_coverage import storable_coverage
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Reconciler
from proxy.model.rule import Phase, Rule
from proxy.model.sample import Sample
from proxy.model.webhook_path import Path, Write
from proxy.review.exclusions import Exclusions
from proxy.review.routing import RegisteredWebhooks, RoutingSnapshot
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, list_at, text_at

_CALLS_IN_FLIGHT: Final = 1.0
"""Seconds for which calls made under an earlier configuration may still arrive."""


class WebhookState:
    def __init__(
        self,
        client: KubeClient,
        installation: Installation,
        served: DiscoveryPoller,
        store: PolicyStore,
        on_change: Callable[[], None],
        *,
        exclusions: Exclusions | None,
        shared: ClusterPolicies | None,
    ) -> None:
        """`shared` are the policies that Kyverno would run too, if it were there."""
        self.reconciler = Reconciler("coverage", self._update, rest=0)
        self.configurations = {
            Phase.VALIDATE: Watched(client, installation.validating, self.reconciler.wake),
            Phase.MUTATE: Watched(client, installation.mutating, self._mutating_changed),
        }
        self.switch = Watched(client, installation.switch, self.reconciler.wake)
        self.kyverno = (
            BesideKyverno(client, shared, lambda: self.switch.value, self.reconciler.wake) if shared else None
        )
        self.division = Division()
        """That by which `policies` were taken from the store's."""
        self._left_out = left_out_namespaces(installation, exclusions)
        self.wanted = Coverage()
        self.registered = Coverage()
        self.known = False
        """Whether `registered` has ever been read. Before that, routing would take every webhook for missing."""
        self.rules: list[Rule] = []
        self.coverer = Coverer(served.resources, self._left_out)
        self.policies = self._all_policies = store.current
        """The set that `wanted` is for. Reviews use it, so that routing never meets a rule that it does not expect."""
        self._served = served
        self._store = store
        self._on_change = on_change
        self._stale = True
        self._missing: frozenset[tuple[Path, Write]] = frozenset()
        self._just_added: dict[tuple[Path, Write], float] = {}
        self.snapshot = self._take_snapshot()
        """What reviews are routed by."""

    @property
    def watched(self) -> list[Watched]:
        return [*self.configurations.values(), self.switch]

    @property
    def synced(self) -> bool:
        return all(each.synced for each in self.watched)

    @property
    def current(self) -> bool:
        """Whether `wanted` follows from the newest policies and resources that this replica has."""
        return (
            self._all_policies is self._store.current
            and self.coverer.resources is self._served.resources
            and self.division == self._division_now()
        )

    @property
    def stands_by(self) -> bool:
        """Whether all of our policies are Kyverno's to enforce."""
        return self.division.stage is SwitchStage.STANDBY and not self._store.documents("files")

    def _division_now(self) -> Division:
        return self.kyverno.division if self.kyverno else Division()

    @property
    def unregistered(self) -> bool:
        return is_thrown(self.switch.value)

    @property
    def complete(self) -> bool:
        """Whether the API server sends us everything that the policies need."""
        return self.current and not self._missing

    def hooks(self) -> list[Json]:
        return [hook for each in self.configurations.values() for hook in list_at(each.value, "webhooks")]

    def bundles(self) -> set[bytes] | None:
        return {b64decode(text_at(hook, "clientConfig", "caBundle")) for hook in self.hooks()} if self.synced else None

    def samples(self) -> Iterable[Sample]:
        lacking = bool(self._missing) and not self.unregistered
        yield Sample("unregistered", "gauge", "1 while the emergency switch keeps our webhooks out.", self.unregistered)
        yield Sample("webhooks_out_of_date", "gauge", "1 while our webhooks miss requests that policies need.", lacking)

    def _take_snapshot(self) -> RoutingSnapshot:
        webhooks = RegisteredWebhooks(
            versions=self.registered.versions,
            stale=self._stale,
            missing=self._missing,
            just_added=self._just_added,
            clear_notes=clears_notes(self.configurations[Phase.MUTATE].value),
        )
        return self.policies._replace(webhooks=webhooks)

    def _mutating_changed(self) -> None:
        # Trust in notes ends with the webhook that clears them, and cannot wait for coverage to be worked out.
        self.snapshot = self._take_snapshot()
        self.reconciler.wake()

    async def _update(self) -> float | None:
        if self.kyverno and not self.known and not (self.kyverno.settled and self.switch.synced):
            return None  # Until then we might enforce, or register for, what is Kyverno's.
        if not self.current:
            whole, division, coverer = self._store.current, self._division_now(), self.coverer
            policies = our_part(self._store, division)
            if coverer.resources is not self._served.resources:
                coverer = Coverer(self._served.resources, self._left_out)
            rules = _admission_rules(policies)
            self.wanted = await asyncio.to_thread(storable_coverage, coverer, rules)
            self.policies, self.rules, self.coverer = policies, rules, coverer
            self._all_policies, self.division = whole, division
            self.snapshot = self._take_snapshot()  # The new policies hold even if the webhooks cannot be read.
        if self.kyverno:
            self.kyverno.tell(self.division.stage, has_rules=bool(_admission_rules(self._all_policies)))
        self.registered = read_coverage(self.hooks())
        self._stale = not all(each.synced for each in self.configurations.values())
        self.known = self.known or not self._stale
        now = monotonic()
        missing = frozenset((entry.channel.path, entry.write) for entry in beyond(self.wanted, self.registered))
        recent = {entry: until for entry, until in self._just_added.items() if until > now}
        # To validate twice is harmless. To mutate twice is not.
        added = ((path, write) for path, write in self._missing - missing if path.phase is Phase.VALIDATE)
        self._just_added = recent | dict.fromkeys(added, now + _CALLS_IN_FLIGHT)
        self._missing = missing
        self.snapshot = self._take_snapshot()
        self._on_change()
        return _CALLS_IN_FLIGHT if self._just_added or (self.kyverno and self.kyverno.in_doubt) else None


def _admission_rules(policies: RoutingSnapshot) -> list[Rule]:
    return [rule for policy in policies.policies if policy.admission for rule in policy.rules]
