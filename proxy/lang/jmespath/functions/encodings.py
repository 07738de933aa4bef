"""Kyverno's functions that encode, decode and hash."""

import binascii
import hashlib
import re
from typing import Final

from proxy.lang.jmespath.errors import FunctionError
from proxy.lang.jmespath.limits import reserve_parsed
from proxy.model.errors import Abort
from proxy.model.scope import Scope
from proxy.values import documents
from proxy.values.data import Json
from proxy.values.json_text import load_json

MAX_YAML: Final = 1 << 20
"""As much as a ConfigMap holds. Reading it cannot be interrupted."""

_BASE64: Final = re.compile(r"[A-Za-z0-9+/]*+={0,2}")
_STRAY_BYTES: Final = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")


def base64_decode(text: str) -> str:
    text = text.replace("\n", "").replace("\r", "")
    if len(text) % 4 or not _BASE64.fullmatch(text):
        raise FunctionError("the argument is not base64")
    # Go counts each byte that is not UTF-8 as one character.
    return binascii.a2b_base64(text).decode(errors="surrogateescape").translate(_STRAY_BYTES)


def base64_encode(text: str) -> str:
    return binascii.b2a_base64(text.encode(), newline=False).decode()


def md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()


def sha1(text: str) -> str:
    return hashlib.sha1(text.encode(), usedforsecurity=False).hexdigest()


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def parse_json(scope: Scope, text: str) -> Json:
    reserve_parsed(scope, text)
    try:
        return load_json(text)
    except ValueError as error:
        raise FunctionError("the argument is not JSON", str(error)) from None


def parse_yaml(scope: Scope, text: str) -> Json:
    if len(text) > MAX_YAML:
        raise Abort(f"the argument of parse_yaml() is longer than the limit of {MAX_YAML >> 20} MiB")
    scope.spend(len(text))
    try:
        return documents.parse_yaml(text, long_integers=True)
    except ValueError as error:
        raise FunctionError("the argument is not YAML", str(error)[:200]) from None
