"""The events of an audit log, a line at a time. A damaged line is counted, and the rest is read."""

import codecs
import gzip
import io
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Final, cast

import orjson

from proxy.documents.files import InputError, unreadable
from proxy.impact.log_formats import NotAnEvent, events_in
from proxy.offline.input_files import STDIN
from proxy.values.json import Json

LONGEST_LINE: Final = 32 << 20
MOST_NAMED: Final = 20
_GZIP: Final = b"\x1f\x8b"
_WIDE_ENCODINGS: Final = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class LogReader:
    def __init__(self) -> None:
        self.read = 0
        self.damaged = 0
        self.damage: list[str] = []
        """The place and the cause of the first few. A line's own text is never shown, as it may hold a Secret."""

    def events(self, path: Path | str) -> Iterator[Json]:
        """Raises InputError if the file cannot be opened, or has lines and no event."""
        source, read, damaged = "<stdin>" if path == STDIN else str(path), self.read, self.damaged
        try:
            with nullcontext(sys.stdin.buffer) if path == STDIN else open(path, "rb") as stream:
                for event in self._events(cast(io.BufferedReader, stream), source):
                    self.read += 1
                    yield event
        except OSError as error:
            raise unreadable(Path(path), error) from None
        if self.read == read and self.damaged > damaged:
            raise InputError(
                f"{source} holds no audit event: expected one JSON event a line, plain or gzipped. "
                "For a JSON array or indented JSON, pipe it through `jq -c '.[]'` or `jq -c .`"
            )

    def _events(self, stream: io.BufferedReader, source: str) -> Iterator[Json]:
        number = 0
        try:
            for number, line in enumerate(_lines(stream), 1):
                if line is None:
                    self._note(source, number, f"the line is longer than {LONGEST_LINE >> 20} MiB")
                elif not line.isspace():
                    try:
                        # Files that were joined may each have brought a byte order mark.
                        yield from events_in(orjson.loads(line.removeprefix(codecs.BOM_UTF8)))
                    except orjson.JSONDecodeError:
                        self._note(source, number, "the line is not JSON")
                    except NotAnEvent:
                        self._note(source, number, "the line is not an audit event")
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self._note(source, number + 1, "the compressed data is cut off or damaged, and nothing after it was read")

    def _note(self, source: str, number: int, cause: str) -> None:
        self.damaged += 1
        if len(self.damage) < MOST_NAMED:
            self.damage.append(f"{source}:{number}: {cause}")


def _lines(stream: io.BufferedReader) -> Iterator[bytes | None]:
    """In UTF-8. None stands for a line that is too long."""
    data: io.BufferedReader | gzip.GzipFile = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == _GZIP else stream
    start = data.peek(4)
    encoding = next((name for mark, name in _WIDE_ENCODINGS.items() if start.startswith(mark)), "")
    if encoding:
        text = io.TextIOWrapper(data, encoding, errors="replace")
        return _bounded(lambda: text.readline(LONGEST_LINE).encode())
    return _bounded(lambda: data.readline(LONGEST_LINE))


def _bounded(read_line: Callable[[], bytes]) -> Iterator[bytes | None]:
    while line := read_line():
        if len(line) < LONGEST_LINE:
            yield line
            continue
        while line and not line.endswith(b"\n"):
            line = read_line()
        yield None
