"""What our webhooks should send and what they do send, as every replica sees it."""

import asyncio
from base64 import b64decode
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Final

from proxy.control.chore import Chore
from proxy.control.coverage import Channel, Coverage, Coverer, Entry, beyond, is_named
from proxy.control.installation import Installation
from proxy.control.policy_kinds import POLICY_RESOURCES
from proxy.control.policy_store import PolicyStore
from proxy.control.served import Served
from proxy.control.stored import Watched
from proxy.control.switch import is_thrown
from proxy.control.webhooks import left_out_namespaces, read_coverage
from proxy.engine.policy_set import Lane, PolicySet
from proxy.engine.step import Step
from proxy.kube.client import KubeClient
from proxy.model.request import Request, Shape
from proxy.model.rule import Phase, Rule
from proxy.model.sample import Sample
from proxy.values.data import Json, list_at, text_at
from proxy.values.wildcard import matches

_CALLS_IN_FLIGHT: Final = 1.0
"""Seconds for which calls made under an earlier configuration may still arrive."""


class Registration:
    def __init__(
        self,
        client: KubeClient,
        installation: Installation,
        served: Served,
        store: PolicyStore,
        on_change: Callable[[], None],
    ) -> None:
        self.chore = Chore("coverage", self._update, rest=0)
        self.configurations = {
            Phase.VALIDATE: Watched(client, installation.validating, self.chore.wake),
            Phase.MUTATE: Watched(client, installation.mutating, self.chore.wake),
        }
        self.switch = Watched(client, installation.switch, self.chore.wake)
        self.wanted: Coverage = {}
        self.registered: Coverage = {}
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
        self._missing: set[Entry] = set()
        self._just_added: dict[Entry, float] = {}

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

    def plan(self, phase: Phase, request: Request, lane: Lane | None) -> Sequence[Step]:
        """The policy set's plan, fitted to the webhooks through which the request came."""
        if lane is None:
            return self.policies.plan(phase, request, None)
        group, version, plural, subresource, *_ = request.key
        resource = f"{plural}/{subresource}" if subresource else plural
        fails_closed = lane is Lane.FAIL
        if self._blind and phase is Phase.VALIDATE:
            lane = None  # The webhook that we last saw for the other lane may be gone by now.
        elif self._missing or self._just_added:
            # A rule that has just changed lanes would go unchecked until its new webhook is in place.
            other = Entry(Channel(phase, not fails_closed), group, resource, request.operation)
            sent = other in self.registered and self.registered[other].includes(version, request.namespace)
            if (other in self._missing and (phase is Phase.VALIDATE or not sent)) or monotonic() < self._just_added.get(
                other, 0
            ):
                lane = None
        steps = self.policies.plan(phase, request, lane)
        if (group, plural) in POLICY_RESOURCES:
            steps = [step for step in steps if _names(step.rule, request.shape)]
        asked = text_at(request.raw, "requestResource", "version")
        if asked != version:
            direct = self.registered.get(Entry(Channel(phase, fails_closed), group, resource, request.operation))
            if direct and asked in direct.versions:
                # This is the second call for one request. The first runs the rules that take it as it was made.
                as_made = request.shape._replace(version=asked)
                steps = [step for step in steps if not step.rule.match.covers(as_made)]
        return steps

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
            self.wanted = await asyncio.to_thread(coverer.of_rules, rules)
            self.policies, self.rules, self.coverer = policies, rules, coverer
        self.registered = read_coverage(self.hooks())
        self._blind = not all(each.synced for each in self.configurations.values())
        self.known = self.known or not self._blind
        now, missing = monotonic(), set(beyond(self.wanted, self.registered))
        self._just_added = {entry: until for entry, until in self._just_added.items() if until > now}
        # To validate twice is harmless. To mutate twice is not.
        added = (entry for entry in self._missing - missing if entry.channel.phase is Phase.VALIDATE)
        self._just_added |= dict.fromkeys(added, now + _CALLS_IN_FLIGHT)
        self._missing = missing
        self._on_change()
        return _CALLS_IN_FLIGHT if self._just_added else None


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
