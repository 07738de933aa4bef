"""What `check` prints."""

from collections import Counter
from collections.abc import Callable

from proxy.cli.output.terminal import Terminal, counted
from proxy.documents.fields import Fault
from proxy.offline.policy_audit import RUNS, Audit, CheckRow
from proxy.values.json import Json


def print_json(audit: Audit, more_of: Callable[[CheckRow], dict[str, Json]]) -> None:
    import json  # The table is printed far more often.

    rows = [
        row._asdict() | {"warnings": [each._asdict() for each in row.warnings]} | more_of(row) for row in audit.rows
    ]
    print(json.dumps(rows, indent=2))


def print_audit(terminal: Terminal, audit: Audit, *, quiet: bool) -> None:
    rows = audit.rows
    if not quiet:
        cells = [(row.kind, row.name, row.rule, f"needs {row.setting}" if row.setting else row.status) for row in rows]
        terminal.table(("KIND", "NAME", "RULE", "STATUS"), cells)
        terminal.line()
    faults = [row for row in rows if row.status != RUNS]
    for row in faults:
        colour = "warn" if row.status in (Fault.NEEDS_SETTING, Fault.UNSUPPORTED) else "fail"
        first, _, rest = row.message.partition("\n")
        terminal.line(f"{row.where}: {row.status}: {first}" if row.where else first, colour)
        terminal.lines(rest, "    ")
    warnings = [warning for row in rows for warning in row.warnings]
    for warning in warnings:
        terminal.line(f"{warning.where}: warning: {warning.message}", "warn")
    if faults or warnings:
        terminal.line()
    counts = Counter(row.status for row in rows)
    totals = ", ".join(f"{status}: {counts[status]}" for status in (RUNS, *Fault))
    warned = f". {counted(len(warnings), 'warning')}" if warnings else ""
    terminal.line(f"{counted(audit.documents, 'document')} checked. Rules: {totals}{warned}")
