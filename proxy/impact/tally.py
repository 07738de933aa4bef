"""The effects on many attempts, by namespace, workload and rule. It keeps one example of each group."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from proxy.findings.record import ObjectFinding, rule_finding
from proxy.impact.attempt import Attempt
from proxy.impact.comparison import Effect, RuleEffect
from proxy.impact.violators import Violator, violator_of
from proxy.model.rule import Rule
from proxy.policy.kind_registry import KUBERNETES_GROUP, find_kind
from proxy.values.kubernetes.owners import ObjectName


class Workload(NamedTuple):
    namespace: str
    name: ObjectName


class Offences(NamedTuple):
    """Why one workload is newly refused. The dicts serve as ordered sets."""

    rules: dict[Rule, None]
    violators: dict[Violator, None]


class _FindingKey(NamedTuple):
    effect: Effect
    rule: Rule
    workload: Workload
    kind: str
    user: str


class EffectTally:
    def __init__(self) -> None:
        self.totals = dict.fromkeys(Effect, 0)
        """Attempts. One may be both patched differently and newly audited."""
        self.covered = 0
        self.uncovered = 0
        self.offences: dict[Workload, Offences] = {}
        self.inexcusable = 0
        """Refusals for which no exception can be drafted."""
        self.stalls: dict[Workload, set[str]] = {}
        """The policies that would refuse what each workload creates."""
        self._examples: dict[_FindingKey, ObjectFinding] = {}
        self._counts: Counter[_FindingKey] = Counter()

    @property
    def judged(self) -> int:
        return self.covered - self.totals[Effect.CANNOT_TELL]

    def add(self, attempt: Attempt, workload: Workload, effects: list[RuleEffect]) -> None:
        self.covered += 1
        for effect in {each.effect for each in effects} or (Effect.UNCHANGED,):
            self.totals[effect] += 1
        for effect, rule, message in effects:
            if effect is not Effect.STILL_REFUSED:
                key = _FindingKey(effect, rule, workload, attempt.request["kind"]["kind"], attempt.username)
                self._counts[key] += 1
                if key not in self._examples:
                    example = rule_finding(rule, effect.value, attempt.subject, workload.name, message)
                    self._examples[key] = example._replace(user=key.user)

    def add_offence(self, attempt: Attempt, workload: Workload, rules: list[Rule]) -> None:
        violator = violator_of(attempt, workload.name)
        # The API server runs its own kinds of policy, and knows no exceptions.
        excusable = [rule for rule in rules if not find_kind(KUBERNETES_GROUP, rule.policy.kind)]
        if violator is None or len(excusable) < len(rules):
            self.inexcusable += 1
        if violator is not None and excusable:
            offences = self.offences.setdefault(workload, Offences({}, {}))
            offences.rules.update(dict.fromkeys(excusable))
            offences.violators[violator] = None

    def add_stall(self, workload: Workload, rules: list[Rule]) -> None:
        self.stalls.setdefault(workload, set()).update(rule.policy.key for rule in rules)

    def findings(self) -> Iterator[ObjectFinding]:
        ranks = {effect: rank for rank, effect in enumerate(Effect)}
        for key in sorted(self._examples, key=lambda key: (ranks[key.effect], key.workload, key.rule.policy.key)):
            yield self._examples[key]._replace(occurrences=self._counts[key])
