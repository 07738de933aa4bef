"""What keeps a policy from being carried out, in its status, in Events and in the log."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from time import monotonic
from typing import Final, NamedTuple

import structlog

from proxy.control.events import PER_NAMESPACE, WINDOW, Events
from proxy.control.policy_conditions import Trouble
from proxy.kube.errors import KubeError
from proxy.model.rule import Phase
from proxy.model.sample import Sample
from proxy.policy.kind_registry import CEL_GROUP, CLASSIC_POLICY_KINDS
from proxy.reconcile.ledger import RuleRecord
from proxy.reconcile.objects import Locator
from proxy.values.json import Json, text_at

log = structlog.get_logger()

_MOST_SHOWN: Final = 3
_FIRST: Final = ("Forbidden", "DeletesPaused")
"""The reasons that only an operator can end."""
_DEEDS: Final = {
    Phase.GENERATE: ("kyverno-generate", "Resource Generated"),
    Phase.MUTATE_EXISTING: ("kyverno-mutate", "Resource Mutated"),
    Phase.DELETE: ("kyverno-cleanup", "Resource Cleaned Up"),
}


class Hindrance(KubeError):
    """Something that a rule wants cannot be done for now. The text holds no fetched data."""

    def __init__(self, reason: str, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.detail = detail


class _Reported(NamedTuple):
    rule: RuleRecord
    trouble: Trouble


class Troubles:
    """Each trouble has a subject, such as one firing, and lasts until that is cleared."""

    def __init__(self, events: Events | None, on_change: Callable[[], None]) -> None:
        self.paused_expiries: set[Hashable] = set()
        """The objects whose TTL waits for a budget. No policy's status can say so."""
        self._events = events
        self._on_change = on_change
        self._entries: dict[Hashable, _Reported] = {}
        self._window_ends = 0.0
        self._told: Counter[str] = Counter()

    def report(self, subject: Hashable, rule: RuleRecord, reason: str, message: str, detail: str = "") -> None:
        trouble = Trouble(reason, f"rule {rule.name}: {message}" if rule.name else message)
        if subject not in self._entries or self._entries[subject].trouble != trouble:
            self._entries[subject] = _Reported(rule, trouble)
            self.tell(rule, *trouble, detail)
            self._on_change()

    def __contains__(self, subject: Hashable) -> bool:
        return subject in self._entries

    def clear(self, subject: Hashable) -> None:
        if self._entries.pop(subject, None):
            self._on_change()

    def keep_only(self, rules: Iterable[RuleRecord]) -> None:
        present = set(map(id, rules))
        for subject in [subject for subject, entry in self._entries.items() if id(entry.rule) not in present]:
            self.clear(subject)

    def tell(self, rule: RuleRecord, reason: str, message: str, detail: str = "") -> None:
        """A Warning Event on the policy, which leaves its status alone."""
        self.tell_about(_reference_to_policy(rule), reason, message, detail)

    def tell_for(self, rule: RuleRecord, trigger: Locator, hindrance: Hindrance) -> None:
        self.tell(rule, hindrance.reason, f"for {trigger}: {hindrance}", hindrance.detail)

    def tell_about(self, reference: Json, reason: str, message: str, detail: str = "") -> None:
        if self._may_tell("warning", reference):
            about = "/".join(filter(None, (reference["kind"], reference["namespace"], reference["name"])))
            log.warning("not reconciled", object=about, reason=reason, cause=message, detail=detail)
            if self._events and reference["uid"]:
                self._events.record(reference, reason, message)

    def tell_done(self, rule: RuleRecord, phase: Phase, item: Json) -> None:
        """The Events that Kyverno's users know. The first few of a minute are sent, and the log has every write."""
        policy, subject = _reference_to_policy(rule), reference_to_object(item)
        if not (self._events and rule.uid and self._may_tell("done", policy)):
            return
        component, action = _DEEDS[phase]
        record = partial(self._events.record, reason="PolicyApplied", warning=False, component=component)
        record(policy, message=action.lower(), action=action, related=None if rule.hides_names else subject)
        if phase is Phase.GENERATE:
            made = (
                f"Created {subject['kind']} {subject['name']} as a result of applying policy {rule.policy}/{rule.name}"
            )
            record(subject, message=made, action="None")

    def _may_tell(self, topic: str, reference: Json) -> bool:
        if monotonic() > self._window_ends:
            self._window_ends = monotonic() + WINDOW
            self._told.clear()
        payer = f"{topic}/{reference['namespace'] or '/' + reference['name']}"
        self._told[payer] += 1
        return self._told[payer] <= PER_NAMESPACE

    def lines(self) -> list[str]:
        return sorted(f"{rule.location}: {each.reason}: {each.message}" for rule, each in self._entries.values())

    def by_policy(self) -> dict[str, Trouble]:
        """By the policy's uid."""
        found: dict[str, set[Trouble]] = {}
        for rule, trouble in self._entries.values():
            found.setdefault(rule.uid, set()).add(trouble)
        return {uid: _summary(troubles) for uid, troubles in found.items()}

    def samples(self) -> Iterable[Sample]:
        counts = Counter(entry.trouble.reason for entry in self._entries.values())
        counts["DeletesPaused"] += len(self.paused_expiries)
        for reason in sorted({*_FIRST, *counts}):
            yield Sample("reconcile_troubles", "gauge", "What cannot be done now.", counts[reason], {"reason": reason})


def reference_to_object(item: Json) -> Json:
    named = {key: text_at(item, "metadata", key) for key in ("namespace", "name", "uid")}
    return {"apiVersion": text_at(item, "apiVersion"), "kind": text_at(item, "kind"), **named}


def _reference_to_policy(rule: RuleRecord) -> Json:
    version = "v1" if rule.kind in CLASSIC_POLICY_KINDS else "v1beta1" if rule.group == CEL_GROUP else "v2"
    named = {"namespace": rule.namespace, "name": rule.policy, "uid": rule.uid}
    return {"apiVersion": f"{rule.group}/{version}", "kind": rule.kind, **named}


def _summary(troubles: set[Trouble]) -> Trouble:
    ordered = sorted(troubles, key=lambda each: (each.reason not in _FIRST, each))
    more = f"; and {len(ordered) - _MOST_SHOWN} more" if len(ordered) > _MOST_SHOWN else ""
    return Trouble(ordered[0].reason, "; ".join(each.message for each in ordered[:_MOST_SHOWN]) + more)
