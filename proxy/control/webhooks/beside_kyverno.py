"""How much of the cluster's policies we run while Kyverno runs them too."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import StrEnum
from time import monotonic
from typing import Final, NamedTuple

import structlog

from proxy.kube.client import KubeClient
from proxy.kube.kyverno_handover import (
    RESOURCE_MUTATING,
    RESOURCE_VALIDATING,
    hooks_of,
    is_retired,
    mutates_for,
    yields,
)
from proxy.kube.kyverno_presence import KyvernoController, KyvernoPresence
from proxy.model.result import Action
from proxy.model.rule import Phase, Policy, Rule
from proxy.model.sample import Sample
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.review.report import is_broken
from proxy.review.routing import RoutingSnapshot
from proxy.sources.cluster.policy_object import identity_of
from proxy.sources.cluster.source import ClusterPolicies
from proxy.sources.store import PolicyStore
from proxy.values.json import Json, text_at

log = structlog.get_logger()

STAGE_KEY: Final = "beside-kyverno"
"""In the ConfigMap of the emergency switch, which every replica watches. It asks for a stage."""
STAGE_ANNOTATION: Final = "admission-proxy/beside-kyverno"
"""On our webhook configurations: the stage that they are written for."""


class SwitchStage(StrEnum):
    STANDBY = "standby"
    """Validation is only logged, and mutation does not run."""
    VALIDATE = "validate"
    """What we can validate is enforced. Mutation, and what we cannot run, are Kyverno's."""
    ENFORCE = "enforce"
    """Everything is ours, and Kyverno passes over what we have mutated."""
    ALONE = "alone"


_ASKABLE: Final = (SwitchStage.STANDBY, SwitchStage.VALIDATE, SwitchStage.ENFORCE)
_LONGEST_REFUSAL: Final = 30.0
"""Seconds for which what we last saw of Kyverno stands against a 403, which an API server gives while it starts."""
_NEXT: Final = "run `admission-proxy migrate` for the steps of the switch"
_NEWS: Final = {
    SwitchStage.STANDBY: "Kyverno runs here, so the cluster's policies are left to it: we only log for them",
    SwitchStage.VALIDATE: "Kyverno runs here: we validate too, and leave it the mutations and what we cannot run",
    SwitchStage.ENFORCE: "Kyverno runs here: we enforce every policy, and it passes over what we mutate",
}


class Division(NamedTuple):
    """Who runs what."""

    stage: SwitchStage = SwitchStage.ALONE
    left_whole: frozenset[str] = frozenset()
    """The uids of policies that we hold in an older version than Kyverno runs."""
    cel_would_repeat: bool = False
    """Whether Kyverno would run a MutatingPolicy again on our result."""

    @property
    def kyverno_decides(self) -> bool:
        """Whether what we cannot run is still its job."""
        return self.stage in (SwitchStage.STANDBY, SwitchStage.VALIDATE)


class _News(NamedTuple):
    stage: SwitchStage = SwitchStage.ALONE
    asked: str = ""
    left_behind: bool = False
    refusal: str = ""
    """Why we may not look for Kyverno."""
    unguarded: bool = False


def divide(configurations: list[Json], asked: str, *, kyverno_runs: bool) -> Division:
    hooks = hooks_of(configurations, RESOURCE_MUTATING, RESOURCE_VALIDATING)
    if not kyverno_runs or (hooks and all(map(is_retired, hooks))):
        return Division()
    repeating = [hook for hook in hooks_of(configurations, RESOURCE_MUTATING) if not yields(hook)]
    if asked == SwitchStage.ENFORCE and not any(mutates_for(hook, cel=False) for hook in repeating):
        return Division(SwitchStage.ENFORCE, cel_would_repeat=any(mutates_for(hook, cel=True) for hook in repeating))
    # A requester can write a note too, and so get past a Kyverno that yields.
    validates = asked in (SwitchStage.VALIDATE, SwitchStage.ENFORCE) or any(map(yields, hooks))
    return Division(SwitchStage.VALIDATE if validates else SwitchStage.STANDBY)


def our_part(store: PolicyStore, division: Division) -> RoutingSnapshot:
    """Kyverno knows nothing of our files, so their policies always run in full."""
    if not (division.kyverno_decides or division.cel_would_repeat):
        return store.current
    in_files = {identity_of(document.value)[1:] for document in store.documents("files")}
    policies = [
        policy if (policy.kind, policy.namespace, policy.name) in in_files else _reduced(policy, division)
        for policy in store.current.policies
    ]
    return store.snapshot_of(policies)


