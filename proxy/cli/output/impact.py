"""What `impact` found, as text, as JSON or as a page."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import floor
from operator import attrgetter
from typing import Final, NamedTuple

from proxy.cli.output.terminal import Terminal, counted
from proxy.findings.record import ObjectFinding
from proxy.impact.comparison import Effect
from proxy.impact.tally import EffectTally

_STALLS: Final = "Workloads whose next rollout would stall"
_COLOURS: Final = {Effect.NEWLY_REFUSED.value: "fail", Effect.NEWLY_ADMITTED.value: "pass"}


class ImpactReport(NamedTuple):
    tally: EffectTally
    noun: str
    """What was judged: `object` or `request`."""
    notes: Sequence[str]
    damaged_lines: int = 0

    @property
    def share(self) -> float:
        return self.tally.judged / self.tally.covered if self.tally.covered else 1.0

    @property
    def summary(self) -> str:
        tally = self.tally
        percent = floor(1000 * self.share) / 10  # Rounded down, so that 100% means all.
        text = f"Judged {tally.judged} of {counted(tally.covered, self.noun)} ({percent:g}%)."
        return f"{text} No rule is for {counted(tally.uncovered, 'other')}." if tally.uncovered else text

    def stall_lines(self) -> list[str]:
        return [
            f"{workload.name} in {workload.namespace}: {', '.join(sorted(policies))}"
            for workload, policies in sorted(self.tally.stalls.items())
        ]


def write_text(report: ImpactReport, terminal: Terminal) -> None:
    for effect, findings in groupby(report.tally.findings(), key=attrgetter("result")):
        total = counted(report.tally.totals[Effect(effect)], report.noun)
        terminal.line(f"{effect.capitalize()}: {total}", _COLOURS.get(effect, "warn"))
        _write_section(list(findings), terminal)
    if stalls := report.stall_lines():
        terminal.line(f"{_STALLS}: {len(stalls)}", "fail")
        for line in stalls:
            terminal.line(f"  {line}")
        terminal.line()
    for note in report.notes:
        terminal.line(f"Note: {note}", "faint")
    terminal.line(report.summary)
    terminal.line(", ".join(f"{effect}: {count}" for effect, count in report.tally.totals.items()))


def _rule_of(finding: ObjectFinding) -> str:
    return f"{finding.policy}/{finding.rule}" if finding.rule else finding.policy


def _write_section(findings: Sequence[ObjectFinding], terminal: Terminal) -> None:
    """Each rule with one example, and then the workloads that it concerns."""
    for rule, group in groupby(sorted(findings, key=_rule_of), key=_rule_of):
        own = list(group)
        example = own[0]
        terminal.line(f"  {rule}: {sum(finding.occurrences for finding in own)}")
        by_user = f" by {example.user}" if example.user else ""
        terminal.line(f"    for example {example.kind}/{example.name}{by_user}", "faint")
        terminal.lines(example.message, "      ", "faint")
        for (namespace, workload), count in _by_workload(own).items():
            terminal.line(f"    {count:>5}  {namespace or '(cluster)'}  {workload}")
    terminal.line()


def _by_workload(findings: Iterable[ObjectFinding]) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for finding in findings:
        counts[finding.namespace, finding.workload] += finding.occurrences
    return counts


def as_json(report: ImpactReport) -> str:
    tally = report.tally
    stalls = [
        {"namespace": workload.namespace, "workload": str(workload.name), "policies": sorted(policies)}
        for workload, policies in sorted(tally.stalls.items())
    ]
    document = {
        "totals": tally.totals,
        "covered": tally.covered,
        "judged": tally.judged,
        "judgedShare": report.share,
        "notCovered": tally.uncovered,
        "damagedLines": report.damaged_lines,
        "findings": [finding._asdict() for finding in tally.findings()],
        "stalls": stalls,
        "notes": report.notes,
    }
    return json.dumps(document, indent=2) + "\n"


def as_page(report: ImpactReport) -> str:
    from proxy.findings.page import render_page

    totals = {effect.value: count for effect, count in report.tally.totals.items()}
    lists = {_STALLS: report.stall_lines()}
    return render_page(
        "What these policies would change", report.summary, totals, report.tally.findings(), report.notes, lists
    )
