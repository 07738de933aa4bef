"""The server's TLS identity, which can change while it serves."""

import asyncio
import os
import ssl
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import structlog

from proxy.documents.files import InputError
from proxy.model.sample import Sample

log = structlog.get_logger()

POLL_INTERVAL = 0.25


class ServerTls:
    """Listen with `context`. Each handshake moves to the newest good certificate.

    A failed `load_cert_chain` leaves its context broken, so every change builds a fresh one.
    """

    def __init__(self, cert: Path | None, key: Path | None, client_ca: Path | None) -> None:
        self._paths = (cert, key, client_ca)
        self._files = self._read_files()
        self._pair: tuple[bytes, bytes] | None = None
        self._current: ssl.SSLContext | None = None
        self._failing = False
        self.context = self._new_context()
        self.context.sni_callback = self._choose
        self._use_files()

    @property
    def ready(self) -> bool:
        return self._current is not None

    def install(self, cert_pem: bytes, key_pem: bytes) -> None:
        """Serve this certificate to new connections. On InputError the one before it stays."""
        context = self._new_context()
        try:
            with _as_file(cert_pem + b"\n" + key_pem) as path:
                context.load_cert_chain(path, password="")
        except ssl.SSLError as error:
            cert, key, _ = self._paths
            cause = "they do not match" if "MISMATCH" in str(error) else "expected PEM, with no password on the key"
            raise InputError(f"cannot use {cert or 'the certificate'} with {key or 'its key'}: {cause}") from None
        self._current, self._pair = context, (cert_pem, key_pem)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(POLL_INTERVAL)
            try:
                files = self._read_files()
                if files != self._files or self._failing:
                    self._files = files
                    self._use_files()
                    self._failing = False
                    log.info("certificate reloaded")
            except InputError as error:
                if not self._failing:
                    log.error("certificate not reloaded; the last good one stays in use", cause=str(error))
                self._failing = True

    def samples(self) -> Iterable[Sample]:
        if self._pair and (period := validity(self._pair[0])):
            start, end = period
            age, left = time.time() - start, end - time.time()
            yield Sample("serving_certificate_age_seconds", "gauge", "Time since it became valid.", age)
            yield Sample("serving_certificate_remaining_seconds", "gauge", "Time until it expires.", left)
        yield Sample("certificate_reload_failing", "gauge", "1 while the TLS files cannot be used.", self._failing)

    def _read_files(self) -> list[bytes]:
        try:
            return [path.read_bytes() if path else b"" for path in self._paths]
        except OSError as error:
            raise InputError(f"{error.filename}: {error.strerror}") from None

    def _use_files(self) -> None:
        pair = (self._files[0], self._files[1]) if self._paths[0] else self._pair
        if pair is not None:
            self.install(*pair)

    def _new_context(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        # The API server picks HTTP/2 if it is offered.
        context.set_alpn_protocols(["http/1.1"])
        # The API server resumes no sessions, and a resumed one would skip the check against a replaced client CA.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        if self._paths[2]:
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                context.load_verify_locations(cadata=self._files[2].decode("ascii", "ignore"))
            except (ssl.SSLError, ValueError):
                raise InputError(f"{self._paths[2]}: expected PEM certificates") from None
        return context

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, _name: str | None, _: object) -> int | None:
        if self._current is None:
            return ssl.ALERT_DESCRIPTION_INTERNAL_ERROR
        connection.context = self._current
        return None


def validity(cert_pem: bytes) -> list[float]:
    """The first certificate's start and end, or nothing if only OpenSSL is lenient enough to read it."""
    from cryptography import x509  # A server that is never scraped is spared its 8 MB.

    try:
        certificate = x509.load_pem_x509_certificate(cert_pem)
        return [certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()]
    except (ValueError, x509.InvalidVersion):
        return []


@contextmanager
def _as_file(content: bytes) -> Iterator[str]:
    """The ssl module loads keys only from a path. Where it can be, it is in memory, as a Pod's root is read-only."""
    # Some builds for Linux lack it, such as conda-forge's.
    if hasattr(os, "memfd_create"):
        with open(os.memfd_create("tls"), "wb", buffering=0) as memory:
            memory.write(content)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(content)
            yield file.name
