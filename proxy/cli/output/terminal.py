"""Writing for people: colour, tables and progress, with users' text kept as text."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Final, TextIO

from proxy.cli.output.printable import printable

_COLOURS: Final = {"pass": 32, "fail": 31, "error": 31, "warn": 33, "skip": 36, "+": 32, "-": 31, "faint": 2}
_PROGRESS_AFTER: Final = 0.5
_PROGRESS_EVERY: Final = 0.1


_MENTION: Final = re.compile(r"(?<!\w)@(?=\w)")
"""In a comment it would notify someone."""


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count} {noun if count == 1 else plural or f'{noun}s'}"


class Terminal:
    def __init__(self, stream: TextIO, *, remove_color: bool = False) -> None:
        self.stream = stream
        self.before_writing: Callable[[], None] = lambda: None
        self._coloured = _is_terminal(stream) and not remove_color and not os.environ.get("NO_COLOR")

    def line(self, text: str = "", colour: str = "") -> None:
        self.before_writing()
        self.stream.write(f"{self.paint(_no_command(printable(text)), colour)}\n")

    def lines(self, text: str, indent: str = "", colour: str = "") -> None:
        """Text that may span lines. The indent keeps any of them from passing for one of ours."""
        for line in text.splitlines():
            self.line(indent + line, colour)

    def paint(self, text: str, colour: str) -> str:
        return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m" if self._coloured and colour in _COLOURS else text

    def table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Columns padded with spaces. A cell in the RESULT column is coloured by what it says."""
        cells = [[printable(cell) for cell in row] for row in (header, *rows)]
        widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
        widths[-1] = 0
        self.before_writing()
        for row in cells:
            padded = (
                (self.paint(cell, cell.lower()) if title == "RESULT" else cell) + " " * (width - _width(cell))
                for cell, width, title in zip(row, widths, header, strict=True)
            )
            self.stream.write(f"{_no_command('  '.join(padded).rstrip())}\n")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    import unicodedata

    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


class Progress:
    """A count on standard error, shown only on a terminal and once a run has proved long."""

    def __init__(self, noun: str, beside: Terminal, total: int | None = None) -> None:
        beside.before_writing = self.clear
        self._suffix = f" {noun}" if total is None else f" of {total} {noun}"
        self._next = time.monotonic() + _PROGRESS_AFTER if _is_terminal(sys.stderr) else float("inf")
        self._count = 0
        self._shown = False

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def advance(self) -> None:
        self._count += 1
        if (now := time.monotonic()) > self._next:
            self._next = now + _PROGRESS_EVERY
            self._shown = True
            print(f"\r{self._count}{self._suffix}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._shown:
            self._shown = False
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _no_command(line: str) -> str:
    """GitHub Actions obeys a line of a job's log that starts with `::` or holds `##[`, and Azure one with `##vso[`."""
    if "##" in line:
        line = line.replace("##[", "##\\[").replace("##vso[", "##vso\\[")
    return line.replace("::", "\\::", 1) if line.lstrip().startswith("::") else line


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    escapes = {ord(char): f"\\{char}" for char in "\\`*_[]<>|&~$"}
    yield f"| {' | '.join(header)} |"
    yield "|---" * len(header) + "|"
    for row in rows:
        yield f"| {' | '.join(_MENTION.sub('@&#8203;', printable(cell).translate(escapes)) for cell in row)} |"
