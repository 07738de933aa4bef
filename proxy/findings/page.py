"""Findings as one HTML file that loads nothing else.

Users' text enters the file only escaped, or as JSON that the script puts into text nodes. The page's content security
policy allows its own style and script, by their hashes, and no request.
"""

import json
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template

from proxy.findings.record import ObjectFinding
from proxy.values.json import EMPTY


def render_page(
    title: str,
    summary: str,
    totals: Mapping[str, int],
    findings: Iterable[ObjectFinding],
    notes: Sequence[str] = (),
    lists: Mapping[str, Sequence[str]] = EMPTY,
) -> str:
    """`totals` are by result, in the order to show. `lists` are further lines, under their headings."""
    style, script = _asset("page.css"), _asset("page.js")
    return Template(_asset("page.html")).substitute(
        title=escape(title),
        summary=escape(summary),
        lists="".join(_list(heading, lines) for heading, lines in {**lists, "Notes": notes}.items() if lines),
        data=_data(totals, findings),
        style=style,
        script=script,
        style_hash=_hash(style),
        script_hash=_hash(script),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return b64encode(sha256(text.encode()).digest()).decode()


def _list(heading: str, lines: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    title = f'{escape(heading)} <span class="faint">{len(lines):,}</span>'
    return f'<details class="card" open><summary>{title}</summary><ul tabindex="0">{items}</ul></details>'


def _data(totals: Mapping[str, int], findings: Iterable[ObjectFinding]) -> str:
    """Most values repeat, so each is written once and a row holds their positions."""
    positions: dict[str | int, int] = {}
    rows = [[positions.setdefault(value, len(positions)) for value in finding] for finding in findings]
    data = {"totals": list(totals.items()), "fields": ObjectFinding._fields, "values": list(positions), "rows": rows}
    # Without "<", no text can close the script element that holds it.
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
