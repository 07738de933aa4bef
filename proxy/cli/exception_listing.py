"""The part of `check --cluster` that lists exceptions."""

import sys
from collections.abc import Sequence
from math import isinf
from time import time

from proxy.cli.output.terminal import Progress, Terminal
from proxy.documents.files import Document
from proxy.impact.exception_usage import ExceptionCensus, ExceptionUsage
from proxy.offline.blocking_cluster import BlockingCluster
from proxy.offline.load_policies import load_policies
from proxy.offline.policy_audit import Audit, CheckRow, CheckWarning
from proxy.policy.options import CompileOptions
from proxy.values.json import Json
from proxy.values.kubernetes.timestamp import format_timestamp


class ExceptionListing:
    def __init__(self, documents: Sequence[Document], options: CompileOptions, cluster: BlockingCluster) -> None:
        with Progress("objects", Terminal(sys.stderr)) as progress:
            usages = ExceptionCensus(load_policies(documents, options), cluster).take(progress.advance)
        self._usages = usages
        self._by_name: dict[str, list[ExceptionUsage]] = {}
        for usage in usages:
            self._by_name.setdefault(usage.exception.key, []).append(usage)

    def with_warnings(self, audit: Audit) -> Audit:
        def warned(row: CheckRow) -> CheckRow:
            known = {each.message for each in row.warnings}
            texts = (text for usage in self._of(row) for text in usage.warnings if text not in known)
            return row._replace(
                warnings=[*row.warnings, *(CheckWarning("exception", row.where, each) for each in texts)]
            )

        return audit._replace(rows=list(map(warned, audit.rows)))

    def fields_of(self, row: CheckRow) -> dict[str, Json]:
        """What a row gains in JSON."""
        for usage in self._of(row):
            return {"expires": _expiry(usage), "excuses": usage.excused, "cannotTell": usage.in_doubt}
        return {}

    def print(self, terminal: Terminal) -> None:
        rows = [
            (
                usage.exception.key,
                (_expiry(usage) or "never") + (" (expired)" if usage.exception.expires <= time() else ""),
                str(usage.excused) + (f", and cannot tell for {usage.in_doubt}" if usage.in_doubt else ""),
            )
            for usage in self._usages
        ]
        terminal.table(("EXCEPTION", "EXPIRES", "STORED OBJECTS EXCUSED"), rows)
        terminal.line()

    def _of(self, row: CheckRow) -> Sequence[ExceptionUsage]:
        return self._by_name.get(row.name, ()) if row.kind == "PolicyException" else ()


def _expiry(usage: ExceptionUsage) -> str | None:
    seconds = usage.exception.expires
    if isinf(seconds):
        return None
    try:
        return format_timestamp(seconds)
    except (OverflowError, ValueError):
        return None  # With its time zone, it lies outside the years that Python has.
