"""Reading bytes that a registry gave, and refusing them."""

import binascii
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from proxy.documents.fields import Field, FieldError
from proxy.values.json_text import load_json

_URL_SAFE: Final = str.maketrans("-_", "+/", "\r\n=")


class Rejected(Exception):
    """`reason` is in our words alone. The other two may hold a policy's values and a registry's."""

    def __init__(self, reason: str, expected: str = "", received: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.expected = expected
        self.received = received


class SearchNeeded(Rejected):
    """The signature is the signer's, and brings no log entry. The log may have one in answer to `query`."""

    def __init__(self, reason: str, query: bytes) -> None:
        super().__init__(reason)
        self.query = query


@contextmanager
def reading(what: str) -> Iterator[None]:
    """The errors of parsers quote their input, so only the name of the part is passed on."""
    try:
        yield
    except (FieldError, ValueError, OverflowError):
        raise Rejected(f"{what} is malformed") from None


def json_object(data: bytes | str) -> Field:
    value = load_json(data)
    if type(value) is not dict:
        raise ValueError("not a JSON object")
    return Field(value)


def decoded(field: Field) -> bytes:
    """Base64 in either alphabet, padded or not, as protobuf's JSON allows."""
    text = field.text().translate(_URL_SAFE)
    return binascii.a2b_base64(text + "=" * (-len(text) % 4), strict_mode=True)


def natural(field: Field) -> int:
    """protobuf's JSON writes a 64-bit number as text, and leaves a zero out."""
    number = int(field.value) if type(field.value) is str else field.integer()
    if not 0 <= number < 1 << 63:
        raise ValueError("out of range")
    return number
