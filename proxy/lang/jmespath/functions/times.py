"""Kyverno's functions on times, which are RFC 3339 text."""

import re
from time import localtime
from typing import Final

from proxy.lang.jmespath.errors import FunctionError, quoted
from proxy.model.scope import Scope
from proxy.values.go.duration import SECOND, format_duration, parse_duration
from proxy.values.go.time import RFC3339, Time, parse_time

_INTEGER: Final = re.compile(r"[+-]?[0-9]{1,18}")
_YEAR_ONE: Final = -62135596800 * SECOND


def _time(text: str, layout: str = RFC3339) -> Time:
    time = parse_time(text, layout)
    if time is None:
        raise FunctionError(f"a time is not in {'RFC 3339 form' if layout is RFC3339 else 'the layout'}", quoted(text))
    return time


def _duration(text: str) -> int:
    nanos = parse_duration(text)
    if nanos is None:
        raise FunctionError("the second argument is not a duration such as 1h30m", quoted(text))
    return nanos


def _now(scope: Scope) -> Time:
    return Time(int(scope.now() * 1e6) * 1000)


def _elapsed(start: Time, end: Time) -> str:
    return format_duration(end.nanos - start.nanos)


def time_add(time: str, duration: str) -> str:
    nanos, offset = _time(time)
    return str(Time(nanos + _duration(duration), offset))


def time_after(time: str, other: str) -> bool:
    return _time(time).nanos > _time(other).nanos


def time_before(time: str, other: str) -> bool:
    return _time(time).nanos < _time(other).nanos


def time_between(time: str, start: str, end: str) -> bool:
    moment, first, last = _time(time), _time(start), _time(end)
    return first.nanos < moment.nanos < last.nanos


def time_diff(start: str, end: str) -> str:
    return _elapsed(_time(start), _time(end))


def time_now(scope: Scope) -> str:
    return str(Time(_now(scope).nanos, localtime(scope.now()).tm_gmtoff))


def time_now_utc(scope: Scope) -> str:
    return str(_now(scope))


def time_parse(layout: str, text: str) -> str:
    if not _INTEGER.fullmatch(layout):
        return str(_time(text, layout))
    if not _INTEGER.fullmatch(text):
        raise FunctionError("a number as the layout needs a time in whole Unix seconds", quoted(text))
    return str(Time(int(text) * SECOND))


def time_since(scope: Scope, layout: str, start: str, end: str) -> str:
    layout = layout or RFC3339
    return _elapsed(_time(start, layout), _time(end, layout) if end else _now(scope))


def time_to_cron(time: str) -> str:
    _, clock = _time(time).clock()
    return f"{clock.minute} {clock.hour} {clock.day} {clock.month} {clock.isoweekday() % 7}"


def time_truncate(time: str, duration: str) -> str:
    (nanos, offset), step = _time(time), _duration(duration)
    return str(Time(nanos - (nanos - _YEAR_ONE) % step if step > 0 else nanos, offset))


def time_utc(time: str) -> str:
    return str(Time(_time(time).nanos))
