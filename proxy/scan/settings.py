"""The settings of `scan`."""

import re
from dataclasses import dataclass

from proxy.scan.formats import FORMATS
from proxy.settings.definition import setting
from proxy.settings.types import parse_count, parse_period


def _parse_format(text: str) -> str:
    if text not in FORMATS:
        raise ValueError(f'"{text}" is not one of {", ".join(FORMATS)}')
    return text


def _parse_source(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", text, re.ASCII):
        raise ValueError(f'"{text}" is not a label value of up to 63 letters, digits, hyphens, dots and underscores')
    return text


@dataclass(frozen=True)
class ScanSettings:
    """Scans and reports"""

    scan_interval: float = setting(
        3600.0,
        "how often every object is judged again, for rules that read other data or the clock",
        parse=parse_period,
        metavar="DURATION",
    )
    reports: bool = setting(True, "write reports; without them nothing is written to the cluster")
    report_format: str = setting("wgpolicyk8s.io", " or ".join(FORMATS), parse=_parse_format, metavar="GROUP")
    report_passes: bool = setting(False, "list passes and every skip too, so that each judged object has a report")
    report_source: str = setting(
        "",
        "the source of results, and the managed-by label; Kyverno's own, or admission-proxy while Kyverno runs",
        parse=_parse_source,
        metavar="NAME",
    )
    max_reports: int = setting(10_000, "most reports in the cluster", parse=parse_count, metavar="N")
    max_namespace_reports: int = setting(1000, "most reports in one namespace", parse=parse_count, metavar="N")
    max_report_results: int = setting(100, "most results in one report", parse=parse_count, metavar="N")
    report_write_rate: int = setting(
        100, "most writes of reports in a second, after a burst of five times as many", parse=parse_count, metavar="N"
    )
