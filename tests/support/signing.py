"""A private Sigstore and a Notary signer, written from the specifications and apart from the product's code."""

import hashlib
import json
import subprocess
from base64 import b64encode, urlsafe_b64encode
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import cbor2
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tests.support.pki import key_pem, new_key

NOW = datetime.now(UTC).replace(microsecond=0)
THEN = NOW - timedelta(hours=1)
SUBJECT, ISSUER = "https://ci.example.com/acme/release.yml", "https://issuer.example.com"
IN_TOTO, SIGNS = "application/vnd.in-toto+json", "https://sigstore.dev/cosign/sign/v1"
BUNDLE = "application/vnd.dev.sigstore.bundle.v0.3+json"
CODE_SIGNING = x509.ExtendedKeyUsageOID.CODE_SIGNING


def b64(data):
    return b64encode(data).decode()


def dump(value):
    return json.dumps(value, separators=(",", ":"), sort_keys=True).encode()


def sha(data):
    return hashlib.sha256(data).digest()


def public_pem(key):
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def public_der(key):
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def sign(key, data, hashing=None):
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key.sign(data)
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(data, padding.PKCS1v15(), hashing or hashes.SHA256())
    return key.sign(data, ec.ECDSA(hashing or hashes.SHA256()))


def _sized(data, width):
    return len(data).to_bytes(width) + data


def _extension(oid, value):
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), value)


class Holder(NamedTuple):
    key: object
    certificate: x509.Certificate

    @property
    def pem(self):
        return self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def der(self):
        return self.certificate.public_bytes(Encoding.DER)


def issue(name, issuer=None, *extensions, purpose=None, key=None, start=None, life=timedelta(days=9), sct_log=None):
    """An authority, or with `purpose` a leaf."""
    key, start = key or new_key(), start or NOW - timedelta(days=2)
    subject, signer = x509.Name.from_rfc4514_string(f"CN={name}"), issuer.key if issuer else key
    draft = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else subject, subject, key.public_key(), x509.random_serial_number()
    )
    draft = draft.not_valid_before(start).not_valid_after(start + life)
    draft = draft.add_extension(x509.BasicConstraints(not purpose, None), True)
    draft = draft.add_extension(x509.KeyUsage(bool(purpose), *[False] * 4, not purpose, *[False] * 3), True)
    draft = draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    draft = draft.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    if purpose:
        draft = draft.add_extension(x509.ExtendedKeyUsage([purpose]), purpose != CODE_SIGNING)
    for each in extensions:
        draft = draft.add_extension(each, False)
    if sct_log:
        moment = int(start.timestamp() * 1000).to_bytes(8)
        entry = sha(public_der(signer)) + _sized(draft.sign(signer, hashes.SHA256()).tbs_certificate_bytes, 3)
        signature = sign(sct_log, b"\0\0" + moment + b"\0\1" + entry + b"\0\0")
        stamps = _sized(_sized(b"\0" + sha(public_der(sct_log)) + moment + b"\0\0\4\3" + _sized(signature, 2), 2), 2)
        draft = draft.add_extension(_extension("1.3.6.1.4.1.11129.2.4.2", b"\4" + _sized(stamps, 1)), False)
    return Holder(key, draft.sign(signer, hashes.SHA256()))


def simple_payload(digest, annotations=None):
    critical = {"image": {"docker-manifest-digest": digest}, "type": "cosign container image signature"}
    return dump({"critical": critical, "optional": annotations})


def envelope(key, digest, kind=SIGNS, predicate=None):
    subject = [{"name": "image", "digest": {"sha256": digest[7:]}}]
    statement = {"_type": "https://in-toto.io/Statement/v1", "subject": subject, "predicateType": kind}
    payload = dump(statement | {"predicate": predicate or {}})
    signature = sign(key, encoded(payload))
    return {"payload": b64(payload), "payloadType": IN_TOTO, "signatures": [{"sig": b64(signature)}]}, payload


def encoded(payload):
    return f"DSSEv1 {len(IN_TOTO)} {IN_TOTO} {len(payload)} ".encode() + payload


def _hashed(data):
    return {"algorithm": "sha256", "value": sha(data).hex()}


