"""JSON logs on standard error, one object a line."""

import asyncio
import contextlib
import logging
import sys
import traceback
from collections.abc import MutableMapping
from datetime import UTC, datetime
from typing import Any

import orjson
import structlog


class _Sink:
    """Writes the lines of one turn of the event loop together, since a system call costs more than a review's rules."""

    def __init__(self) -> None:
        self._lines: list[bytes] = []

    def write(self, line: bytes) -> None:
        self._lines.append(line)
        if len(self._lines) == 1:
            try:
                asyncio.get_running_loop().call_soon(self.flush)
            except RuntimeError:
                self.flush()

    debug = info = warning = error = critical = exception = write

    def flush(self) -> None:
        lines, self._lines = self._lines, []
        # Reviews matter more than their log: a full disk or a closed pipe must not stop them.
        with contextlib.suppress(OSError):
            sys.stderr.buffer.write(b"".join(lines))
            sys.stderr.buffer.flush()


_sink = _Sink()
flush_logs = _sink.flush


def describe_exception(error: BaseException) -> str:
    """The class and the place. The text of an exception may quote fetched data, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    places = " < ".join(f"{frame.filename.rpartition('site-packages/')[2]}:{frame.lineno}" for frame in frames[::-1])
    return f"{type(error).__name__} at {places}"


def _render(_: object, level: str, event: MutableMapping[str, Any]) -> bytes:
    if "exc_info" in event:
        given = event.pop("exc_info")
        error = given if isinstance(given, BaseException) else sys.exception()
        if error is not None:
            event["exception"] = describe_exception(error)
    line = {"time": datetime.now(UTC), "level": level, "event": event.pop("event"), **event}
    try:
        return orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)
    except orjson.JSONEncodeError:
        # A file name that is not UTF-8.
        return _render(_, level, {key: ascii(value) for key, value in line.items() if key not in ("time", "level")})


class _LibraryLogs(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        summary = record.getMessage().partition("\n")[0]
        structlog.get_logger().log(record.levelno, summary, logger=record.name, exc_info=error)


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[_render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _sink,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryLogs()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
