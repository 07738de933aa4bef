"""Keyless bundles, sound and forged. Each has a part of our reason to refuse it, which is empty for a sound one."""

from base64 import b64decode
from datetime import timedelta
from tempfile import TemporaryDirectory

from cryptography import x509

from tests.support import signing
from tests.support.pki import new_key
from tests.support.signing import NOW, THEN, Sigstore, b64, sha

MANIFEST = b"the manifest"
DIGEST, OTHER = f"sha256:{sha(MANIFEST).hex()}", f"sha256:{'b' * 64}"


def _sound(sigstore, **identity):
    return sigstore.bundle(sigstore.identify(**identity), DIGEST)


def _entry(bundle):
    return bundle["verificationMaterial"]["tlogEntries"][0]


def _edited(edit):
    def forge(sigstore):
        bundle = _sound(sigstore)
        edit(_entry(bundle), _entry(_sound(sigstore)), bundle)
        return bundle

    return forge


def _over_manifest(content):
    def forge(sigstore):
        holder = sigstore.identify()
        signature = b64(signing.sign(holder.key, content))
        entry = sigstore.entry(signing.hashed_record(content, signature, holder.pem.encode()))
        message = {"messageDigest": {"algorithm": "SHA2_256", "digest": b64(sha(content))}, "signature": signature}
        material = {"certificate": {"rawBytes": b64(holder.der)}, "tlogEntries": [entry]}
        return {"mediaType": signing.BUNDLE, "messageSignature": message, "verificationMaterial": material}

    return forge


def _in_rekor_2(logged=None, stamped=None):
    """Its log makes no promise, so the time comes from a timestamp authority."""

    def forge(sigstore):
        holder = sigstore.identify(start=NOW - timedelta(minutes=1), life=timedelta(days=1))
        signed, payload = signing.envelope(holder.key, DIGEST)
        signature = signed["signatures"][0]["sig"]
        verifier = {"keyDetails": "PKIX_ECDSA_P256_SHA_256", "x509Certificate": {"rawBytes": b64(holder.der)}}
        data = {"algorithm": "SHA2_256", "digest": b64(sha(logged or signing.encoded(payload)))}
        spec = {"hashedRekordV002": {"data": data, "signature": {"content": signature, "verifier": verifier}}}
        entry = sigstore.entry(signing.dump({"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": spec}))
        del entry["inclusionPromise"], entry["integratedTime"]
        with TemporaryDirectory() as folder:
            stamp = {"signedTimestamp": b64(sigstore.timestamp(stamped or b64decode(signature), folder))}
        material = {"certificate": {"rawBytes": b64(holder.der)}, "tlogEntries": [entry]}
        material["timestampVerificationData"] = {"rfc3161Timestamps": [stamp]}
        return {"mediaType": signing.BUNDLE, "dsseEnvelope": signed, "verificationMaterial": material}

    return forge


def _with_another(part):
    def forge(sigstore):
        impostor = Sigstore()
        for kept in {"fulcio", "rekor", "ctlog"} - {part}:
            setattr(impostor, kept, getattr(sigstore, kept))
        return _sound(impostor)

    return forge


def _unsigned_checkpoint(entry, other, _):
    note, stolen = (each["inclusionProof"]["checkpoint"]["envelope"].split("\n\n") for each in (entry, other))
    entry["inclusionProof"]["checkpoint"]["envelope"] = f"{note[0]}\n\n{stolen[1]}"


def _in_proof(**fields):
    return _edited(lambda entry, *_: entry["inclusionProof"].update(fields))


FORGERIES = {
    "sound": (_sound, ""),
    "sound, over the manifest": (_over_manifest(MANIFEST), ""),
    "sound, in Rekor 2": (_in_rekor_2(), ""),
    "in Rekor 2 for something else": (_in_rekor_2(logged=b"other"), "another signature"),
    "with another's timestamp": (_in_rekor_2(stamped=b"other"), "no time is proven"),
    "over another manifest": (_over_manifest(b"other"), "is invalid"),
    "for another image": (lambda sigstore: sigstore.bundle(sigstore.identify(), OTHER), "another image"),
    "by a stranger": (lambda sigstore: _sound(sigstore, subject="https://ci.example.com/x"), "subject mismatch"),
    "from another issuer": (lambda sigstore: _sound(sigstore, issuer="https://x.example.com"), "issuer mismatch"),
    "with another key": (
        lambda sigstore: sigstore.bundle(sigstore.identify()._replace(key=new_key()), DIGEST),
        "invalid",
    ),
    "with no SCT": (lambda sigstore: _sound(sigstore, sct_log=None), "no signed certificate timestamp"),
    "for a server": (lambda sigstore: _sound(sigstore, purpose=x509.ExtendedKeyUsageOID.SERVER_AUTH), "signing code"),
    "logged too late": (lambda sigstore: sigstore.bundle(sigstore.identify(), DIGEST, moment=NOW), "was not valid"),
    "logged too early": (
        lambda sigstore: sigstore.bundle(sigstore.identify(), DIGEST, moment=THEN - timedelta(minutes=1)),
        "was not valid",
    ),
    "of another authority": (_with_another("fulcio"), "trusted authority"),
    "of another log": (_with_another("rekor"), "not trusted"),
    "of another certificate log": (_with_another("ctlog"), "no trusted certificate log"),
    "with another's entry": (_edited(lambda entry, other, _: entry.update(other)), "another signature"),
    "with a moved time": (
        _edited(lambda entry, *_: entry.update(integratedTime=str(int(entry["integratedTime"]) + 1))),
        "did not sign the entry",
    ),
    "with no promise": (_edited(lambda entry, *_: entry.pop("inclusionPromise")), "no time is proven"),
    "with no proof": (_edited(lambda entry, *_: entry.pop("inclusionProof")), "lacks the proof"),
    "with no entry": (_edited(lambda *parts: parts[2]["verificationMaterial"].update(tlogEntries=[])), "not in the"),
    "at another index": (_in_proof(logIndex="5"), "proof is wrong"),
    "past the tree's end": (_in_proof(logIndex="11"), "proof is wrong"),
    "with a short path": (_edited(lambda entry, *_: entry["inclusionProof"]["hashes"].pop()), "proof is wrong"),
    "with another checkpoint": (
        _edited(
            lambda entry, other, _: entry["inclusionProof"].update(checkpoint=other["inclusionProof"]["checkpoint"])
        ),
        "another tree",
    ),
    "with an unsigned checkpoint": (_edited(_unsigned_checkpoint), "did not sign the checkpoint"),
    "of an unknown version": (_edited(lambda *parts: parts[2].update(mediaType="other")), "unknown version"),
}
