"""Notary's signatures, in JWS or COSE. Revocation is not checked."""

from collections.abc import Mapping
from datetime import datetime
from typing import Final, NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils

from proxy.documents.fields import Field
from proxy.model.images import Signatory, Signer
from proxy.signatures.certificates import LONGEST_CHAIN, der_certificate, key_of, pem_certificates, signing_chain
from proxy.signatures.identity import check_annotations, signatory
from proxy.signatures.keys import HASHES
from proxy.signatures.reading import Rejected, decoded, json_object, reading
from proxy.signatures.trusted_root import TrustedChain, parse_moment
from proxy.values.json import Json

COSE: Final = "application/cose"

_LARGEST: Final = 64 << 10
_PAYLOAD_TYPE: Final = "application/vnd.cncf.notary.payload.v1+json"
_SCHEME: Final = "io.cncf.notary.signingScheme"
_EXPIRY: Final = "io.cncf.notary.expiry"
_TIMESTAMP: Final = "io.cncf.notary.timestampSignature"
_RSA_ALGORITHMS: Final = {2048: "PS256", 3072: "PS384", 4096: "PS512"}
_CURVE_ALGORITHMS: Final = {"secp256r1": "ES256", "secp384r1": "ES384", "secp521r1": "ES512"}
_COSE_ALGORITHMS: Final = {-37: "PS256", -38: "PS384", -39: "PS512", -7: "ES256", -35: "ES384", -36: "ES512"}
_COSE_SIGN1, _COSE_ALGORITHM, _COSE_CRITICAL, _COSE_CONTENT_TYPE, _COSE_CHAIN = 18, 1, 2, 3, 33


class _Envelope(NamedTuple):
    message: bytes
    signature: bytes
    payload: bytes
    algorithm: str
    content_type: Json
    critical: list[Json]
    scheme: Json
    expiry: datetime | None
    chain: list[bytes]
    timestamp: bytes


def verify(layer: bytes, media_type: str, digest: str, signer: Signer, now: datetime) -> Signatory:
    """Any certificate under the signer's roots will do. Raises Rejected."""
    if len(layer) > _LARGEST:
        raise Rejected(f"the signature is larger than {_LARGEST >> 10} KiB")
    with reading("the signature"):
        envelope = _cose(layer) if media_type == COSE else _jws(layer)
        if not 0 < len(envelope.chain) <= LONGEST_CHAIN or envelope.content_type != _PAYLOAD_TYPE:
            raise ValueError("not a Notary envelope")
        leaf, *intermediates = map(der_certificate, envelope.chain)
        _check_signature(envelope, leaf)
        target = json_object(envelope.payload)["targetArtifact"]
        if target["digest"].text() != digest:
            raise Rejected("the signature is for another image")
        annotations = target["annotations"].mapping()
    if _SCHEME not in envelope.critical or any(name not in (_SCHEME, _EXPIRY) for name in envelope.critical):
        raise Rejected("the signature has critical headers that are not understood, such as those of a plugin")
    if envelope.scheme != "notary.x509":
        raise Rejected("the signing scheme is not notary.x509")
    if envelope.expiry is not None and envelope.expiry <= now:
        raise Rejected("the signature has expired")
    signing_chain(leaf, intermediates, pem_certificates(signer.roots), _signing_time(envelope, signer) or now)
    check_annotations(annotations, signer.annotations)
    return signatory(leaf, annotations)


def _signing_time(envelope: _Envelope, signer: Signer) -> datetime | None:
    if not signer.timestamp_chain:
        return None
    from proxy.signatures.timestamps import as_response, stamped_time

    authority = TrustedChain(tuple(pem_certificates(signer.timestamp_chain)))
    moment = stamped_time(as_response(envelope.timestamp), envelope.signature, [authority])
    if moment is None:
        raise Rejected("the signature has no readable timestamp from the attestor's authority")
    return moment


def _check_signature(envelope: _Envelope, leaf: x509.Certificate) -> None:
    """The key fixes the algorithm, so the header cannot choose a weaker one."""
    key, signature, algorithm = key_of(leaf), envelope.signature, envelope.algorithm
    try:
        if isinstance(key, rsa.RSAPublicKey) and _RSA_ALGORITHMS.get(key.key_size) == algorithm:
            hashing = HASHES[f"sha{algorithm[2:]}"]
            key.verify(signature, envelope.message, padding.PSS(padding.MGF1(hashing), padding.PSS.AUTO), hashing)
        elif isinstance(key, ec.EllipticCurvePublicKey) and _CURVE_ALGORITHMS.get(key.curve.name) == algorithm:
            half = (key.key_size + 7) // 8
            der = utils.encode_dss_signature(int.from_bytes(signature[:half]), int.from_bytes(signature[half:]))
            key.verify(der, envelope.message, ec.ECDSA(HASHES[f"sha{algorithm[2:]}"]))
        else:
            raise Rejected("the signature's algorithm does not fit its key")
    except InvalidSignature:
        raise Rejected("the signature is invalid") from None


def _jws(layer: bytes) -> _Envelope:
    root = json_object(layer)
    protected = json_object(decoded(root["protected"]))
    return _Envelope(
        f"{root['protected'].text()}.{root['payload'].text()}".encode(),
        decoded(root["signature"]),
        decoded(root["payload"]),
        protected["alg"].text(),
        protected["cty"].value,
        protected["crit"].texts(),
        protected[_SCHEME].value,
        parse_moment(protected[_EXPIRY].text()) if protected[_EXPIRY] else None,
        list(map(decoded, root["header"]["x5c"])),
        decoded(root["header"][_TIMESTAMP]),
    )


def _cose(layer: bytes) -> _Envelope:
    import cbor2  # Most signatures are JWS.

    try:
        match cbor2.loads(layer):
            case cbor2.CBORTag(
                tag=tag, value=[bytes() as header, Mapping() as unprotected, bytes() as payload, bytes() as signature]
            ) if tag == _COSE_SIGN1:
                protected = cbor2.loads(header)
            case _:
                raise ValueError("not COSE_Sign1")
    except cbor2.CBORDecodeError:
        raise ValueError("not CBOR") from None
    if not isinstance(protected, Mapping):
        raise ValueError("the header is no map")
    chain, critical = unprotected.get(_COSE_CHAIN), protected.get(_COSE_CRITICAL)
    chain = list(chain) if isinstance(chain, list | tuple) else [chain]
    expiry, timestamp = protected.get(_EXPIRY), unprotected.get(_TIMESTAMP, b"")
    is_time = expiry is None or (isinstance(expiry, datetime) and expiry.tzinfo is not None)
    if not (is_time and type(critical) is list and all(type(each) is bytes for each in (*chain, timestamp))):
        raise ValueError("a header has the wrong type")
    return _Envelope(
        cbor2.dumps(["Signature1", header, b"", payload]),
        signature,
        payload,
        _COSE_ALGORITHMS.get(Field(protected.get(_COSE_ALGORITHM)).integer(), ""),
        protected.get(_COSE_CONTENT_TYPE),
        critical,
        protected.get(_SCHEME),
        expiry,
        chain,
        timestamp,
    )
