"""Kyverno's functions that encode, decode and hash."""

import binascii
import hashlib
import re
from typing import Final

from proxy.documents import files as documents
from proxy.lang.jmespath.errors import FunctionError
from proxy.model.build_budget import reserve_parsed
from proxy.model.errors import Abort
from proxy.model.scope import Scope
from proxy.values.json import Json
from proxy.values.json_text import load_json

MAX_YAML: Final = 1 << 20
"""As much as a ConfigMap holds. Reading it cannot be interrupted."""

_BASE64: Final = re.compile(r"[A-Za-z0-9+/]*+={0,2}")
# Go's strings keep a byte that is not UTF-8. Ours must stay printable, so a private-use character stands for each.
_STAND_INS: Final = {0xDC00 + byte: chr(0x10FE00 + byte) for byte in range(0x80, 0x100)}
_STRAY_BYTES: Final = {ord(stand_in): chr(escape) for escape, stand_in in _STAND_INS.items()}
_SPELT_OUT: Final = {code: "".join(chr(0x10FE00 + byte) for byte in chr(code).encode()) for code in _STRAY_BYTES}
"""A stand-in that the data itself holds becomes its four bytes, so that no two values decode alike."""


def _text_of(data: bytes) -> str:
    text = data.decode(errors="surrogateescape")
    return text if text.isascii() else text.translate(_SPELT_OUT).translate(_STAND_INS)


def _bytes_of(text: str) -> bytes:
    return (text if text.isascii() else text.translate(_STRAY_BYTES)).encode(errors="surrogateescape")


def base64_decode(text: str) -> str:
    text = text.replace("\n", "").replace("\r", "")
    if len(text) % 4 or not _BASE64.fullmatch(text):
        raise FunctionError("the argument is not base64")
    return _text_of(binascii.a2b_base64(text))


def base64_encode(text: str) -> str:
    return binascii.b2a_base64(_bytes_of(text), newline=False).decode()


def md5(text: str) -> str:
    return hashlib.md5(_bytes_of(text), usedforsecurity=False).hexdigest()


def sha1(text: str) -> str:
    return hashlib.sha1(_bytes_of(text), usedforsecurity=False).hexdigest()


def sha256(text: str) -> str:
    return hashlib.sha256(_bytes_of(text)).hexdigest()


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
