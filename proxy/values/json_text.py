"""JSON to and from text with every digit of an integer. orjson alone rounds one past 64 bits, and cannot write it."""

import json
import re
from typing import Final

import orjson

from proxy.values.json import Json

_DIGITS_AS_ZEROS: Final = bytes.maketrans(b"123456789", b"000000000")
_LONG_RUN: Final = b"0" * 19
_LONG_INTEGER: Final = re.compile(rb"(?:^|[\[:,\s])(?:-0|00)0{18}0*+(?:$|[]},\s])")


def load_json(text: str | bytes) -> Json:
    """Raises ValueError."""
    value = orjson.loads(text)
    shape = (text.encode() if isinstance(text, str) else text).translate(_DIGITS_AS_ZEROS)
    if _LONG_RUN not in shape or not _LONG_INTEGER.search(shape):
        return value
    del value
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def dump_json(value: Json, *, sort_keys: bool = False) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort_keys else 0)
    except orjson.JSONEncodeError as error:
        if "64-bit" not in str(error):
            raise
        return json.dumps(value, ensure_ascii=False, sort_keys=sort_keys, separators=(",", ":")).encode()
