"""The metrics of a scanner."""

from collections import Counter
from collections.abc import Iterable
from typing import Final

from proxy.model.sample import Sample
from proxy.scan.scanner import Scanner

_MOST_SERIES: Final = 2000
_MOST_NAMESPACES: Final = 1000


def scanner_samples(scanner: Scanner) -> Iterable[Sample]:
    yield Sample("scan_objects", "gauge", "Stored objects that have been judged.", len(scanner.ledger))
    yield Sample("scan_judgements", "counter", "Times that an object was judged.", scanner.judged)
    yield Sample("scan_faults", "counter", "Objects that a fault of ours kept from being judged.", scanner.faults)
    yield Sample("scan_passes", "counter", "Full passes over every kind.", scanner.passes)
    yield Sample("scan_pass_seconds", "gauge", "How long the last full pass took.", scanner.full_pass_seconds)
    yield Sample("scan_pass_objects", "gauge", "Objects read so far of the kind in hand.", scanner.in_pass)
    yield Sample(
        "scan_unlisted_kinds", "gauge", "Kinds that rules match and that cannot be listed.", len(scanner.unlisted())
    )
    yield from _results(scanner)
    violating = scanner.ledger.violating_objects()
    shown = dict(violating.most_common(_MOST_NAMESPACES))
    if rest := violating.total() - sum(shown.values()):
        shown["(other)"] = rest
    for namespace, count in shown.items():
        # Prometheus gives `namespace` to the Pod that it scrapes.
        labels = {"object_namespace": namespace}
        yield Sample("scan_violating_objects", "gauge", "Objects that fail a rule.", count, labels)
    yield from scanner.changes.queue.samples()
    if scanner.events:
        yield from scanner.events.samples()
    if scanner.reports:
        yield from scanner.reports.samples()


def _results(scanner: Scanner) -> Iterable[Sample]:
    series: Counter[tuple[str, str, str]] = Counter()
    for verdict, count in sorted(scanner.ledger.totals().items()):
        # Tenants choose the names of namespaced policies, so those share one series.
        key = (
            ("(namespaced)", "", verdict.result)
            if "/" in verdict.policy
            else (verdict.policy, verdict.rule, verdict.result)
        )
        series[key if key in series or len(series) < _MOST_SERIES else ("(other)", "", verdict.result)] += count
    for (policy, rule, result), count in series.items():
        labels = {"policy": policy, "rule": rule, "result": result}
        yield Sample("scan_results", "gauge", "Stored objects, by the result of each rule.", count, labels)
