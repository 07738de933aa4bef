"""Timestamps and durations, to the nanosecond."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Final

from proxy.lang.cel.library.conversions import cannot_convert
from proxy.lang.cel.overloads import Library
from proxy.lang.cel.values import INT_MAX, INT_MIN, Duration, Timestamp
from proxy.lang.jmespath.errors import quoted
from proxy.model.errors import EvaluationError
from proxy.values.exact import exact_sum
from proxy.values.go.duration import SECOND, exact_duration
from proxy.values.go.format import format_float
from proxy.values.go.time import Time, parse_time

LIBRARY: Final = Library()

EARLIEST: Final = -62135596800 * SECOND
_LATEST: Final = 253402300800 * SECOND - 1
_EPOCH: Final = datetime(1970, 1, 1)
_LONGEST_ZONE: Final = 64


def checked_duration(nanos: int) -> Duration:
    if not INT_MIN <= nanos <= INT_MAX:
        raise EvaluationError("duration overflow")
    return Duration(nanos)


def checked_timestamp(nanos: int, offset: int = 0) -> Timestamp:
    if not EARLIEST <= nanos <= _LATEST:
        raise EvaluationError("timestamp overflow")
    return Timestamp(nanos, offset)


@LIBRARY.define("duration", str, returns=Duration)
def _duration(text: str) -> Duration:
    nanos = exact_duration(text)
    if nanos is None or not INT_MIN <= nanos <= INT_MAX:
        raise cannot_convert(text, "a duration")
    return Duration(nanos) if isinstance(nanos, int) else Duration(int(nanos), exact_sum([nanos, -int(nanos)]))


@LIBRARY.define("timestamp", str, returns=Timestamp)
def parse_timestamp(text: str) -> Timestamp:
    time = parse_time(text)
    if time is None:
        raise cannot_convert(text, "a timestamp")
    return checked_timestamp(*time)


def _fixed_offset(text: str) -> int | None:
    found = re.fullmatch("([+-]?)([01]?[0-9]|2[0-3]):([0-5][0-9])", text)
    return None if found is None else (int(found[2]) * 3600 + int(found[3]) * 60) * (-1 if found[1] == "-" else 1)


def _wall_clock(moment: Timestamp, offset: int) -> datetime:
    try:
        return _EPOCH + timedelta(seconds=offset, microseconds=moment.nanos // 1000)
    except OverflowError:
        raise EvaluationError("timestamp overflow") from None


def _in_zone(moment: Timestamp, zone: str) -> datetime:
    if (offset := _fixed_offset(zone) if zone else 0) is not None:
        return _wall_clock(moment, offset)
    from zoneinfo import ZoneInfo  # Few policies need it.

    try:
        return _wall_clock(moment, 0).replace(tzinfo=UTC).astimezone(ZoneInfo(zone[:_LONGEST_ZONE]))
    except OverflowError:
        raise EvaluationError("timestamp overflow") from None
    except (KeyError, ValueError, OSError, TypeError):
        raise EvaluationError("unknown time zone", quoted(zone)) from None


@LIBRARY.define("string", Timestamp, returns=str)
def timestamp_text(moment: Timestamp) -> str:
    fraction = f".{moment.nanos % SECOND:09}".rstrip("0").rstrip(".")
    whole = str(Time(moment.nanos, moment.offset))
    zone_at = -6 if moment.offset else -1
    return whole[:zone_at] + fraction + whole[zone_at:]


@LIBRARY.define("string", Duration, returns=str)
def duration_text(duration: Duration) -> str:
    return f"{format_float(duration.nanos / SECOND)}s"


def _add_clock_field(name: str, read: Callable[[datetime], int]) -> None:
    LIBRARY.add(name, (Timestamp,), int, lambda moment: read(_wall_clock(moment, 0)))
    LIBRARY.add(name, (Timestamp, str), int, lambda moment, zone: read(_in_zone(moment, zone)))


def _add_whole_units(name: str, unit: int) -> None:
    LIBRARY.add(name, (Duration,), int, lambda span: abs(span.nanos) // unit * (-1 if span.nanos < 0 else 1))


def _later(moment: Timestamp, nanos: int) -> Timestamp:
    return checked_timestamp(moment.nanos + nanos, moment.offset)


_add_clock_field(".getFullYear", lambda clock: clock.year)
_add_clock_field(".getMonth", lambda clock: clock.month - 1)
_add_clock_field(".getDayOfYear", lambda clock: clock.timetuple().tm_yday - 1)
_add_clock_field(".getDayOfMonth", lambda clock: clock.day - 1)
_add_clock_field(".getDate", lambda clock: clock.day)
_add_clock_field(".getDayOfWeek", lambda clock: clock.isoweekday() % 7)
_add_clock_field(".getHours", lambda clock: clock.hour)
_add_clock_field(".getMinutes", lambda clock: clock.minute)
_add_clock_field(".getSeconds", lambda clock: clock.second)
_add_clock_field(".getMilliseconds", lambda clock: clock.microsecond // 1000)
_add_whole_units(".getHours", 3600 * SECOND)
_add_whole_units(".getMinutes", 60 * SECOND)
_add_whole_units(".getSeconds", SECOND)
_add_whole_units(".getMilliseconds", SECOND // 1000)

LIBRARY.add("duration", (Duration,), Duration, lambda span: span)
LIBRARY.add("timestamp", (Timestamp,), Timestamp, lambda moment: moment)
LIBRARY.add("timestamp", (int,), Timestamp, lambda seconds: checked_timestamp(seconds * SECOND))
LIBRARY.add("int", (Timestamp,), int, lambda moment: moment.nanos // SECOND)
LIBRARY.add("int", (Duration,), int, lambda span: span.nanos)
LIBRARY.add("+", (Timestamp, Duration), Timestamp, lambda moment, span: _later(moment, span.nanos))
LIBRARY.add("+", (Duration, Timestamp), Timestamp, lambda span, moment: _later(moment, span.nanos))
LIBRARY.add("+", (Duration, Duration), Duration, lambda left, right: checked_duration(left.nanos + right.nanos))
LIBRARY.add("-", (Timestamp, Duration), Timestamp, lambda moment, span: _later(moment, -span.nanos))
for _kind in (Timestamp, Duration):
    LIBRARY.add("-", (_kind, _kind), Duration, lambda left, right: checked_duration(left.nanos - right.nanos))
