"""What a log entry is about. A true entry for another signature, key or payload proves nothing."""

import hashlib
from base64 import b64encode
from typing import Final, NamedTuple

from proxy.documents.fields import Field
from proxy.signatures.certificates import certificate_der, der_certificate, key_of, pem_certificates
from proxy.signatures.cosign_formats import CosignSignature, LogEntry, promised_entry
from proxy.signatures.keys import PublicKey, der_key, der_of, pem_keys, pem_of
from proxy.signatures.reading import Rejected, decoded, json_object, reading
from proxy.values.json import Json
from proxy.values.json_text import dump_json, load_json

_HASHES: Final = {f"{prefix}{bits}": f"sha{bits}" for bits in (256, 384, 512) for prefix in ("sha", "SHA2_")}


class _LogRecord(NamedTuple):
    digest: str
    hashes_payload: bool
    """Whether the digest is that of an envelope's payload, and not of the signed message."""
    verifier: bytes
    """A certificate or a key, in PEM or DER."""
    signature: bytes | None
    envelope_hash: str = ""
    """Stands in for the signature in the oldest kind of entry."""


def check_record(entry: LogEntry, found: CosignSignature, key: PublicKey, digest: str) -> None:
    with reading("the log entry"):
        record = _record(json_object(entry.body))
        logged_key, logged_certificate = _verifier(record.verifier)
    content = found.payload if record.hashes_payload else found.message
    algorithm = record.digest.partition(":")[0]
    wanted = digest if content is None else f"{algorithm}:{hashlib.new(algorithm, content).hexdigest()}"
    if record.signature is None:
        same_signature = bool(found.envelope_hash) and record.envelope_hash == found.envelope_hash
    else:
        same_signature = record.signature == found.signature
    same_certificate = not found.certificates or logged_certificate == certificate_der(found.certificates[0])
    same_signer = der_of(logged_key) == der_of(key) and same_certificate
    if not (same_signature and same_signer and record.digest == wanted and record.hashes_payload <= found.is_statement):
        raise Rejected("the log entry is for another signature")


def search_query(found: CosignSignature, key: PublicKey, layer: bytes) -> bytes:
    """Asks Rekor for the entries that cosign could have made for a legacy signature."""
    if found.certificates:
        text = b64encode(certificate_der(found.certificates[0])).decode()
        lines = "".join(f"{text[start : start + 64]}\n" for start in range(0, len(text), 64))
        pem = f"-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n"
    else:
        pem = pem_of(key)
    verifier = b64encode(pem.encode()).decode()
    specs: dict[str, Json]
    if found.is_statement:
        envelope = layer.decode()
        specs = {
            "intoto": {"content": {"envelope": envelope}, "publicKey": verifier},
            "dsse": {"proposedContent": {"envelope": envelope, "verifiers": [verifier]}},
        }
    else:
        data = {"hash": {"algorithm": "sha256", "value": hashlib.sha256(found.payload).hexdigest()}}
        signature = {"content": b64encode(found.signature).decode(), "publicKey": {"content": verifier}}
        specs = {"hashedrekord": {"data": data, "signature": signature}}
    return dump_json({"entries": [{"apiVersion": "0.0.1", "kind": kind, "spec": spec} for kind, spec in specs.items()]})


def parse_search_reply(content: bytes) -> tuple[LogEntry, ...]:
    with reading("the transparency log's reply"):
        entries = [item[uuid] for item in Field(load_json(content)) for uuid in item.mapping()]
        return tuple(promised_entry(each, each["verification"]["signedEntryTimestamp"]) for each in entries[:1])


def _record(body: Field) -> _LogRecord:
    spec = body["spec"]
    match body["kind"].text(), body["apiVersion"].text():
        case "hashedrekord" | "rekord", "0.0.1":
            signature = spec["signature"]
            verifier = decoded(signature["publicKey"]["content"])
            return _LogRecord(_digest(spec["data"]["hash"]), False, verifier, decoded(signature["content"]))
        case "dsse", "0.0.1":
            (signature,) = spec["signatures"]
            verifier = decoded(signature["verifier"])
            return _LogRecord(_digest(spec["payloadHash"]), True, verifier, decoded(signature["signature"]))
        case "intoto", "0.0.1":
            content = spec["content"]
            envelope_hash = content["hash"]["value"].text()
            return _LogRecord(_digest(content["payloadHash"]), True, decoded(spec["publicKey"]), None, envelope_hash)
        case "intoto", "0.0.2":
            (signature,) = spec["content"]["envelope"]["signatures"]
            twice_decoded = decoded(Field(decoded(signature["sig"]).decode()))
            return _LogRecord(
                _digest(spec["content"]["payloadHash"]), True, decoded(signature["publicKey"]), twice_decoded
            )
        case "hashedrekord", "0.0.2":
            return _rekor_2(spec["hashedRekordV002"]["data"], False, spec["hashedRekordV002"]["signature"])
        case "dsse", "0.0.2":
            (signature,) = spec["dsseV002"]["signatures"]
            return _rekor_2(spec["dsseV002"]["payloadHash"], True, signature)
    raise Rejected("the log entry is of an unknown kind")


def _rekor_2(digest: Field, hashes_payload: bool, signature: Field) -> _LogRecord:
    verifier = signature["verifier"]["x509Certificate"] or signature["verifier"]["publicKey"]
    return _LogRecord(_digest(digest), hashes_payload, decoded(verifier["rawBytes"]), decoded(signature["content"]))


def _digest(field: Field) -> str:
    algorithm = _HASHES[field["algorithm"].choice(*_HASHES)]
    return f"{algorithm}:{field['value'].text() or decoded(field['digest']).hex()}"


def _verifier(written: bytes) -> tuple[PublicKey, bytes]:
    """The key, and the certificate if it is one."""
    if b"-----BEGIN CERTIFICATE" in written:
        certificate = pem_certificates(written.decode())[0]
    elif b"-----BEGIN" in written:
        return pem_keys(written.decode())[0], b""
    else:
        try:
            certificate = der_certificate(written)
        except Rejected:
            return der_key(written), b""
    return key_of(certificate), certificate_der(certificate)
