"""Times that a timestamp authority has signed (RFC 3161)."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Final

from cryptography import x509
from rfc3161_client import VerificationError, VerifierBuilder, decode_timestamp_response

from proxy.signatures.certificates import extension_of
from proxy.signatures.trusted_root import TrustedChain

_GRANTED: Final = b"\x30\x03\x02\x01\x00"


def stamped_time(response: bytes, message: bytes, timestampers: Sequence[TrustedChain]) -> datetime | None:
    """None unless one of them stamped this very message."""
    for chain in timestampers:
        first, builder = chain.certificates[0], VerifierBuilder()
        constraints = extension_of(first, x509.BasicConstraints)
        if not (constraints and constraints.ca):
            builder = builder.tsa_certificate(first)
        for certificate in dict.fromkeys(chain.certificates):
            builder = builder.add_root_certificate(certificate)
        with suppress(ValueError, VerificationError):
            stamp = decode_timestamp_response(response)
            builder.build().verify_message(stamp, message)
            if chain.period.holds(stamp.tst_info.gen_time):
                return stamp.tst_info.gen_time
    return None


def as_response(token: bytes) -> bytes:
    """Notary keeps the bare token, and the library reads only the response that holds one."""
    size = len(_GRANTED) + len(token)
    length = size.to_bytes((size.bit_length() + 7) // 8)
    return b"\x30" + (bytes([0x80 + len(length)]) if size > 0x7F else b"") + length + _GRANTED + token
