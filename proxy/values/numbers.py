"""Numbers to and from the text that patterns and conditions compare."""

import re
from typing import Final

from proxy.values.data import Json
from proxy.values.gotext import go_json, go_sprint

_NUMBER: Final = re.compile(r"[-+]?(?:([0-9]{1,19})|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)")


def parse_number(text: str) -> int | float | None:
    match = _NUMBER.fullmatch(text)
    if match is None:
        return None
    return int(text) if match[1] else float(text)


def number_text(value: Json) -> str:
    """Like Go's `Sprint`, but a number reads as it does in JSON: 1000000, and not 1e+06."""
    return go_json(value) if type(value) in (int, float) else go_sprint(value)