def hashed_record(payload, signature, pem):
    spec = {"data": {"hash": _hashed(payload)}, "signature": {"content": signature, "publicKey": {"content": b64(pem)}}}
    return dump({"apiVersion": "0.0.1", "kind": "hashedrekord", "spec": spec})


def dsse_record(signed, payload, pem):
    signatures = [{"signature": signed["signatures"][0]["sig"], "verifier": b64(pem)}]
    spec = {"envelopeHash": _hashed(dump(signed)), "payloadHash": _hashed(payload), "signatures": signatures}
    return dump({"apiVersion": "0.0.1", "kind": "dsse", "spec": spec})


def intoto_record(signed, payload, pem):
    spec = {"content": {"hash": _hashed(dump(signed)), "payloadHash": _hashed(payload)}, "publicKey": b64(pem)}
    return dump({"apiVersion": "0.0.1", "kind": "intoto", "spec": spec})


def tree(leaves, index):
    """The root, and the path of one leaf, by the recursive definition of RFC 6962."""
    if len(leaves) == 1:
        return sha(b"\0" + leaves[0]), []
    split = 1 << (len(leaves) - 1).bit_length() - 1
    (left, left_path), (right, right_path) = tree(leaves[:split], index), tree(leaves[split:], index - split)
    return sha(b"\1" + left + right), [*left_path, right] if index < split else [*right_path, left]


