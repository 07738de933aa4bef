"""Reads and writes the `caBundle` of a webhook."""

from collections.abc import Iterable

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding


def read_bundle(pem: bytes) -> list[x509.Certificate]:
    """Returns no certificates if the bundle cannot be read."""
    try:
        return x509.load_pem_x509_certificates(pem)
    except ValueError:
        return []


def write_bundle(certificates: Iterable[x509.Certificate]) -> bytes:
    return b"".join(each.public_bytes(Encoding.PEM) for each in dict.fromkeys(certificates))
