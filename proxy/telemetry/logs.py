"""JSON logs on standard error, one object a line."""

import asyncio
import logging
import os
import select
import sys
import traceback
from collections.abc import Iterable, MutableMapping
from datetime import UTC, datetime
from typing import Any, Final

import orjson
import structlog

from proxy.model.sample import Sample

STANDARD_ERROR: Final = 2
MOST_UNWRITTEN: Final = 4 << 20
LONGEST_TEXT: Final = 1000
"""Of a message or a name in a log line. A requester can make either very long."""


class _Sink:
    """Writes the lines of one turn of the event loop together, and never blocks it.

    Reviews matter more than their log, so when nothing reads it, lines are dropped and counted.
    """

    def __init__(self) -> None:
        self._unwritten = bytearray()
        self.dropped = 0

    def write(self, line: bytes) -> None:
        first = not self._unwritten
        if len(self._unwritten) > MOST_UNWRITTEN:
            self.dropped += 1
            return
        self._unwritten += line
        if first:
            try:
                asyncio.get_running_loop().call_soon(self._keep_flushing)
            except RuntimeError:
                self.flush()

    debug = info = warning = error = critical = exception = write

    def flush(self, patience: float = 1.0) -> None:
        unwritten = self._unwritten
        try:
            # A pipe that is ready takes PIPE_BUF bytes without blocking.
            while unwritten and select.select((), (STANDARD_ERROR,), (), patience)[1]:
                # Whole lines where they fit, so that a kill between two writes cuts none.
                end = unwritten.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF
                del unwritten[: os.write(STANDARD_ERROR, unwritten[:end])]
        except OSError:
            self.dropped += unwritten.count(b"\n")
            unwritten.clear()

    def _keep_flushing(self) -> None:
        self.flush(0)
        if self._unwritten:
            asyncio.get_running_loop().call_later(0.005, self._keep_flushing)


_sink = _Sink()
flush_logs = _sink.flush


def log_samples() -> Iterable[Sample]:
    yield Sample("log_lines_dropped", "counter", "Log lines that standard error did not take.", _sink.dropped)


def describe_exception(error: BaseException) -> str:
    """The class and the place. The text of an exception may quote fetched data, so it is left out."""
    frames = traceback.extract_tb(error.__traceback__)[-6:]
    places = " < ".join(f"{frame.filename.rpartition('site-packages/')[2]}:{frame.lineno}" for frame in frames[::-1])
    return f"{type(error).__name__} at {places}"


def _render(_: object, level: str, event: MutableMapping[str, Any]) -> bytes:
    if given := event.pop("exc_info", None):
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
        # uvloop calls it fatal when a TLS peer leaves just before a write. The connection's owner is told as usual.
        peer_left = isinstance(error, RuntimeError) and "SSL protocol" in summary and "handler is closed" in str(error)
        level = logging.DEBUG if peer_left else record.levelno
        structlog.get_logger().log(level, summary, logger=record.name, exc_info=error)


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[_render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _sink,
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_LibraryLogs()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
