"""What is remembered of a policy object's status: enough to tell whether it says what a writer wants it to."""

from hashlib import blake2b
from sys import intern
from typing import Final, NamedTuple

import orjson

from proxy.values.json import Json, dig, list_at, text_at

DETAILS: Final = ("autogen", "rulecount")
"""The fields of a status that describe the policy's rules."""

_MOST_CONDITIONS: Final = 8


class StoredCondition(NamedTuple):
    type: str
    reason: str
    digest: bytes
    """Of all that it says, apart from the time."""


class StoredStatus(NamedTuple):
    conditions: tuple[StoredCondition, ...] = ()
    details: bytes = b""
    """A digest of the `DETAILS`. Empty if the object has no status at all."""

    def only(self, *types: str) -> tuple[StoredCondition, ...]:
        return tuple(each for each in self.conditions if each.type in types)


def summarize_status(status: Json) -> StoredStatus:
    if not status:
        return StoredStatus()
    conditions = list_at(status, "conditionStatus", "conditions") or list_at(status, "conditions")
    details = [dig(status, key) for key in DETAILS]
    return StoredStatus(tuple(map(summarize_condition, conditions[:_MOST_CONDITIONS])), _digest(details))


def summarize_condition(condition: Json) -> StoredCondition:
    said = [dig(condition, key) for key in ("status", "reason", "message", "observedGeneration")]
    kind, reason = (intern(text_at(condition, key)[:64]) for key in ("type", "reason"))
    return StoredCondition(kind, reason, _digest(said))


def _digest(value: Json) -> bytes:
    try:
        text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # It is nested too deeply, which nothing that we write is.
        text = b""
    return blake2b(text, digest_size=12).digest()
