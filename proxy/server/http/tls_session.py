"""The server's end of one TLS connection, as bytes in and bytes out.

The event loop's own TLS gives each connection a 256 KiB buffer, and OpenSSL's memory buffers never shrink from the
most that they have held. Here data passes through those buffers in small slices, so an idle connection weighs the
same whatever it has carried.
"""

import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Final

LONGEST_HANDSHAKE: Final = 32 << 10
"""Bytes from the client. A hello and a chain of certificates take a few thousand."""
_SLICE_IN: Final = 8 << 10
_SLICE_OUT: Final = 4 << 10
_LONGEST_RECORD: Final = 16 << 10


class TlsSession:
    __slots__ = ("_handshake_size", "_incoming", "_outgoing", "_send", "_tls", "ended", "established", "greeted")

    def __init__(self, context: ssl.SSLContext, send: Callable[[bytes], object]) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._send = send
        self._handshake_size = 0
        self.established = False
        self.greeted = False
        """Whether we have answered the client's hello."""
        self.ended = False
        """Whether the client has said that it sends no more."""

    def receive(self, data: bytes, deliver: Callable[[bytes], object]) -> None:
        """Give `deliver` the plain text that these bytes complete. Raises SSLError."""
        if len(data) > _SLICE_IN:
            for start in range(0, len(data), _SLICE_IN):
                if not self.ended:
                    self.receive(data[start : start + _SLICE_IN], deliver)
            return
        incoming = self._incoming
        incoming.write(data)
        try:
            if not self.established:
                self._shake_hands(len(data))
            while incoming.pending:
                text = self._tls.read(_LONGEST_RECORD)
                if not text:
                    self.ended = True
                    return
                deliver(text)
        except ssl.SSLWantReadError:
            pass
        finally:
            if self._outgoing.pending:
                self.greeted = True
                self._send(self._outgoing.read())

    def write(self, text: bytes) -> None:
        if len(text) <= _SLICE_OUT:
            self._tls.write(text)
            self._send(self._outgoing.read())
        else:
            starts = range(0, len(text), _SLICE_OUT)
            self._send(b"".join([self._encrypt(text[start : start + _SLICE_OUT]) for start in starts]))

    def end(self) -> None:
        """Tell the client that we send no more, without waiting for it to say the same."""
        with suppress(ssl.SSLError):
            self._tls.unwrap()
        if self._outgoing.pending:
            self._send(self._outgoing.read())

    def _encrypt(self, text: bytes) -> bytes:
        self._tls.write(text)
        return self._outgoing.read()

    def _shake_hands(self, size: int) -> None:
        if self._handshake_size > LONGEST_HANDSHAKE:
            raise ssl.SSLError("the handshake is too long")
        self._handshake_size += size
        self._tls.do_handshake()
        self.established = True
