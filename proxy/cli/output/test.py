"""The results of `test`, for people and for programs."""

from collections.abc import Sequence
from typing import Final

from proxy.cli.output.junit import Case, CaseGroup, junit_document
from proxy.cli.output.terminal import Terminal, markdown_table
from proxy.documents.files import dump_yaml
from proxy.offline.suites.runner import Row, SuiteResult

_HEADER: Final = ("ID", "POLICY", "RULE", "RESOURCE", "RESULT", "REASON")


def _cells(number: int, row: Row, detailed: bool) -> list[str]:
    passed, reason, message, _ = row.judgement
    cells = [str(number), row.policy, row.rule, row.resource, "Pass" if passed else "Fail", reason]
    return [*cells, message] if detailed else cells


def _table(rows: Sequence[Row], detailed: bool) -> tuple[tuple[str, ...], list[list[str]]]:
    header = (*_HEADER, "MESSAGE") if detailed else _HEADER
    return header, [_cells(number, row, detailed) for number, row in enumerate(rows, 1)]


def print_suite(terminal: Terminal, suite: SuiteResult, *, fail_only: bool, detailed: bool) -> None:
    if rows := suite.failures if fail_only else suite.rows:
        terminal.line(str(suite.path))
        for note in suite.notes:
            terminal.line(f"warning: {note}", "warn")
        terminal.table(*_table(rows, detailed))
        terminal.line()


def print_failures(terminal: Terminal, suites: Sequence[SuiteResult]) -> None:
    for row in (row for suite in suites for row in suite.failures):
        _, reason, message, diff = row.judgement
        terminal.line(f"FAIL {row.where}: {_title(row)}".removesuffix(": "), "fail")
        terminal.lines(f"{reason}: {message}" if message else reason, "  ")
        for line in diff.splitlines():
            terminal.line(f"    {line}", line[:1])
        terminal.line()


def _title(row: Row) -> str:
    return " ".join(filter(None, ("/".join(filter(None, (row.policy, row.rule))), row.resource)))


def formatted(suites: Sequence[SuiteResult], form: str, *, fail_only: bool, detailed: bool) -> str:
    if form == "junit":
        return junit_document(list(map(_junit_group, suites)))
    rows = [row for suite in suites for row in (suite.failures if fail_only else suite.rows)]
    header, cells = _table(rows, detailed)
    if form == "markdown":
        return "".join(f"{line}\n" for line in markdown_table(header, cells))
    records = [{**dict(zip(header, each, strict=True)), "ID": int(each[0])} for each in cells]
    if form == "yaml":
        return dump_yaml(records)
    import json

    return json.dumps(records, indent=2) + "\n"


def _junit_group(suite: SuiteResult) -> CaseGroup:
    cases = []
    for row in suite.rows:
        passed, reason, message, diff = row.judgement
        name, details = _title(row) or str(suite.path), f"{row.where}\n{message}\n{diff}"
        cases.append(Case(row.policy, name, "" if passed else "failure", reason, details))
    return CaseGroup(str(suite.path), cases, suite.seconds)
