"""The HTTP headers that a policy may send."""

import re
from typing import Final

MAX_VALUE_LENGTH: Final = 16384

HOP_BY_HOP: Final = frozenset(
    ("connection", "keep-alive", "proxy-authorization", "proxy-connection", "te", "trailer", "upgrade")
)
"""They are about one connection, and no proxy passes them on."""

_RESERVED: Final = HOP_BY_HOP | {"host", "content-length", "transfer-encoding", "expect"}
TOKEN: Final = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CONTROL: Final = re.compile(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


class HeaderRefused(ValueError):
    """Its message never quotes a value."""


def check_header(name: str, value: str) -> tuple[str, str]:
    """The header, once it is known to be just one, and not to change where the request goes or where it ends."""
    if not TOKEN.fullmatch(name):
        raise HeaderRefused("a header's name is malformed")
    if name.lower() in _RESERVED:
        raise HeaderRefused(f"a policy cannot set the header {name.title()}")
    if len(value) > MAX_VALUE_LENGTH:
        raise HeaderRefused(f"a header's value is longer than {MAX_VALUE_LENGTH} characters")
    if CONTROL.search(value):
        raise HeaderRefused("a header's value holds a control character")
    return name, value
