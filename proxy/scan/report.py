"""What one object's report says, and its document."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Final, NamedTuple

import orjson

from proxy.findings.admitted import ANNOTATION, AdmittedFinding
from proxy.findings.record import LONGEST_MESSAGE
from proxy.model.result import Result, Status
from proxy.policy.kind_registry import CLASSIC_POLICY_KINDS
from proxy.policy.scan_facts import scan_facts
from proxy.review.report import WORDS, is_scored, result_message
from proxy.scan.formats import OPEN_REPORTS, ReportFormat
from proxy.scan.seal import FindingSeal
from proxy.values.json import Json, dig, list_at, map_at, text_at

OWNER_LABEL: Final = "admission-proxy/report-of"
"""Holds the installation's name. Only reports with it are ever changed or deleted."""
SCANNED: Final = "background scan"
ADMITTED: Final = "admission review"

_MANAGED_BY: Final = "app.kubernetes.io/managed-by"
_LEFT_OUT: Final = "admission-proxy/results-left-out"
_LONGEST_PROPERTY: Final = 2048
_SEVERITIES: Final = ("critical", "high", "medium", "low", "info")
_URGENCY: Final = {word: rank for rank, word in enumerate(("fail", "error", "warn", "skip", "pass"))}
_READS_CLOCK: Final = "readsClock"
_TIMES: Final = re.compile(
    r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?|\b(?:\d+h)?(?:\d+m)?\d+(?:\.\d+)?[mµn]?s\b|\b\d{10}\b"
)
"""A timestamp, a duration, or the seconds since the epoch."""


def is_undecided(result: Result) -> bool:
    """Whether a lookup or a deadline kept the rule from deciding, which says nothing new about the object."""
    return result.outcome.status is Status.ERROR and not result.outcome.misfit


class ReportSubject(NamedTuple):
    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, reference: Json) -> "ReportSubject":
        return cls(*(text_at(reference, key) for key in ("apiVersion", "kind", "namespace", "name", "uid")))

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class ReportResult(NamedTuple):
    """It refers to no compiled policy, so a report that waits for its turn keeps none alive."""

    policy: str
    rule: str
    result: str
    message: str
    policy_kind: str
    scored: bool
    severity: str
    category: str
    properties: tuple[tuple[str, str], ...]
    undecided: bool

    @classmethod
    def of(cls, result: Result, word: str, kind: str, process: str = SCANNED) -> "ReportResult":
        policy, outcome = result.rule.policy, result.outcome
        # A message or a property may quote the object, and whoever reads reports may not be allowed to read Secrets.
        is_secret = kind == "Secret"
        properties = {} if is_secret else {key: text[:_LONGEST_PROPERTY] for key, text in outcome.properties.items()}
        properties["process"] = process
        if outcome.exceptions:
            properties["exceptions"] = ",".join(key.rpartition("/")[2] for key in outcome.exceptions)[:LONGEST_MESSAGE]
        if word != "pass" and scan_facts(policy).reads_clock:
            properties[_READS_CLOCK] = "true"
        message = result_message(result) or ("success" if word == "pass" else "")
        name = result.rule.name
        if word == "skip" and outcome.exceptions and policy.kind not in CLASSIC_POLICY_KINDS:
            name, message = "exception", f"rule is skipped due to policy exception: {', '.join(outcome.exceptions)}"
        severity = policy.annotations.get("policies.kyverno.io/severity")
        return cls(
            policy=policy.key,
            rule=name,
            result=word,
            message="" if is_secret else message[:LONGEST_MESSAGE],
            policy_kind=policy.kind,
            scored=is_scored(policy),
            severity=severity if severity in _SEVERITIES else "",
            category=str(policy.annotations.get("policies.kyverno.io/category") or "")[:LONGEST_MESSAGE],
            properties=tuple(properties.items()),
            undecided=is_undecided(result),
        )


class ObjectReport(NamedTuple):
    subject: ReportSubject
    results: Sequence[ReportResult]
    admitted: Sequence[AdmittedFinding] = ()
    """What it takes to check the findings of admission again."""


