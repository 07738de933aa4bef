"""The authorities and logs of one Sigstore, from a `trusted_root.json` or from an attestor's own fields."""

import hashlib
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

from cryptography import x509

from proxy.documents.fields import Field
from proxy.model.images import Signer
from proxy.signatures.certificates import der_certificate, pem_certificates
from proxy.signatures.keys import PublicKey, der_key, der_of, pem_keys
from proxy.signatures.reading import Rejected, decoded, json_object, reading


class Period(NamedTuple):
    start: datetime = datetime.min.replace(tzinfo=UTC)
    end: datetime = datetime.max.replace(tzinfo=UTC)

    def holds(self, moment: datetime) -> bool:
        return self.start <= moment <= self.end


class TrustedLog(NamedTuple):
    log_id: bytes
    key: PublicKey
    period: Period = Period()


class TrustedChain(NamedTuple):
    certificates: tuple[x509.Certificate, ...]
    """The root is the last."""
    period: Period = Period()


class TrustedRoot(NamedTuple):
    authorities: tuple[TrustedChain, ...] = ()
    logs: tuple[TrustedLog, ...] = ()
    certificate_logs: tuple[TrustedLog, ...] = ()
    timestampers: tuple[TrustedChain, ...] = ()


@lru_cache(maxsize=8)
def parse_trusted_root(content: bytes) -> TrustedRoot:
    with reading("the trusted root"):
        root = json_object(content)
        if not root["mediaType"].text().startswith("application/vnd.dev.sigstore.trustedroot"):
            raise ValueError("another kind of document")
        return TrustedRoot(
            tuple(map(_chain, root["certificateAuthorities"])),
            tuple(map(_log, root["tlogs"])),
            tuple(map(_log, root["ctlogs"])),
            tuple(map(_chain, root["timestampAuthorities"])),
        )


def trust_of(signer: Signer, base: TrustedRoot) -> TrustedRoot:
    """What the attestor gives itself replaces that part of the root."""
    return TrustedRoot(
        (TrustedChain(tuple(pem_certificates(signer.roots))),) if signer.roots else base.authorities,
        _given_logs(signer.log_keys) if signer.log_keys else base.logs,
        _given_logs(signer.sct_keys) if signer.sct_keys else base.certificate_logs,
        (TrustedChain(tuple(pem_certificates(signer.timestamp_chain))),)
        if signer.timestamp_chain
        else base.timestampers,
    )


def _given_logs(text: str) -> tuple[TrustedLog, ...]:
    return tuple(TrustedLog(hashlib.sha256(der_of(key)).digest(), key) for key in pem_keys(text))


def _log(field: Field) -> TrustedLog:
    key = field["publicKey"]
    return TrustedLog(decoded(field["logId"]["keyId"]), der_key(decoded(key["rawBytes"])), _period(key["validFor"]))


def _chain(field: Field) -> TrustedChain:
    certificates = tuple(der_certificate(decoded(each["rawBytes"])) for each in field["certChain"]["certificates"])
    if not certificates:
        raise Rejected("an authority of the trusted root has no certificate")
    return TrustedChain(certificates, _period(field["validFor"]))


def _period(field: Field) -> Period:
    start = parse_moment(field["start"].text())
    return Period(start, parse_moment(field["end"].text())) if field["end"] else Period(start)


def parse_moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        raise ValueError("a time has no zone")
    return moment