class Sigstore:
    def __init__(self):
        self.root = issue("root")
        self.fulcio = issue("fulcio", self.root)
        self.stamper = issue("stamper", self.root, purpose=x509.ExtendedKeyUsageOID.TIME_STAMPING)
        self.rekor, self.ctlog = new_key(), new_key()

    def identify(self, subject=SUBJECT, issuer=ISSUER, **options):
        """A certificate that was valid for ten minutes, an hour ago."""
        names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(subject)])
        claims = [
            _extension("1.3.6.1.4.1.57264.1.1", issuer.encode()),
            _extension("1.3.6.1.4.1.57264.1.2", b"push"),
            _extension("1.3.6.1.4.1.57264.1.8", b"\x0c" + _sized(issuer.encode(), 1)),
        ]
        options = {
            "purpose": CODE_SIGNING,
            "start": THEN,
            "life": timedelta(minutes=10),
            "sct_log": self.ctlog,
        } | options
        return issue("signer", self.fulcio, names, *claims, **options)

    def promise(self, body, moment=THEN + timedelta(seconds=5)):
        """As cosign writes it into an annotation."""
        log_id = sha(public_der(self.rekor)).hex()
        entry = {"body": b64(body), "integratedTime": int(moment.timestamp()), "logID": log_id, "logIndex": 7}
        return {"Payload": entry, "SignedEntryTimestamp": b64(sign(self.rekor, dump(entry)))}

    def entry(self, body, size=11, index=6, **when):
        promised, log_id = self.promise(body, **when), sha(public_der(self.rekor))
        root, path = tree([body if place == index else b"%d" % place for place in range(size)], index)
        note = f"log.example.com - 1\n{size}\n{b64(root)}\n"
        note += f"\n\u2014 log.example.com {b64(log_id[:4] + sign(self.rekor, note.encode()))}\n"
        proof = {"logIndex": str(index), "treeSize": str(size), "rootHash": b64(root), "hashes": list(map(b64, path))}
        return {
            "logIndex": "7",
            "logId": {"keyId": b64(log_id)},
            "kindVersion": {"kind": json.loads(body)["kind"], "version": json.loads(body)["apiVersion"]},
            "canonicalizedBody": b64(body),
            "integratedTime": str(promised["Payload"]["integratedTime"]),
            "inclusionPromise": {"signedEntryTimestamp": promised["SignedEntryTimestamp"]},
            "inclusionProof": proof | {"checkpoint": {"envelope": note}},
        }

    def bundle(self, holder, digest, kind=SIGNS, predicate=None, **placing):
        signed, payload = envelope(holder.key, digest, kind, predicate)
        entry = self.entry(dsse_record(signed, payload, holder.pem.encode()), **placing)
        material = {"certificate": {"rawBytes": b64(holder.der)}, "tlogEntries": [entry]}
        return {"mediaType": BUNDLE, "dsseEnvelope": signed, "verificationMaterial": material}

    def legacy(self, holder, digest):
        """The payload, and its layer's annotations."""
        payload = simple_payload(digest)
        signature = b64(sign(holder.key, payload))
        promised = self.promise(hashed_record(payload, signature, holder.pem.encode()))
        return payload, {"dev.cosignproject.cosign/signature": signature} | self.notes(holder, promised)

    def notes(self, holder, promised):
        return {
            "dev.sigstore.cosign/certificate": holder.pem,
            "dev.sigstore.cosign/chain": self.fulcio.pem + self.root.pem,
            "dev.sigstore.cosign/bundle": dump(promised).decode(),
        }

    def timestamp(self, message, folder, *flags):
        """An RFC 3161 response for the present moment, made by OpenSSL."""
        folder = Path(folder)
        files = {"crt": self.stamper.pem.encode(), "key": key_pem(self.stamper.key), "data": message, "serial": b"01\n"}
        files["cnf"] = (
            b"[tsa]\ndefault_tsa=t\n[t]\nserial=serial\nsigner_digest=sha256\ndefault_policy=1.2.3\ndigests=sha256\n"
            b"signer_cert=crt\nsigner_key=key\n"
        )
        for name, content in files.items():
            (folder / name).write_bytes(content)
        query = ["-query", "-data", "data", "-sha256", "-cert", "-out", "query"]
        for step in (query, ["-reply", "-config", "cnf", "-queryfile", "query", "-out", "reply", *flags]):
            subprocess.run(["openssl", "ts", *step], cwd=folder, check=True, capture_output=True)
        return (folder / "reply").read_bytes()

    def trusted_root(self):
        since = {"validFor": {"start": f"{NOW - timedelta(days=2):%FT%TZ}"}}

        def log(key):
            details = {"rawBytes": b64(public_der(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256", **since}
            names = {"baseUrl": "https://log.example.com", "hashAlgorithm": "SHA2_256"}
            return [{**names, "logId": {"keyId": b64(sha(public_der(key)))}, "publicKey": details}]

        def chain(*holders):
            certificates = {"certificates": [{"rawBytes": b64(each.der)} for each in holders]}
            subject = {"organization": "Test", "commonName": "root"}
            return [{"uri": "https://ca.example.com", "subject": subject, "certChain": certificates, **since}]

        return {
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": log(self.rekor),
            "ctlogs": log(self.ctlog),
            "certificateAuthorities": chain(self.fulcio, self.root),
            "timestampAuthorities": chain(self.stamper, self.root),
        }


def key_bundle(key, digest, kind=SIGNS, predicate=None):
    signed, _ = envelope(key, digest, kind, predicate)
    return {"mediaType": BUNDLE, "dsseEnvelope": signed, "verificationMaterial": {"publicKey": {"hint": "a"}}}


SCHEME, NOTARY_PAYLOAD = "io.cncf.notary.signingScheme", "application/vnd.cncf.notary.payload.v1+json"


def _raw_signature(key, message):
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(message, padding.PSS(padding.MGF1(hashes.SHA256()), 32), hashes.SHA256())
    return b"".join(number.to_bytes(32) for number in utils.decode_dss_signature(sign(key, message)))


def jws(chain, digest, **headers):
    def text(data):
        return urlsafe_b64encode(data).decode().rstrip("=")

    head = text(dump({"alg": "ES256", "cty": NOTARY_PAYLOAD, "crit": [SCHEME], SCHEME: "notary.x509"} | headers))
    payload = text(dump({"targetArtifact": {"digest": digest}}))
    signature = text(_raw_signature(chain[0].key, f"{head}.{payload}".encode()))
    header = {"x5c": [b64(each.der) for each in chain]}
    return dump({"protected": head, "payload": payload, "header": header, "signature": signature})


def cose(chain, digest, headers=None):
    head = cbor2.dumps({1: -7, 2: [SCHEME], 3: NOTARY_PAYLOAD, SCHEME: "notary.x509"} | (headers or {}))
    payload = dump({"targetArtifact": {"digest": digest}})
    signature = _raw_signature(chain[0].key, cbor2.dumps(["Signature1", head, b"", payload]))
    return cbor2.dumps(cbor2.CBORTag(18, [head, {33: [each.der for each in chain]}, payload, signature]))
