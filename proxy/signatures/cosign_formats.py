"""cosign's legacy layers and Sigstore bundles, read into one form. Nothing here is verified yet."""

import hashlib
from collections.abc import Mapping
from typing import Final, NamedTuple

from cryptography import x509

from proxy.documents.fields import Field
from proxy.signatures.certificates import LONGEST_CHAIN, der_certificate, pem_certificates
from proxy.signatures.reading import Rejected, decoded, json_object, natural, reading

_IN_TOTO: Final = "application/vnd.in-toto+json"
_BUNDLE_VERSIONS: Final = {
    **{f"application/vnd.dev.sigstore.bundle+json;version=0.{minor}": minor for minor in (1, 2, 3)},
    "application/vnd.dev.sigstore.bundle.v0.3+json": 3,
}
_MOST_PROOFS: Final = 8


class InclusionProof(NamedTuple):
    leaf_index: int
    tree_size: int
    root_hash: bytes
    hashes: tuple[bytes, ...]
    checkpoint: str


class LogEntry(NamedTuple):
    body: bytes
    log_id: bytes
    log_index: int
    integrated_time: int
    promise: bytes
    """The log's signature over the four fields before it."""
    proof: InclusionProof | None = None


class CosignSignature(NamedTuple):
    signature: bytes
    message: bytes | None
    """What the key signed. None where that is the image's manifest itself."""
    payload: bytes = b""
    is_statement: bool = False
    envelope_hash: str = ""
    certificates: tuple[x509.Certificate, ...] = ()
    """The signer's is the first."""
    log_entries: tuple[LogEntry, ...] = ()
    timestamps: tuple[bytes, ...] = ()
    stamped: bytes = b""
    """What a timestamp authority was shown."""
    message_digest: bytes = b""


def parse_legacy_signature(layer: bytes, annotations: Mapping[str, str]) -> CosignSignature:
    with reading("the signature"):
        signature = decoded(Field(annotations.get("dev.cosignproject.cosign/signature")).required())
        return _with_annotations(CosignSignature(signature, layer, layer, stamped=signature), annotations)


def parse_legacy_attestation(layer: bytes, annotations: Mapping[str, str]) -> CosignSignature:
    with reading("the attestation"):
        found = _envelope(json_object(layer))._replace(envelope_hash=hashlib.sha256(layer).hexdigest(), stamped=layer)
        return _with_annotations(found, annotations)


def parse_bundle(layer: bytes) -> CosignSignature:
    with reading("the bundle"):
        root = json_object(layer)
        version = _BUNDLE_VERSIONS.get(root["mediaType"].text())
        if version is None:
            raise Rejected("the bundle is of an unknown version")
        if bool(root["dsseEnvelope"]) == bool(root["messageSignature"]):
            raise ValueError("it needs exactly one content")
        if root["dsseEnvelope"]:
            found = _envelope(root["dsseEnvelope"])
        else:
            content = root["messageSignature"]
            digest = decoded(content["messageDigest"]["digest"])
            found = CosignSignature(decoded(content["signature"].required()), None, message_digest=digest)
        material = root["verificationMaterial"].required()
        single, chain = material["certificate"], material["x509CertificateChain"]["certificates"]
        certificates = [single] if single else _few(chain, LONGEST_CHAIN)
        stamps = _few(material["timestampVerificationData"]["rfc3161Timestamps"], _MOST_PROOFS)
        return found._replace(
            certificates=tuple(der_certificate(decoded(each["rawBytes"])) for each in certificates),
            log_entries=tuple(_bundled_entry(each, version) for each in _few(material["tlogEntries"], _MOST_PROOFS)),
            timestamps=tuple(decoded(each["signedTimestamp"]) for each in stamps),
            stamped=found.signature,
        )


def promised_entry(fields: Field, promise: Field) -> LogEntry:
    """As Rekor's API writes an entry, and cosign copies it."""
    return LogEntry(
        decoded(fields["body"]),
        bytes.fromhex(fields["logID"].text()),
        natural(fields["logIndex"]),
        natural(fields["integratedTime"]),
        decoded(promise.required()),
    )


def _few(field: Field, most: int) -> list[Field]:
    if type(field.value) is list and len(field.value) > most:
        raise Rejected(f"a list in the signature has more than {most} items")
    return list(field)


def _envelope(field: Field) -> CosignSignature:
    """DSSE, whose signature covers the payload and its type."""
    payload, signatures = decoded(field["payload"]), _few(field["signatures"], 1)
    if field["payloadType"].text() != _IN_TOTO or not signatures:
        raise Rejected("the envelope holds no signed in-toto statement")
    message = b"DSSEv1 %d %b %d %b" % (len(_IN_TOTO), _IN_TOTO.encode(), len(payload), payload)
    return CosignSignature(decoded(signatures[0]["sig"]), message, payload, is_statement=True)


def _with_annotations(found: CosignSignature, annotations: Mapping[str, str]) -> CosignSignature:
    if leaf := annotations.get("dev.sigstore.cosign/certificate"):
        chain = leaf + annotations.get("dev.sigstore.cosign/chain", "")
        if chain.count("-----BEGIN") > LONGEST_CHAIN:
            raise Rejected(f"the chain has more than {LONGEST_CHAIN} certificates")
        found = found._replace(certificates=tuple(pem_certificates(chain)))
    if text := annotations.get("dev.sigstore.cosign/bundle"):
        entry = json_object(text)
        found = found._replace(log_entries=(promised_entry(entry["Payload"], entry["SignedEntryTimestamp"]),))
    if text := annotations.get("dev.sigstore.cosign/rfc3161timestamp"):
        found = found._replace(timestamps=(decoded(json_object(text)["SignedRFC3161Timestamp"]),))
    return found


def _bundled_entry(field: Field, version: int) -> LogEntry:
    given, promise = field["inclusionProof"], decoded(field["inclusionPromise"]["signedEntryTimestamp"])
    proof = None
    if checkpoint := given["checkpoint"]["envelope"].text():
        hashes = tuple(map(decoded, _few(given["hashes"], 64)))
        index, size = natural(given["logIndex"]), natural(given["treeSize"])
        proof = InclusionProof(index, size, decoded(given["rootHash"]), hashes, checkpoint)
    if not (promise if version == 1 else proof):
        raise Rejected("the bundle's log entry lacks the proof that its version calls for")
    body, log_id = decoded(field["canonicalizedBody"]), decoded(field["logId"]["keyId"])
    return LogEntry(body, log_id, natural(field["logIndex"]), natural(field["integratedTime"]), promise, proof)
