"""Targets for what a registry can send. Each may raise Rejected, and nothing else."""

from contextlib import suppress
from functools import cache

from proxy.model.images import Repository, SignatureFormat, SignatureRead, Signer, SignerIdentity
from proxy.signatures import notary, oci
from proxy.signatures.certificates import der_certificate, signing_chain
from proxy.signatures.cosign_formats import LogEntry, parse_bundle
from proxy.signatures.docker_config import parse_docker_config
from proxy.signatures.identity import check_identity
from proxy.signatures.layers import check_layer
from proxy.signatures.log_records import check_record, parse_search_reply
from proxy.signatures.reading import Rejected, json_object, reading
from proxy.signatures.sct import check_sct
from proxy.signatures.trusted_root import parse_trusted_root
from tests.support import signing
from tests.support.bundles import DIGEST, FORGERIES
from tests.support.signing import NOW, THEN, b64, dump

SIGSTORE = signing.Sigstore()
HOLDER = SIGSTORE.identify()
ROOT = dump(SIGSTORE.trusted_root())
KEYLESS = Signer(identities=(SignerIdentity(signing.SUBJECT, signing.ISSUER),))


def _check(form, content, annotations=None, kind=""):
    read = SignatureRead(Repository("r", "p"), DIGEST, (form,), KEYLESS, kind)
    check_layer(read, form, oci.Descriptor(DIGEST, annotations=annotations or {}), content, ROOT)


def manifest(data):
    with suppress(Rejected):
        oci.default_platform(oci.parse_manifest(data))


def manifest_seeds():
    entry = {"digest": DIGEST, "size": 1, "annotations": {"a": "b"}, "platform": {"os": "linux"}}
    image = {"config": entry, "layers": [entry], "subject": entry, "artifactType": "a"}
    return [dump({"schemaVersion": 2, **each}) for each in (image, {"manifests": [entry]})]


def legacy(data):
    with suppress(Rejected):
        with reading("the input"):
            root = json_object(data)
            notes = {name: root["notes"][name].text() for name in root["notes"].mapping()}
            if root["entry"]:
                notes["dev.sigstore.cosign/bundle"] = dump(root["entry"].value).decode()
            layer, kind = dump(root["layer"].value), root["kind"].text()
        _check(SignatureFormat.LEGACY, layer, notes, kind)


def legacy_seeds():
    payload, notes = SIGSTORE.legacy(HOLDER, DIGEST)
    signed, statement = signing.envelope(HOLDER.key, DIGEST, "scan")
    entry = SIGSTORE.promise(signing.intoto_record(signed, statement, HOLDER.pem.encode()))
    attestation = {"layer": signed, "notes": {"dev.sigstore.cosign/certificate": HOLDER.pem}, "entry": entry}
    return [dump({"layer": json_object(payload).value, "notes": notes}), dump(attestation | {"kind": "scan"})]


def bundle(data):
    with suppress(Rejected):
        _check(SignatureFormat.BUNDLE, data)


def bundle_seeds():
    return [dump(forge(SIGSTORE)) for forge, _ in FORGERIES.values()]


@cache
def _sound_signature():
    return parse_bundle(dump(SIGSTORE.bundle(HOLDER, DIGEST)))


def log_record(data):
    """A change to a record breaks the log's signature, so the other targets never get this far."""
    with suppress(Rejected):
        check_record(LogEntry(data, b"", 0, 0, b""), _sound_signature(), HOLDER.key.public_key(), DIGEST)
    with suppress(Rejected):
        parse_search_reply(data)


def log_record_seeds():
    (signed, payload), pem = signing.envelope(HOLDER.key, DIGEST), HOLDER.pem.encode()
    signature = {"content": "AA==", "verifier": {"x509Certificate": {"rawBytes": b64(HOLDER.der)}}}
    second = {"hashedRekordV002": {"data": {"algorithm": "SHA2_256", "digest": "AA=="}, "signature": signature}}
    found = SIGSTORE.promise(b"{}")["Payload"] | {"verification": {"signedEntryTimestamp": "AA=="}}
    return [
        *(record(signed, payload, pem) for record in (signing.dsse_record, signing.intoto_record)),
        signing.hashed_record(payload, "AA==", signing.public_pem(HOLDER.key).encode()),
        dump({"apiVersion": "0.0.2", "kind": "hashedrekord", "spec": second}),
        dump([{"uuid": found}]),
    ]


def notary_envelope(data):
    with suppress(Rejected):
        notary.verify(data, "" if data[:1] == b"{" else notary.COSE, DIGEST, Signer(roots=SIGSTORE.root.pem), NOW)


def notary_seeds():
    chain = [signing.issue("leaf", SIGSTORE.root, purpose=signing.CODE_SIGNING)]
    return [signing.jws(chain, DIGEST), signing.cose(chain, DIGEST), signing.cose(chain, DIGEST, {"a": NOW})]


def certificate(data):
    try:
        leaf = der_certificate(data)
    except Rejected:
        return
    with suppress(Rejected):
        check_identity(leaf, KEYLESS.identities, [("githubWorkflowTrigger", "push")])
    with suppress(Rejected), reading("the certificate's timestamp"):
        check_sct([leaf, SIGSTORE.fulcio.certificate], parse_trusted_root(ROOT).certificate_logs)
    with suppress(Rejected):
        signing_chain(leaf, [leaf, SIGSTORE.fulcio.certificate], [SIGSTORE.root.certificate], THEN)


def certificate_seeds():
    return [HOLDER.der, SIGSTORE.fulcio.der]


def trust_file(data):
    for parse in (parse_trusted_root, parse_docker_config):
        with suppress(Rejected):
            parse(data)


def trust_file_seeds():
    return [ROOT, dump({"auths": {"https://r.example/v1/": {"auth": b64(b"a:b"), "identitytoken": "c"}}})]