def _reduced(policy: Policy, division: Division) -> Policy:
    reduced = replace(policy, rules=[])
    # A stand-in for policies that did not fit has no uid.
    uid = text_at(policy.document, "metadata", "uid")
    if division.kyverno_decides and (not uid or uid in division.left_whole or (policy.apply_one and policy.problems)):
        return reduced
    for rule in policy.rules:
        if _is_ours(rule, division):
            own = replace(rule, policy=reduced)
            if division.stage is SwitchStage.STANDBY:
                own.action, own.may_deny = Action.AUDIT, False
            reduced.rules.append(own)
    return reduced


def _is_ours(rule: Rule, division: Division) -> bool:
    if division.kyverno_decides:
        return rule.phase is Phase.VALIDATE and not is_broken(rule)
    return rule.phase is Phase.VALIDATE or rule.facts.idempotent or rule.policy.kind in CLASSIC_POLICY_KINDS


class BesideKyverno:
    def __init__(
        self, client: KubeClient, policies: ClusterPolicies, switch: Callable[[], Json], on_change: Callable[[], None]
    ) -> None:
        self._presence = KyvernoPresence(client, [KyvernoController.ADMISSION], on_change)
        self._policies = policies
        self._switch = switch
        self._last = Division()
        self._refused_since: float | None = None
        self._told = _News()

    async def run(self) -> None:
        await self._presence.run()

    @property
    def settled(self) -> bool:
        """Where we may not look, Kyverno counts as absent, since the other guess would end enforcement."""
        return self._presence.known or self._presence.forbidden

    @property
    def in_doubt(self) -> bool:
        """Whether `division` is about to change though no watch reports anything."""
        return self._presence.forbidden and self._last.stage is not SwitchStage.ALONE

    @property
    def division(self) -> Division:
        self._refused_since = (self._refused_since or monotonic()) if self._presence.forbidden else None
        if self.settled:  # It is not, for a moment, when a configuration points to a namespace that is new to us.
            patience = _LONGEST_REFUSAL if self.in_doubt else 0
            is_blind = self._refused_since is not None and monotonic() - self._refused_since >= patience
            runs = not is_blind and self._presence.runs(KyvernoController.ADMISSION)
            self._last = divide(self._presence.configurations, self._asked, kyverno_runs=runs)
        division = self._last
        if not division.kyverno_decides:
            return division
        outdated = frozenset(uid for uid, each in self._policies.stored.items() if each.is_fallback)
        return division._replace(left_whole=outdated)

    @property
    def _asked(self) -> str:
        return text_at(self._switch(), "data", STAGE_KEY)

    def samples(self) -> Iterable[Sample]:
        current = self.division.stage
        for stage in _ASKABLE:
            summary = "1 for the stage of the switch, while Kyverno runs in the cluster."
            yield Sample("beside_kyverno", "gauge", summary, stage is current, {"stage": stage.value})

    def tell(self, stage: SwitchStage, *, has_rules: bool) -> None:
        """Logs what has changed since the last call. `has_rules` says that the cluster has policies for admission."""
        presence, asked = self._presence, self._asked
        left_behind = bool(presence.configurations) and not presence.runs(KyvernoController.ADMISSION)
        is_called = hooks_of(presence.configurations, RESOURCE_MUTATING, RESOURCE_VALIDATING)
        unguarded = stage is SwitchStage.STANDBY and has_rules and not is_called
        news = _News(stage, asked, left_behind, presence.problem if presence.forbidden else "", unguarded)
        if news == self._told or not self.settled:
            return
        before, self._told = self._told, news
        if asked and asked not in _ASKABLE:
            log.error(f"{STAGE_KEY} must be one of {', '.join(_ASKABLE)}", found=asked[:100])
        if unguarded:
            advice = f"if this lasts, mend Kyverno, or set {STAGE_KEY} to {SwitchStage.ENFORCE}"
            log.warning("Kyverno is ready but has no webhook for the policies, and we only log for them", next=advice)
        if presence.forbidden and stage is SwitchStage.ALONE:
            log.warning("cannot tell whether Kyverno runs, so every policy is enforced", cause=presence.problem)
        elif stage is not SwitchStage.ALONE:
            log.warning(_NEWS[stage], stage=stage, next=_NEXT)
        elif left_behind:
            log.warning("Kyverno has webhook configurations here and no ready replica, so every policy is enforced")
        elif before.stage is not SwitchStage.ALONE:
            log.info("Kyverno no longer judges requests, so every policy is enforced")
