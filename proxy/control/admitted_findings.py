"""Tells `scan` of the admitted violations that it could not find in the stored object."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from time import monotonic
from typing import Final

from proxy.control.events import WINDOW, Events
from proxy.findings.admitted import (
    ANNOTATION,
    LABEL,
    MOST_FINDINGS,
    REASON,
    AdmittedFinding,
    encode_admitted,
    is_seen_only_at_admission,
)
from proxy.findings.record import shown_message
from proxy.kube.installation import Installation
from proxy.model.request import Request
from proxy.model.result import Result, Status
from proxy.model.sample import Sample
from proxy.policy.scan_facts import scan_facts
from proxy.values.json import text_at

PER_WINDOW: Final = 600
PER_NAMESPACE: Final = 120
"""Objects in a window, so that one namespace cannot silence the others."""
_UNWANTED: Final = (Status.FAIL, Status.ERROR)
_LONGEST_USER: Final = 512
_LONGEST_GROUPS: Final = 2048


class AdmittedFindings:
    """`events` is a queue of its own, so that these Events and the others cannot crowd each other out."""

    def __init__(self, events: Events, installation: Installation) -> None:
        self._events = events
        self._installation = installation
        self._window_ends = 0.0
        self._told: set[Hashable] = set()
        self._by_namespace: Counter[str] = Counter()
        self._dropped = 0

    def record(self, request: Request, results: Sequence[Result]) -> None:
        shape, uid = request.shape, text_at(request.object, "metadata", "uid")[:64]
        if request.dry_run or shape.subresource or shape.kind == "Event" or not uid:
            return
        unseen = [
            result
            for result in results
            if result.outcome.status in _UNWANTED and is_seen_only_at_admission(result.rule, shape, has_run=True)
        ]
        if not unseen or any(result.denies for result in results):
            return
        unseen.sort(key=lambda result: bool(result.rule.policy.namespace))  # A tenant's cannot crowd the others out.
        findings = [_finding_of(result, request) for result in unseen[:MOST_FINDINGS]]
        if not self._has_room(shape.namespace, (uid, *(each._replace(replaced_version="") for each in findings))):
            return
        name, own = request.name[:253], self._installation
        subject = {
            "apiVersion": f"{shape.group}/{shape.version}".removeprefix("/"),
            "kind": shape.kind,
            "namespace": shape.namespace,
            "name": name,
            "uid": uid,
        }
        policies = ", ".join(dict.fromkeys(each.policy for each in findings))
        self._events.record(
            {"apiVersion": "v1", "kind": "Service", "namespace": own.namespace, "name": own.name},
            REASON,
            f"{shape.kind} {'/'.join(filter(None, (shape.namespace, name)))} was admitted in violation of {policies}",
            warning=False,
            related=subject,
            metadata={"labels": {LABEL: own.name}, "annotations": {ANNOTATION: encode_admitted(findings)}},
        )

    async def run(self) -> None:
        await self._events.run()

    def samples(self) -> Iterable[Sample]:
        for outcome, count in self._events.outcomes.items():
            count += self._dropped if outcome == "dropped" else 0
            summary = "Violations that no scan could find, by what became of the Event that tells scan of them."
            yield Sample("admitted_findings", "counter", summary, count, {"outcome": outcome})

    def _has_room(self, namespace: str, key: Hashable) -> bool:
        if monotonic() > self._window_ends:
            self._window_ends = monotonic() + WINDOW
            self._told.clear()
            self._by_namespace.clear()
        if hash(key) in self._told:
            return False
        if len(self._told) >= PER_WINDOW or self._by_namespace[namespace] >= PER_NAMESPACE:
            self._dropped += 1
            return False
        self._told.add(hash(key))
        self._by_namespace[namespace] += 1
        return True


def _finding_of(result: Result, request: Request) -> AdmittedFinding:
    policy, facts = result.rule.policy, scan_facts(result.rule.policy)
    user, groups = (request.username, "\n".join(request.groups)) if facts.reads_requester else ("", "")
    fits = len(user) <= _LONGEST_USER and len(groups) <= _LONGEST_GROUPS
    compares = (
        request.operation == "UPDATE" and (result.rule.generated_from or result.rule.name) in facts.comparing_rules
    )
    # Only a finding that cannot be checked again is shown as it is told here.
    as_told = compares or not fits
    return AdmittedFinding(
        policy_kind=policy.kind,
        policy=policy.key,
        rule=result.rule.name,
        operation=request.operation,
        policy_digest=facts.digest if as_told else "",
        result=result.outcome.status.value if as_told else "",
        message=shown_message(result, request.kind) if as_told else "",
        user=user[:_LONGEST_USER],
        groups=groups if fits else "",
        replaced_version=text_at(request.old_object, "metadata", "resourceVersion")[:32] if as_told else "",
    )
