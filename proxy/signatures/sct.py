"""The proof, inside a certificate, that a certificate log has seen it (RFC 6962)."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Final

from cryptography import x509

from proxy.signatures.certificates import extension_of, key_of
from proxy.signatures.keys import der_of, signed
from proxy.signatures.reading import Rejected
from proxy.signatures.trusted_root import TrustedLog

_EPOCH: Final = datetime(1970, 1, 1, tzinfo=UTC)
_VERSION_AND_TYPE: Final = b"\0\0"
_PRECERTIFICATE: Final = b"\0\1"


def check_sct(chain: Sequence[x509.Certificate], logs: Sequence[TrustedLog]) -> None:
    stamps = extension_of(chain[0], x509.PrecertificateSignedCertificateTimestamps)
    if stamps is None or len(chain) < 2:
        raise Rejected("the certificate has no signed certificate timestamp")
    issuer = hashlib.sha256(der_of(key_of(chain[1]))).digest()
    entry = _PRECERTIFICATE + issuer + _sized(chain[0].tbs_precertificate_bytes, 3)
    for stamp in stamps:
        moment = stamp.timestamp.replace(tzinfo=UTC)
        milliseconds = (moment - _EPOCH) // timedelta(milliseconds=1)
        message = _VERSION_AND_TYPE + milliseconds.to_bytes(8) + entry + _sized(stamp.extension_bytes, 2)
        for log in logs:
            if log.log_id == stamp.log_id and log.period.holds(moment) and signed(log.key, stamp.signature, message):
                return
    raise Rejected("no trusted certificate log signed the certificate's timestamp")


def _sized(data: bytes, width: int) -> bytes:
    return len(data).to_bytes(width) + data
