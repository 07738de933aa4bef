"""Certificates: reading them, and the chain from a signer's to an authority."""

import binascii
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Final, TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import verification
from cryptography.x509.oid import ExtendedKeyUsageOID

from proxy.signatures.keys import PublicKey, usable
from proxy.signatures.reading import Rejected, reading

E = TypeVar("E", bound=x509.ExtensionType)

LONGEST_CHAIN: Final = 10

_PEM: Final = re.compile(r"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")
_SIGNS_CODE: Final = {ExtendedKeyUsageOID.CODE_SIGNING, ExtendedKeyUsageOID.ANY_EXTENDED_KEY_USAGE}
# The library's own policies are those of the web, which refuse a certificate for signing code.
_ANY_LEAF: Final = verification.ExtensionPolicy.permit_all()
_ANY_AUTHORITY: Final = _ANY_LEAF.require_present(x509.BasicConstraints, verification.Criticality.AGNOSTIC, None)
_UNREADABLE: Final = (
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
    UnsupportedAlgorithm,
    TypeError,
    KeyError,
)


def der_certificate(der: bytes) -> x509.Certificate:
    with reading("a certificate"):
        try:
            certificate = x509.load_der_x509_certificate(der)
            # The library parses these on first use, and a fault in them belongs here.
            _ = certificate.extensions, certificate.public_key(), certificate.not_valid_after_utc
            _ = certificate.not_valid_before_utc, certificate.subject, certificate.issuer
        except _UNREADABLE:
            raise ValueError("unreadable") from None
        return certificate


def pem_certificates(text: str) -> list[x509.Certificate]:
    bodies = _PEM.findall(text)
    if not bodies or len(bodies) != text.count("-----BEGIN"):
        raise Rejected("the text is not one or more PEM certificates")
    with reading("a certificate"):
        return [der_certificate(binascii.a2b_base64("".join(body.split()), strict_mode=True)) for body in bodies]


def certificate_der(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(Encoding.DER)


def key_of(certificate: x509.Certificate) -> PublicKey:
    return usable(certificate.public_key())


def extension_of(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((each.value for each in certificate.extensions if isinstance(each.value, kind)), None)


def signing_chain(
    leaf: x509.Certificate,
    intermediates: Sequence[x509.Certificate],
    authorities: Sequence[x509.Certificate],
    moment: datetime,
) -> list[x509.Certificate]:
    """From the leaf to one of the authorities. At that moment, each link must have been valid for signing code."""
    if not leaf.not_valid_before_utc <= moment <= leaf.not_valid_after_utc:
        raise Rejected("the certificate was not valid at the time of signing, or has expired and no time is proven")
    if len(intermediates) > LONGEST_CHAIN:
        raise Rejected(f"the chain has more than {LONGEST_CHAIN} certificates")
    if not authorities:
        raise Rejected("no trusted authority was in service at the time of signing")
    builder = verification.PolicyBuilder().store(verification.Store(list(authorities))).time(moment)
    verifier = builder.extension_policies(ca_policy=_ANY_AUTHORITY, ee_policy=_ANY_LEAF).build_client_verifier()
    try:
        chain = verifier.verify(leaf, list(intermediates)).chain
    except verification.VerificationError:
        raise Rejected("the certificate does not lead to a trusted authority") from None
    for link in chain:
        purposes, usage = extension_of(link, x509.ExtendedKeyUsage), extension_of(link, x509.KeyUsage)
        may_sign = usage is None or (usage.digital_signature if link is chain[0] else usage.key_cert_sign)
        if not may_sign or (purposes is not None and _SIGNS_CODE.isdisjoint(purposes)):
            raise Rejected("the certificate is not for signing code")
    return chain
