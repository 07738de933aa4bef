"""What `scan --once` prints."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from proxy.findings.record import ObjectFinding
from proxy.policy.scan_facts import scan_facts
from proxy.review.report import is_broken
from proxy.scan.keeper import trouble_with
from proxy.scan.scanner import Scanner


class PassSummary(NamedTuple):
    objects: int
    violating: int
    totals: dict[str, int]
    by_policy: dict[str, Counter[str]]
    notes: list[str]
    faults: list[str]
    """What kept the pass from being whole."""

    @classmethod
    def of(cls, scanner: Scanner, notes: Sequence[str]) -> "PassSummary":
        totals = dict.fromkeys(("fail", "warn", "error", "skip", "pass"), 0)
        by_policy: dict[str, Counter[str]] = {}
        for verdict, count in sorted(scanner.ledger.totals().items()):
            totals[verdict.result] += count
            by_policy.setdefault(verdict.policy, Counter())[verdict.result] += count
        said, faults = list(notes), [f"{trouble_with([kind]).message} ({kind.error})." for kind in scanner.unlisted()]
        if scanner.faults:
            faults.append(f"{scanner.faults} objects could not be judged, and the log names them.")
        policies = scanner.book.bundle.policies
        if not policies:
            said.append("There is no policy.")
        if unscanned := [each.key for each in policies if each.rules and not scan_facts(each).scanned]:
            said.append(f"Not scanned, as they read the requester or turn background off: {', '.join(unscanned)}.")
        if broken := [each.key for each in policies if any(map(is_broken, each.rules))]:
            said.append(f"Rules that cannot run were left out, and `check` says why: {', '.join(broken)}.")
        if reports := scanner.reports:
            made, changed, deleted = (reports.writes[verb] for verb in ("create", "update", "delete"))
            said.append(f"Reports: {made} created, {changed} updated, {deleted} deleted.")
            if reports.dropped:
                said.append(f"{reports.dropped} objects have no report: see --max-reports and --max-namespace-reports.")
            if reports.waiting:
                faults.append(f"{reports.waiting} writes failed; {reports.problem}.")
        return cls(len(scanner.ledger), scanner.ledger.violating_objects().total(), totals, by_policy, said, faults)

    @property
    def headline(self) -> str:
        return f"Objects scanned: {self.objects}. In violation: {self.violating}."

    def as_lines(self) -> list[str]:
        found = {
            policy: counts for policy, counts in self.by_policy.items() if counts.keys() & {"fail", "warn", "error"}
        }
        width = max(map(len, ("POLICY", *found)))
        rows = [("POLICY", *(word.upper() for word in self.totals))] if found else []
        rows += [(policy, *(str(counts[word]) for word in self.totals)) for policy, counts in found.items()]
        table = [f"{first:{width}}{''.join(f'{cell:>8}' for cell in cells)}" for first, *cells in rows]
        totals = ", ".join(f"{word}: {count}" for word, count in self.totals.items())
        return [*table, *([""] if table else []), self.headline, totals, *self.notes]

    def as_json(self, findings: Sequence[ObjectFinding]) -> str:
        document = {
            "objects": self.objects,
            "violating": self.violating,
            "summary": self.totals,
            "findings": [
                {key: value for key, value in each._asdict().items() if key not in ("count", "user")}
                for each in findings
            ],
            "notes": self.notes,
            "faults": self.faults,
        }
        return orjson.dumps(document, option=orjson.OPT_INDENT_2).decode()

    def as_page(self, findings: Sequence[ObjectFinding]) -> str:
        from proxy.findings.page import render_page

        summary = f"{self.headline} Scanned on {datetime.now(UTC):%Y-%m-%d at %H:%M} UTC."
        return render_page("Policy violations", summary, self.totals, findings, [*self.faults, *self.notes])
