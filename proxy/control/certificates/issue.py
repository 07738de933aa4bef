"""Making a CA and the one certificate that it signs. The CA's key is then forgotten, so nothing can steal it."""

import ipaddress
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Final, NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

CLOCK_SKEW: Final = timedelta(hours=1)
"""How far a certificate is dated back."""


class Pair(NamedTuple):
    """A certificate and its key, in PEM."""

    certificate: bytes
    key: bytes

    def parsed(self) -> x509.Certificate | None:
        """None unless both can be read and belong together."""
        try:
            certificate = x509.load_pem_x509_certificate(self.certificate)
            key = load_pem_private_key(self.key, None)
        except (ValueError, TypeError):
            return None
        return certificate if key.public_key() == certificate.public_key() else None


def alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def issue(hosts: Iterable[str], lifetime: float) -> tuple[bytes, Pair]:
    """A new CA's certificate, and a serving certificate from it."""
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = _name(f"admission-proxy CA {secrets.token_hex(4)}")
    now = datetime.now(UTC)

    def begin(subject: x509.Name, subject_key: ec.EllipticCurvePrivateKey, *, ca: bool) -> x509.CertificateBuilder:
        return (
            x509.CertificateBuilder(issuer, subject, subject_key.public_key(), x509.random_serial_number())
            .not_valid_before(now - CLOCK_SKEW)
            .not_valid_after(now + timedelta(seconds=lifetime))
            .add_extension(x509.BasicConstraints(ca=ca, path_length=0 if ca else None), critical=True)
            .add_extension(x509.KeyUsage(True, False, False, False, False, ca, False, False, False), critical=True)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(subject_key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()), critical=False)
        )

    authority = begin(issuer, ca_key, ca=True).sign(ca_key, hashes.SHA256())
    serving = (
        begin(_name("admission-proxy"), key, ca=False)
        .add_extension(x509.SubjectAlternativeName(map(alternative_name, hosts)), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(ca_key, hashes.SHA256())
    )
    key_pem = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return authority.public_bytes(Encoding.PEM), Pair(serving.public_bytes(Encoding.PEM), key_pem)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])


def signed_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def names_all(certificate: x509.Certificate, hosts: Iterable[str]) -> bool:
    extensions = (each.value for each in certificate.extensions)
    names = [name for each in extensions if isinstance(each, x509.SubjectAlternativeName) for name in each]
    return all(alternative_name(host) in names for host in hosts)
