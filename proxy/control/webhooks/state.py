"""What our webhooks should send and what they do send, as every replica sees it."""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Final

from proxy.control.own_objects import Watched
from proxy.control.webhooks.coverage import Coverage, Path, beyond
from proxy.control.webhooks.coverer import Coverer
from proxy.control.webhooks.emergency_switch import is_thrown
from proxy.control.webhooks.layout import read_coverage
from proxy.control.webhooks.render import left_out_namespaces
from proxy.control.webhooks.rule_needs import Write, is_named
from proxy.control.webhooks.storable_coverage import storable_coverage
from proxy.engine.conversion import steps_of_call
from proxy.engine.policy_set import FailurePolicy, PolicySet
from proxy.engine.step import Step
from proxy.kube.client import KubeClient
from proxy.kube.discovery_poller import DiscoveryPoller
from proxy.kube.installation import Installation
from proxy.kube.reconciler import Reconciler
from proxy.model.request import Request, Shape
from proxy.model.rule import Phase, Rule
from proxy.model.sample import Sample
from proxy.policy.kind_registry import POLICY_RESOURCES
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, list_at, text_at
from proxy.values.wildcard import matches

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
    ) -> None:
        self.reconciler = Reconciler("coverage", self._update, rest=0)
        self.configurations = {
            Phase.VALIDATE: Watched(client, installation.validating, self.reconciler.wake),
            Phase.MUTATE: Watched(client, installation.mutating, self.reconciler.wake),
        }
        self.switch = Watched(client, installation.switch, self.reconciler.wake)
        self.wanted = Coverage()
        self.registered = Coverage()
        self.known = False
        """Whether `registered` has ever been read. Before that, `plan` would take every webhook for missing."""
        self.rules: list[Rule] = []
        self.coverer = Coverer(served.resources, left_out_namespaces(installation))
        self.policies = store.current
        """The set that `wanted` is for. Reviews use it, so that `plan` never meets a rule that it does not expect."""
        self._installation = installation
        self._served = served
        self._store = store
        self._on_change = on_change
        self._blind = True
        self._missing: set[tuple[Path, Write]] = set()
        self._just_added: dict[tuple[Path, Write], float] = {}

    @property
    def watched(self) -> list[Watched]:
        return [*self.configurations.values(), self.switch]

    @property
    def synced(self) -> bool:
        return all(each.synced for each in self.watched)

    @property
    def current(self) -> bool:
        """Whether `wanted` follows from the newest policies and resources that this replica has."""
        return self.policies is self._store.current and self.coverer.resources is self._served.resources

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

    def plan(self, phase: Phase, request: Request, lane: FailurePolicy | None) -> Sequence[Step]:
        """The policy set's plan, fitted to the webhooks through which the request came."""
        if lane is None:
            return self.policies.plan(phase, request, None)
        group, version, plural, *_ = request.key
        fails_closed = lane is FailurePolicy.FAIL
        if self._blind and phase is Phase.VALIDATE:
            lane = None  # The webhook that we last saw for the other lane may be gone by now.
        elif (self._missing or self._just_added) and self._stands_in_for(Path(phase, not fails_closed), request):
            lane = None
        steps = self.policies.plan(phase, request, lane)
        if (group, plural) in POLICY_RESOURCES:
            steps = [step for step in steps if _names(step.rule, request.shape)]
        asked = text_at(request.raw, "requestResource", "version")
        if asked != version:
            calls = self.registered.versions(Path(phase, fails_closed), _write_of(request), request.namespace, asked)
            steps = steps_of_call(steps, request.shape, asked, calls)
        return steps

    def _stands_in_for(self, other: Path, request: Request) -> bool:
        """A rule that has just changed lanes would go unchecked until its new webhook is in place."""
        write = _write_of(request)
        if (other, write) in self._missing and (
            other.phase is Phase.VALIDATE
            or not self.registered.versions(other, write, request.namespace, request.shape.version)
        ):
            return True
        return monotonic() < self._just_added.get((other, write), 0)

    def samples(self) -> Iterable[Sample]:
        lacking = bool(self._missing) and not self.unregistered
        yield Sample("unregistered", "gauge", "1 while the emergency switch keeps our webhooks out.", self.unregistered)
        yield Sample("webhooks_out_of_date", "gauge", "1 while our webhooks miss requests that policies need.", lacking)

    async def _update(self) -> float | None:
        if not self.current:
            policies, coverer = self._store.current, self.coverer
            if coverer.resources is not self._served.resources:
                coverer = Coverer(self._served.resources, left_out_namespaces(self._installation))
            rules = _admission_rules(policies)
            self.wanted = await asyncio.to_thread(storable_coverage, coverer, rules)
            self.policies, self.rules, self.coverer = policies, rules, coverer
        self.registered = read_coverage(self.hooks())
        self._blind = not all(each.synced for each in self.configurations.values())
        self.known = self.known or not self._blind
        now = monotonic()
        missing = {(entry.channel.path, entry.write) for entry in beyond(self.wanted, self.registered)}
        self._just_added = {entry: until for entry, until in self._just_added.items() if until > now}
        # To validate twice is harmless. To mutate twice is not.
        added = ((path, write) for path, write in self._missing - missing if path.phase is Phase.VALIDATE)
        self._just_added |= dict.fromkeys(added, now + _CALLS_IN_FLIGHT)
        self._missing = missing
        self._on_change()
        return _CALLS_IN_FLIGHT if self._just_added else None


def _write_of(request: Request) -> Write:
    shape = request.shape
    return Write(shape.group, f"{shape.resource}/{shape.subresource}".removesuffix("/"), shape.operation)


def _admission_rules(policies: PolicySet) -> list[Rule]:
    return [rule for policy in policies.policies if policy.admission for rule in policy.rules]


def _names(rule: Rule, shape: Shape) -> bool:
    """A wildcard never covers policies, even where another rule has them sent to us: it must stay removable."""
    return any(
        is_named(target)
        and matches(target.group, shape.group)
        and (matches(target.kind, shape.kind) or matches(target.kind, shape.resource))
        for target in rule.match.targets
    )
