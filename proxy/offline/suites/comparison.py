"""How a row of a test file is judged, and how two objects are compared for one."""

from pathlib import Path
from typing import Final, NamedTuple

from proxy.documents.files import dump_yaml
from proxy.offline.requests import Identity
from proxy.values.json import Json

_SELECTORS: Final = ("podSelector", "namespaceSelector", "labelSelector")
"""An empty one selects everything."""


class Judgement(NamedTuple):
    passed: bool
    reason: str
    message: str = ""
    """The rule's own."""
    diff: str = ""


class Unmet(Exception):
    def __init__(self, reason: str, message: str = "", diff: str = "") -> None:
        self.judgement = Judgement(False, reason, message, diff)


def fits(identity: Identity, wanted: Identity) -> bool:
    """Whether the parts before the name agree. A JSON payload has none."""
    return not identity.kind or all(part in ("", own) for own, part in zip(identity[:3], wanted[:3], strict=True))


def _tidy(value: Json, key: str = "") -> Json:
    """Without the nulls, empty maps and empty lists that mean the same as no field. Kyverno's files rely on it."""
    if type(value) is dict:
        fields = {name: kept for name, item in value.items() if (kept := _tidy(item, name)) is not None}
        return fields if fields or key in _SELECTORS else None
    if type(value) is list:
        return [{} if (kept := _tidy(item)) is None else kept for item in value] or None
    return int(value) if type(value) is float and value.is_integer() and abs(value) < 2**63 else value


def canonical(value: Json) -> str:
    """Text, since in Python `True == 1`."""
    import json

    return json.dumps(_tidy(value), sort_keys=True)


def difference(wanted: Json, output: Json, path: Path) -> str:
    from difflib import unified_diff

    before, after = (dump_yaml(_tidy(each), sort_keys=True).splitlines() for each in (wanted, output))
    return "\n".join(unified_diff(before, after, f"expected ({path})", "actual", lineterm=""))
