"""The `schedule` of a cleanup policy: five cron fields, or one of the words that Kyverno's cron library knows."""

import re
from datetime import UTC, datetime, tzinfo
from typing import Final, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from proxy.values.go.duration import parse_duration

_WORDS: Final = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ZONE: Final = re.compile(r"(?:CRON_)?TZ=(\S+)\s+")
_LONGEST: Final = 1000


class Schedule(NamedTuple):
    fields: str
    zone: tzinfo = UTC
    every: float = 0
    """The seconds of an `@every`, which has no fields."""

    def next_after(self, moment: float) -> float:
        """Both count from the epoch. A date that never comes gives infinity."""
        if self.every:
            return moment + self.every
        found = next(CronSim(self.fields, datetime.fromtimestamp(moment, self.zone)), None)
        return found.timestamp() if found else float("inf")


def parse_schedule(text: str) -> Schedule:
    """Raises ValueError, with the cause."""
    if len(text) > _LONGEST:
        raise ValueError(f"a schedule has at most {_LONGEST} characters")
    text = text.strip()
    zone: tzinfo = UTC
    if found := _ZONE.match(text):
        try:
            zone, text = ZoneInfo(found[1]), text[found.end() :]
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"there is no time zone {found[1]}") from None
    if text.startswith("@every "):
        nanoseconds = parse_duration(text.removeprefix("@every ").strip())
        if nanoseconds is None or nanoseconds <= 0:
            raise ValueError("@every needs a duration, such as 90m")
        return Schedule("", zone, max(nanoseconds // 10**9, 1))
    fields = _WORDS.get(text, text).replace("?", "*")
    if len(fields.split()) != 5:
        raise ValueError("a schedule has five fields: minute, hour, day of month, month and day of week")
    try:
        CronSim(fields, datetime.now(zone))
    except CronSimError as error:
        raise ValueError(f"it is no cron schedule: {str(error).lower()}") from None
    return Schedule(fields, zone)
