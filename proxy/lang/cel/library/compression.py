"""Kyverno's `gzip` library. It works piece by piece, so that the deadline and the memory bound hold."""

import zlib
from typing import Final

from proxy.lang.cel.overloads import Library
from proxy.model.build_budget import build
from proxy.model.errors import EvaluationError
from proxy.model.scope import Scope

LIBRARY: Final = Library()

_GZIP: Final = 16 + zlib.MAX_WBITS
_PIECE: Final = 16 << 10


@LIBRARY.define("gzip.compress", str, returns=bytes, scoped=True)
def _compress(scope: Scope, text: str) -> bytes:
    build(scope, len(text))
    data, packer, pieces = text.encode(), zlib.compressobj(wbits=_GZIP), []
    for start in range(0, max(len(data), 1), _PIECE):
        scope.spend(_PIECE >> 6)
        pieces.append(packer.compress(data[start : start + _PIECE]))
    return b"".join([*pieces, packer.flush()])


@LIBRARY.define("gzip.decompress", bytes, returns=str, scoped=True)
def _decompress(scope: Scope, data: bytes) -> str:
    """As in Go, several streams in a row give their texts joined."""
    text, unpacker, position, waiting = bytearray(), zlib.decompressobj(_GZIP), 0, b""
    while True:
        if not waiting:
            waiting = data[position : position + _PIECE]
            position += len(waiting)
        if unpacker.eof:
            if not waiting:
                build(scope, len(text))
                scope.reserve(len(text))
                return text.decode(errors="replace")
            unpacker = zlib.decompressobj(_GZIP)
        scope.spend(16)
        try:
            piece = unpacker.decompress(waiting, _PIECE)
        except zlib.error:
            raise EvaluationError("gzip.decompress was given bytes that are not gzip") from None
        if not (piece or waiting or unpacker.eof):
            raise EvaluationError("gzip.decompress was given a stream that ends early")
        build(scope, len(piece))
        if (len(text) + len(piece)) >> 20 != len(text) >> 20:
            scope.reserve(len(text) + len(piece))
        text += piece
        waiting = unpacker.unused_data if unpacker.eof else unpacker.unconsumed_tail
