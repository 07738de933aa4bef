"""`admission-proxy scan`"""

import argparse
import sys
from functools import partial
from typing import TYPE_CHECKING

from proxy.app.background_settings import add_background_flags, background_settings
from proxy.cli.output.printable import printable
from proxy.documents.files import InputError
from proxy.scan.settings import ScanSettings

if TYPE_CHECKING:
    from proxy.findings.record import ObjectFinding
    from proxy.scan.summary import PassSummary


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--once", action="store_true", help="make one whole pass, write its reports, and exit")
    parser.add_argument(
        "-o", "--output", choices=("text", "json", "html"), help="with --once, what to print (default text)"
    )
    add_background_flags(parser, (ScanSettings,))


def run(arguments: argparse.Namespace) -> int:
    settings = background_settings(arguments, (ScanSettings,))
    if arguments.output and not arguments.once:
        raise InputError("--output needs --once")
    from proxy.app.background import run_in_background
    from proxy.app.scanning import scan_for_good, scan_once

    if not arguments.once:
        return run_in_background("scan", settings, scan_for_good)
    findings: list[ObjectFinding] | None = [] if arguments.output in ("json", "html") else None
    show = partial(_show, arguments.output, findings)
    return run_in_background("scan", settings, partial(scan_once, findings=findings, show=show))


def _show(output: str | None, findings: "list[ObjectFinding] | None", summary: "PassSummary") -> int:
    if findings is None:
        print(*map(printable, summary.as_lines()), sep="\n")
    else:
        findings.sort()
        print(summary.as_page(findings) if output == "html" else summary.as_json(findings))
    for fault in summary.faults:
        print(f"Error: {printable(fault)}", file=sys.stderr)
    return 1 if summary.faults else 0
