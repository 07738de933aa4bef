"""What keeps a policy from being carried out, in its status, in Events and in the log."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from time import monotonic
from typing import Final, NamedTuple

import structlog

from proxy.control.events import PER_NAMESPACE, WINDOW, Events
from proxy.control.policy_conditions import Trouble
from proxy.kube.errors import KubeError
from proxy.model.sample import Sample
from proxy.reconcile.ledger import RuleRecord
from proxy.values.json import Json

log = structlog.get_logger()

_MOST_SHOWN: Final = 3
_FIRST: Final = ("Forbidden", "DeletesPaused")
"""The reasons that only an operator can end."""


class Hindrance(KubeError):
    """Something that a rule wants cannot be done for now. The text holds no fetched data."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class _Reported(NamedTuple):
    rule: RuleRecord
    trouble: Trouble


class Troubles:
    """Each trouble has a subject, such as one firing, and lasts until that is cleared."""

    def __init__(self, events: Events | None, on_change: Callable[[], None]) -> None:
        self._events = events
        self._on_change = on_change
        self._entries: dict[Hashable, _Reported] = {}
        self._window_ends = 0.0
        self._told: Counter[str] = Counter()

    def report(self, subject: Hashable, rule: RuleRecord, reason: str, message: str) -> None:
        trouble = Trouble(reason, f"rule {rule.name}: {message}" if rule.name else message)
        if subject not in self._entries or self._entries[subject].trouble != trouble:
            self._entries[subject] = _Reported(rule, trouble)
            self.tell(rule, *trouble)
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

    def tell(self, rule: RuleRecord, reason: str, message: str, *, warning: bool = True) -> None:
        """An Event on the policy, which leaves its status alone."""
        version = (
            "v1" if rule.kind in ("Policy", "ClusterPolicy") else "v2" if rule.group == "kyverno.io" else "v1beta1"
        )
        reference = {"apiVersion": f"{rule.group}/{version}", "kind": rule.kind, "uid": rule.uid}
        self.tell_about(
            reference | {"namespace": rule.namespace, "name": rule.policy}, reason, message, warning=warning
        )

    def tell_about(self, reference: Json, reason: str, message: str, *, warning: bool = True) -> None:
        if monotonic() > self._window_ends:
            self._window_ends = monotonic() + WINDOW
            self._told.clear()
        payer = f"{warning}/{reference['namespace'] or '/' + reference['name']}"
        self._told[payer] += 1
        if self._told[payer] > PER_NAMESPACE:
            return
        if warning:
            about = "/".join(filter(None, (reference["kind"], reference["namespace"], reference["name"])))
            log.warning("not reconciled", object=about, reason=reason, cause=message)
        if self._events and reference["uid"]:
            self._events.record(reference, reason, message, warning=warning)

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
        for reason in sorted({*_FIRST, *counts}):
            yield Sample("reconcile_troubles", "gauge", "What cannot be done now.", counts[reason], {"reason": reason})


def _summary(troubles: set[Trouble]) -> Trouble:
    ordered = sorted(troubles, key=lambda each: (each.reason not in _FIRST, each))
    more = f"; and {len(ordered) - _MOST_SHOWN} more" if len(ordered) > _MOST_SHOWN else ""
    return Trouble(ordered[0].reason, "; ".join(each.message for each in ordered[:_MOST_SHOWN]) + more)