class ReportStyle(NamedTuple):
    """All that shapes a report, apart from the findings."""

    install_name: str
    format: ReportFormat
    source: str
    """Empty for the values that Kyverno writes, which dashboards and selectors are set to."""
    most_results: int
    seal: FindingSeal

    def name_for(self, uid: str) -> str:
        """Kyverno's has the bare uid, so both can report on one object."""
        return f"{self.install_name}-{uid}"

    def render(self, report: ObjectReport) -> Json:
        """The report's document, which has no timestamps yet."""
        subject, kind = report.subject, self.format.kind_for(report.subject.namespace)
        owner = {"apiVersion": subject.api_version, "kind": subject.kind, "name": subject.name, "uid": subject.uid}
        place = {"namespace": subject.namespace} if subject.namespace else {}
        kept = sorted(report.results, key=_claim_to_a_place)[: self.most_results]
        kept.sort(key=lambda each: (each.policy, each.rule, each.policy_kind))
        annotations = {ANNOTATION: self.seal.close(report.admitted, subject.uid)} if report.admitted else {}
        if left_out := len(report.results) - len(kept):
            annotations[_LEFT_OUT] = str(left_out)
        metadata = {
            "name": self.name_for(subject.uid),
            **place,
            "labels": {OWNER_LABEL: self.install_name, _MANAGED_BY: self.source or "kyverno"},
            "annotations": annotations,
            "ownerReferences": [owner],
        }
        words = Counter(each.result for each in report.results)
        document = {
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": metadata,
            "scope": owner | place,
            "summary": {word: words[word] for word in WORDS},
            "results": [self._entry(each) for each in kept],
        }
        return document | ({"source": self.source or "kyverno"} if kind.group == OPEN_REPORTS else {})

    def _entry(self, result: ReportResult) -> Json:
        is_classic = result.policy_kind in CLASSIC_POLICY_KINDS
        kyvernos = "kyverno" if is_classic else f"Kyverno{result.policy_kind.removeprefix('Namespaced')}"
        entry = {
            "policy": result.policy,
            "rule": result.rule,
            "result": result.result,
            "message": result.message,
            "source": self.source or kyvernos,
            "scored": result.scored,
            "severity": result.severity,
            "category": result.category,
            "properties": dict(result.properties),
        }
        return {key: value for key, value in entry.items() if value != ""}


def _claim_to_a_place(result: ReportResult) -> tuple[bool, bool, int]:
    """A tenant's own policies must not crowd out what the cluster's have found."""
    return result.result in ("skip", "pass"), "/" in result.policy, _URGENCY[result.result]


def content_digest(document: Json) -> bytes:
    """Of all that we write but the timestamps. Labels and annotations that others add do not count."""
    metadata = map_at(document, "metadata")
    content = (
        dig(metadata, "labels", _MANAGED_BY),
        dig(metadata, "annotations", ANNOTATION),
        [dig(each, "uid") for each in list_at(metadata, "ownerReferences")],
        document.get("scope"),
        document.get("summary"),
        [_timeless(entry) for entry in list_at(document, "results")],
    )
    return hashlib.blake2b(orjson.dumps(content, option=orjson.OPT_SORT_KEYS), digest_size=12).digest()


def succeeding(earlier: Json, document: Json, report: ObjectReport, seconds: int) -> Json:
    """`document` as the next version of the report `earlier`, which is None if there is none.

    A result keeps the time at which it was first found. A rule that could not decide keeps its last violation, so that
    an outage of a service neither hides findings nor rewrites every report.
    """
    before = {_rule_of(entry): entry for entry in list_at(earlier, "results")}
    undecided = {(each.policy, each.rule) for each in report.results if each.undecided}
    summary, results = dict(document["summary"]), []
    for entry in document["results"]:
        old = before.get(_rule_of(entry), {})
        if _rule_of(entry) in undecided and dig(old, "result") in ("fail", "warn") and entry["result"] == "error":
            entry = entry | {
                "result": old["result"],
                "message": old.get("message", ""),
                "properties": map_at(old, "properties"),
            }
            entry = {key: value for key, value in entry.items() if value != ""}
            summary["error"] -= 1
            summary[entry["result"]] += 1
        is_same = dig(old, "result") == entry["result"] and _timeless(old).get("message") == _timeless(entry).get(
            "message"
        )
        results.append(entry | {"timestamp": (is_same and dig(old, "timestamp")) or {"seconds": seconds, "nanos": 0}})
    metadata = document["metadata"]
    if earlier is not None:
        theirs = map_at(earlier, "metadata", "annotations")
        metadata = metadata | {
            "resourceVersion": text_at(earlier, "metadata", "resourceVersion"),
            "labels": {**map_at(earlier, "metadata", "labels"), **metadata["labels"]},
            "annotations": {key: theirs[key] for key in theirs.keys() - {ANNOTATION, _LEFT_OUT}}
            | metadata["annotations"],
        }
    return document | {"metadata": metadata, "summary": summary, "results": results}


def _rule_of(entry: Json) -> tuple[str, str]:
    return text_at(entry, "policy"), text_at(entry, "rule")


def _timeless(entry: Json) -> Json:
    """The time that a rule prints moves on by itself. A write for it would come at every pass, and alert anew."""
    kept = {key: value for key, value in map_at(entry).items() if key != "timestamp"}
    if dig(entry, "properties", _READS_CLOCK):
        kept["message"] = _TIMES.sub("", text_at(entry, "message"))
        kept["properties"] = {key: _TIMES.sub("", text_at(entry, "properties", key)) for key in entry["properties"]}
    return kept
