"""Public keys, and whether one made a signature."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Final

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils

from proxy.signatures.reading import Rejected

PublicKey = ec.EllipticCurvePublicKey | rsa.RSAPublicKey | ed25519.Ed25519PublicKey

HASHES: Final[dict[str, hashes.HashAlgorithm]] = {
    each.name: each for each in (hashes.SHA224(), hashes.SHA256(), hashes.SHA384(), hashes.SHA512())
}
_HASH_OF_CURVE: Final = {"secp384r1": "sha384", "secp521r1": "sha512"}
_PEM_KEY: Final = re.compile(r"-----BEGIN ((?:RSA )?PUBLIC KEY)-----([^-]*)-----END \1-----")


def usable(key: object) -> PublicKey:
    if not isinstance(key, PublicKey):
        raise Rejected("the key is not ECDSA, RSA or Ed25519")
    return key


def pem_keys(text: str) -> list[PublicKey]:
    """YAML may have indented or folded the text, so the white space inside a key does not count."""
    blocks = _PEM_KEY.findall(text)
    if not blocks or len(blocks) != text.count("-----BEGIN"):
        raise Rejected("the text is not one or more PEM public keys")
    return [_pem_key(label, "".join(body.split())) for label, body in blocks]


@lru_cache(maxsize=128)
def _pem_key(label: str, body: str) -> PublicKey:
    text = f"-----BEGIN {label}-----\n{body}\n-----END {label}-----\n"
    try:
        return usable(serialization.load_pem_public_key(text.encode()))
    except (ValueError, UnsupportedAlgorithm):
        raise Rejected("a PEM public key is malformed") from None


def der_key(der: bytes) -> PublicKey:
    try:
        return usable(serialization.load_der_public_key(der))
    except UnsupportedAlgorithm:
        raise Rejected("the key is not ECDSA, RSA or Ed25519") from None


def der_of(key: PublicKey) -> bytes:
    return key.public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


def pem_of(key: PublicKey) -> str:
    return key.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def signed(key: PublicKey, signature: bytes, message: bytes, hash_name: str = "sha256") -> bool:
    """cosign's legacy format hashes with SHA-256 on any curve, and a bundle with the curve's own hash."""
    names = [hash_name]
    if isinstance(key, ec.EllipticCurvePublicKey) and hash_name == "sha256" and key.curve.name in _HASH_OF_CURVE:
        names.append(_HASH_OF_CURVE[key.curve.name])
    return any(_verifies(key, signature, message, HASHES[name]) for name in names)


def signed_digest(key: PublicKey, signature: bytes, digest: str) -> bool:
    """For a message of which only the digest, as a registry writes it, is at hand."""
    name, _, value = digest.partition(":")
    is_pure = isinstance(key, ed25519.Ed25519PublicKey)
    return not is_pure and _verifies(key, signature, bytes.fromhex(value), utils.Prehashed(HASHES[name]))


def _verifies(key: PublicKey, signature: bytes, data: bytes, hashing: hashes.HashAlgorithm | utils.Prehashed) -> bool:
    with suppress(InvalidSignature):
        if isinstance(key, ec.EllipticCurvePublicKey):
            key.verify(signature, data, ec.ECDSA(hashing))
        elif isinstance(key, rsa.RSAPublicKey):
            key.verify(signature, data, padding.PKCS1v15(), hashing)
        else:
            key.verify(signature, data)
        return True
    return False
