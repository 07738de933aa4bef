"""The file of results, with one line for each test."""

from collections import Counter
from typing import NamedTuple


class Row(NamedTuple):
    test: str
    outcome: str
    """pass, fail, unrunnable, or runnable under --list."""
    step: str = ""
    reason: str = ""
    notes: str = ""


def read_rows(path):
    """By test."""
    rows = [Row(*line.split("\t")) for line in path.read_text().splitlines()]
    return {row.test: row for row in rows}


def write_rows(path, rows):
    lines = ("\t".join(" ".join(cell.split()) for cell in row) + "\n" for row in rows.values())
    path.write_text("".join(lines))


def summary(rows):
    totals = Counter(row.outcome for row in rows.values())
    text = ", ".join(f"{count} {outcome}" for outcome, count in sorted(totals.items()))
    if ran := totals["pass"] + totals["fail"]:
        relaxed = sum(
            row.outcome == "pass" and ("wording(" in row.notes or "status." in row.notes) for row in rows.values()
        )
        text += f": {totals['pass'] / ran:.1%} of those that ran pass, {relaxed} of them only through --relax"
    return text
