"""Judges one object, and brings its record and its report in line."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from time import time
from typing import Final, NamedTuple

from proxy.control.events import Events
from proxy.findings.admitted import MOST_FINDINGS, AdmittedFinding
from proxy.findings.record import ObjectFinding, finding_of
from proxy.model.result import PASS, Result, Status
from proxy.model.rule import Rule
from proxy.review.report import result_word
from proxy.review.stored import creation_request
from proxy.scan.judge import Judge, Replayed
from proxy.scan.ledger import Ledger, ObjectKey, ObjectRecord, Verdict, is_history
from proxy.scan.report import ADMITTED, SCANNED, ObjectReport, ReportResult, ReportSubject, is_undecided
from proxy.scan.report_store import ReportStore
from proxy.scan.watches import AdmittedWatch
from proxy.values.json import Json, dig, text_at

_LONGEST_DELETION: Final = 600.0
_WAIT_FOR_COLLECTOR: Final = 30.0


class Examination(NamedTuple):
    scanned: Sequence[Result] = ()
    replayed: Sequence[Replayed] = ()

    @property
    def is_undecided(self) -> bool:
        results = (*self.scanned, *(each.result for each in self.replayed))
        return any(is_undecided(result) for result in results if result.outcome is not PASS)


class _Shown(NamedTuple):
    verdict: Verdict
    result: Result
    finding: AdmittedFinding | None


class Examiner:
    """`on_outdated` is given each object whose report may have to change because its controller's verdicts did."""

    def __init__(
        self,
        ledger: Ledger,
        reports: ReportStore | None,
        admitted: AdmittedWatch,
        events: Events | None,
        on_outdated: Callable[[ObjectKey], None],
        *,
        shows_passes: bool,
    ) -> None:
        self.findings: list[ObjectFinding] | None = None
        """Set it to a list to have every finding put there, whatever the caps on reports."""
        self._ledger = ledger
        self._reports = reports
        self._admitted = admitted
        self._events = events
        self._on_outdated = on_outdated
        self._shows_passes = shows_passes
        self._passes: dict[Rule, Verdict] = {}

    def forget_rules(self) -> None:
        self._passes.clear()

    async def judge(self, judge: Judge, value: Json, plural: str, new: Iterable[AdmittedFinding] = ()) -> Examination:
        if is_history(value):
            return Examination()
        scanned = await judge.scan(value, plural)
        namespace, uid = text_at(value, "metadata", "namespace"), text_at(value, "metadata", "uid")
        kept = self._reports.admitted(namespace, uid) if self._reports else ()
        version = value["metadata"].get("resourceVersion")
        told = (each for each in self._admitted.about(uid) if each.replaced_version != version)
        findings = {each.rule_key: each for each in (*new, *kept, *told)}
        if not findings:
            return Examination(scanned)
        for result in scanned:
            if result.outcome.status is Status.FAIL:
                findings.pop((result.rule.policy.kind, result.rule.policy.key, result.rule.name), None)
        # Those of the cluster's policies come first, so that a tenant's own cannot crowd them out.
        ordered = sorted(findings.values(), key=lambda each: ("/" in each.policy, each.rule_key))
        replayed = await judge.replay(value, plural, ordered[:MOST_FINDINGS])
        rules = {each.result.rule for each in replayed}
        return Examination([result for result in scanned if result.rule not in rules], replayed)

    def conclude(
        self, key: ObjectKey, record: ObjectRecord, value: Json, judgement: Examination, *, is_urgent: bool
    ) -> None:
        ledger = self._ledger
        ledger.owners.learn(value)
        verdicts, shown = self._sort_out(judgement)
        controllers = ledger.controllers_of(value) if shown else ()
        speakers = controllers if controllers and ledger.is_made_by_controller(value) else ()
        said = [each.verdicts for controller in speakers for each in ledger.records_of(key.namespace, controller)]
        before, record.verdicts = record.verdicts, ledger.shared(verdicts)
        record.counted = record.verdicts
        if repeated := {each.verdict for each in shown if any(each.verdict in above for above in said)}:
            record.counted = ledger.shared(record.verdicts - repeated)
            shown = [each for each in shown if each.verdict not in repeated]
        ledger.depend(key, record, controllers)
        if record.verdicts != before:
            self._outdate_dependents(key)
        if self._reports:
            subject = ReportSubject(value["apiVersion"], value["kind"], key.namespace, key.name, record.uid)
            results = [_report_result(each, subject.kind) for each in shown]
            report = ObjectReport(subject, results, [each.finding for each in shown if each.finding])
            if self._reports.keep(report, is_urgent=is_urgent, may_create=not is_going(value)):
                self._announce(value, [each for each in shown if each.verdict not in before])
        if self.findings is not None and shown:
            workload = ledger.owners.workload_of(value)
            self.findings += (finding_of(each.result, each.verdict.result, value, workload) for each in shown)

    def remove(self, key: ObjectKey, record: ObjectRecord, *, is_urgent: bool) -> None:
        self._ledger.remove(key)
        if self._ledger.dependents(key):
            # They are most likely about to be deleted too, and would each get a report for a moment.
            asyncio.get_running_loop().call_later(_WAIT_FOR_COLLECTOR, self._outdate_dependents, key)
        if self._reports:
            self._reports.discard(key.namespace, record.uid, is_urgent=is_urgent)

    def _sort_out(self, judgement: Examination) -> tuple[list[Verdict], list[_Shown]]:
        """Every verdict, and those that belong in a report."""
        verdicts, shown = [], []
        for result, finding in (
            *((result, None) for result in judgement.scanned),
            *((each.result, each.finding) for each in judgement.replayed),
        ):
            if result.outcome is PASS:  # Nearly all are, so their verdicts are made once.
                verdict = self._passes.get(result.rule) or self._passes.setdefault(
                    result.rule, Verdict.of(result.rule, "pass")
                )
            else:
                verdict = Verdict.of(result.rule, result_word(result), result.outcome.properties.get("controls", ""))
            verdicts.append(verdict)
            is_quiet = verdict.result == "pass" or (verdict.result == "skip" and not result.outcome.exceptions)
            if self._shows_passes or not is_quiet:
                shown.append(_Shown(verdict, result, finding))
        return verdicts, shown

    def _announce(self, value: Json, new: Sequence[_Shown]) -> None:
        """The webhook has made the Events for the findings of admission."""
        failures = [each.result for each in new if each.result.outcome.status is Status.FAIL and not each.finding]
        if failures and self._events:
            self._events.record_violations(creation_request(value, ""), failures)

    def _outdate_dependents(self, key: ObjectKey) -> None:
        for dependent in self._ledger.dependents(key):
            self._on_outdated(dependent)


def is_going(value: Json) -> bool:
    """The garbage collector may have deleted its report, which we must not bring back.

    But a finalizer can keep an object at work for good, so this holds only for a while.
    """
    if not (deadline := text_at(value, "metadata", "deletionTimestamp")):
        return False
    grace: int = dig(value, "metadata", "deletionGracePeriodSeconds") or 0
    return time() - (datetime.fromisoformat(deadline).timestamp() - grace) < _LONGEST_DELETION


def _report_result(shown: _Shown, kind: str) -> ReportResult:
    return ReportResult.of(shown.result, shown.verdict.result, kind, ADMITTED if shown.finding else SCANNED)
