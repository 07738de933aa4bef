"""Times as Go reads them, by a layout such as `Jan 2, 2006`, and writes them in RFC 3339."""

import re
from datetime import datetime, timedelta
from typing import Final, NamedTuple

from proxy.values.go.duration import SECOND

RFC3339: Final = "2006-01-02T15:04:05Z07:00"

_LONGEST: Final = 1024
_EPOCH: Final = datetime(1970, 1, 1)
_ERA_SECONDS: Final = 146097 * 86400
"""The calendar repeats every 400 years, which lets `datetime` serve for years that it does not have."""
_MONTHS: Final = "january february march april may june july august september october november december"
_DAYS: Final = "sunday monday tuesday wednesday thursday friday saturday"
_MONTH_NUMBERS: Final = {name[:3]: number for number, name in enumerate(_MONTHS.split(), 1)}

_ELEMENT: Final = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|0[1-6]|002|15|2006|_2(?!006)|__2|[1-5]|PM|pm"
    r"|[-Z]07(?:0000|:00:00|00|:00)?|[.,](?:0++|9++)(?![0-9]))"
)
_ONE_OR_TWO: Final = "([0-9]{1,2})"
_TWO: Final = "([0-9]{2})"
_FRACTION: Final = "(?:[.,]([0-9]+))?"
_FIELDS: Final = {
    "2006": ("year", "([0-9]{4})"),
    "06": ("short_year", _TWO),
    "January": ("month_name", f"(?i:({'|'.join(_MONTHS.split())}))"),
    "Jan": ("month_name", f"(?i:({'|'.join(_MONTH_NUMBERS)}))"),
    "01": ("month", _TWO),
    "1": ("month", _ONE_OR_TWO),
    "Monday": ("weekday", f"(?i:({'|'.join(_DAYS.split())}))"),
    "Mon": ("weekday", f"(?i:({'|'.join(day[:3] for day in _DAYS.split())}))"),
    "02": ("day", _TWO),
    "2": ("day", _ONE_OR_TWO),
    "_2": ("day", f" ?{_ONE_OR_TWO}"),
    "002": ("year_day", "([0-9]{3})"),
    "__2": ("year_day", " {0,2}([0-9]{1,3})"),
    "15": ("hour", _ONE_OR_TWO),
    "03": ("hour", "(0[0-9]|1[0-2])"),
    "3": ("hour", "(0[0-9]|1[0-2]|[0-9](?![0-9]))"),
    "04": ("minute", _TWO),
    "4": ("minute", _ONE_OR_TWO),
    "05": ("second", _TWO),
    "5": ("second", _ONE_OR_TWO),
    "PM": ("half", "([AP]M)"),
    "pm": ("half", "([ap]m)"),
    "MST": ("zone", "(UTC|ChST|MeST|GMT(?:[+-][0-9]+)?|[+-][0-9]{2,}|(?:WITA|[A-Z]{3,4}T|[A-Z]{3})(?![A-Z]))"),
}


class Time(NamedTuple):
    nanos: int
    """Since the Unix epoch."""
    offset: int = 0
    """Of its zone, in seconds east of UTC."""

    def clock(self) -> tuple[int, datetime]:
        """The year in its zone, and a `datetime` that is right in all but the year."""
        eras, seconds = divmod(self.nanos // SECOND + self.offset, _ERA_SECONDS)
        moment = _EPOCH + timedelta(seconds=seconds)
        return moment.year + 400 * eras, moment

    def __str__(self) -> str:
        year, moment = self.clock()
        hours, minutes = divmod(abs(self.offset) // 60, 60)
        zone = f"{'-' if self.offset <= -60 else '+'}{hours:02}:{minutes:02}" if self.offset else "Z"
        return f"{'-' if year < 0 else ''}{abs(year):04}{moment.isoformat()[4:]}{zone}"


def parse_time(text: str, layout: str = RFC3339) -> Time | None:
    if max(len(text), len(layout)) > _LONGEST:
        return None
    parts = _ELEMENT.split(layout)
    fields: dict[str, str] = {}
    position = 0
    for index, part in enumerate(parts):
        if index % 2:
            name, pattern = _field(part, parts[index + 2] if index + 2 < len(parts) else "")
        else:
            name, pattern = "", r"(?: ++|\Z)".join(map(re.escape, re.split(" +", part)))
        found = re.compile(pattern, re.ASCII).match(text, position) if pattern else None
        if found is None:
            if pattern:
                return None
            continue
        position = found.end()
        fields.update((key, value) for key, value in zip((name, "fraction"), found.groups(), strict=False) if value)
    try:
        return _assemble(fields) if position == len(text) else None
    except ValueError:
        return None


def _field(element: str, following: str) -> tuple[str, str]:
    if element[0] in ".,":
        return "fraction", _FRACTION if element[1] == "9" else f"[.,]([0-9]{{{len(element) - 1}}})"
    if element[0] in "-Z":
        return "offset", f"({'Z|' if element[0] == 'Z' else ''}[+-]{re.sub('[0-9]', '[0-9]', element[1:])})"
    name, pattern = _FIELDS[element]
    # Seconds may have a fraction though the layout has none.
    return name, pattern + (_FRACTION if name == "second" and not following.startswith((".", ",")) else "")


def _assemble(fields: dict[str, str]) -> Time:
    year, hour, minute, second = (int(fields.get(name, 0)) for name in ("year", "hour", "minute", "second"))
    if "short_year" in fields:
        year = 1969 + (int(fields["short_year"]) - 69) % 100
    if "half" in fields and hour <= 12:
        hour = hour % 12 + (12 if fields["half"].lower() == "pm" else 0)
    if "month_name" in fields:
        fields["month"] = str(_MONTH_NUMBERS[fields["month_name"][:3].lower()])
    eras, year = divmod(year - 2000, 400)
    start = datetime(2000 + year, 1, 1)
    date = start + timedelta(days=int(fields.get("year_day", 1)) - 1)
    month, day = int(fields.get("month", date.month)), int(fields.get("day", date.day))
    moment = datetime(start.year, month, day, hour, minute, second)
    if "year_day" in fields and moment.date() != date.date():
        raise ValueError("the day of the year is another")
    seconds = (moment - _EPOCH) // timedelta(seconds=1) + eras * _ERA_SECONDS
    if fields.get("fraction", "")[9:].strip("0"):
        raise ValueError("the time is finer than a nanosecond")
    nanos = seconds * SECOND + int(fields.get("fraction", "")[:9].ljust(9, "0"))
    zone = fields.get("zone", "")
    if zone != "UTC" and "offset" in fields:
        offset = _offset(fields["offset"])
        return Time(nanos - offset * SECOND, offset)
    hours = int(zone.removeprefix("GMT")) if zone[-1:].isdigit() else 0
    if abs(hours) > 23:
        raise ValueError("the zone is out of range")
    # Go knows no zone's abbreviation, and takes the clock to be UTC.
    return Time(nanos, hours * 3600 if zone.startswith("GMT") else 0)


def _offset(text: str) -> int:
    digits = text[1:].replace(":", "").ljust(6, "0")
    hours, minutes, seconds = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    if hours > 24 or minutes > 60 or seconds > 60:
        raise ValueError("the offset is out of range")
    return (-1 if text[0] == "-" else 1) * (hours * 3600 + minutes * 60 + seconds)
