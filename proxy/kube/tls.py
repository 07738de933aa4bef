"""TLS towards the API server, which accepts what kubectl accepts."""

import re
import ssl
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Final, NamedTuple

from proxy.kube.errors import ConfigError

_CERTIFICATE: Final = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


class Pem(NamedTuple):
    data: bytes
    file: Path | None = None


class TlsMaterial(NamedTuple):
    authority: Pem | None = None
    """None for the system's roots."""
    verifies: bool = True
    certificate: Pem | None = None
    key: Pem | None = None


def client_context(material: TlsMaterial) -> ssl.SSLContext:
    """Raises ConfigError."""
    try:
        context = ssl.create_default_context(cadata=_certificates(material.authority) if material.authority else None)
    except ssl.SSLError:
        raise ConfigError("the certificate authority is damaged") from None
    # Go asks for no key identifiers, which the CAs of many clusters lack, and trusts a listed CA that is no root.
    context.verify_flags = context.verify_flags & ~ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
    if not material.verifies:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if material.certificate:
        if material.key is None:
            raise ConfigError("the client certificate has no key")
        _present(context, material.certificate, material.key)
    return context


def _certificates(authority: Pem) -> str:
    """Without the comments and other blocks that a bundle may hold, which Go passes over."""
    if not (found := _CERTIFICATE.findall(authority.data)):
        raise ConfigError("the certificate authority holds no PEM certificate")
    return b"\n".join(found).decode()


def _present(context: ssl.SSLContext, certificate: Pem, key: Pem) -> None:
    with ExitStack() as cleanup:

        def as_file(pem: Pem) -> Path:
            # The ssl module reads a key only from a file. This one is private, and gone in a moment.
            if pem.file:
                return pem.file
            file = cleanup.enter_context(NamedTemporaryFile(buffering=0))
            file.write(pem.data)
            return Path(file.name)

        try:
            context.load_cert_chain(as_file(certificate), as_file(key), password=b"")
        except ssl.SSLError:
            raise ConfigError("the client certificate and key are not an unencrypted pair in PEM") from None


def handshake_failure(error: BaseException | None) -> str:
    """OpenSSL's reason, if TLS lies behind the error."""
    while error is not None:
        if isinstance(error, ssl.SSLError):
            if reason := getattr(error, "verify_message", None):
                return f"its certificate is not trusted: {reason.rstrip('.')}"
            if reason := getattr(error, "reason", None):
                return f"TLS failed: {reason.lower().replace('_', ' ')}"
        error = error.__cause__
    return ""
