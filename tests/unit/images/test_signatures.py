"""One signature against one attestor, with no registry."""

import json
from base64 import b64decode, urlsafe_b64decode
from datetime import timedelta
from importlib.resources import files
from itertools import combinations

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from proxy.model.images import Repository, SignatureFormat, SignatureRead, Signer, SignerIdentity
from proxy.signatures.certificates import der_certificate
from proxy.signatures.docker_config import login_for, parse_docker_config
from proxy.signatures.layers import check_layer
from proxy.signatures.oci import Descriptor
from proxy.signatures.reading import Rejected
from proxy.signatures.trusted_root import parse_trusted_root
from tests.support import signing
from tests.support.bundles import DIGEST, FORGERIES, OTHER
from tests.support.pki import new_key
from tests.support.signing import CODE_SIGNING, ISSUER, NOW, SCHEME, SUBJECT, b64, dump, issue, public_pem

KEYLESS = Signer(identities=(SignerIdentity(SUBJECT, ISSUER),), log_url="")
LEGACY, BUNDLE, NOTARY = SignatureFormat.LEGACY, SignatureFormat.BUNDLE, SignatureFormat.NOTARY


def objection(sigstore, form, content, signer=KEYLESS, annotations=None, kind="", media_type=""):
    read = SignatureRead(Repository("r", "p"), DIGEST, (form,), signer, kind)
    layer = Descriptor(OTHER, 0, media_type, annotations=annotations or {})
    try:
        check_layer(
            read, form, layer, content if type(content) is bytes else dump(content), dump(sigstore.trusted_root())
        )
    except Rejected as error:
        return error.reason
    return ""


@pytest.mark.parametrize("name", FORGERIES)
def test_a_bundle_must_pass_every_check(sigstore, name):
    forge, reason = FORGERIES[name]
    found = objection(sigstore, BUNDLE, forge(sigstore))
    assert reason in found if reason else found == ""


def test_a_proof_holds_at_each_place_of_trees_of_each_size(sigstore):
    holder = sigstore.identify()
    for index, size in combinations(range(9), 2):
        assert objection(sigstore, BUNDLE, sigstore.bundle(holder, DIGEST, size=size, index=index)) == ""


@pytest.mark.parametrize(
    ("identity", "extensions", "reason"),
    [
        (SignerIdentity("https://ci.example.com/*", "https://*", wildcards=True), (), ""),
        (SignerIdentity("https://ci.example.com/*"), (), "subject mismatch"),
        (SignerIdentity(subject_regexp="/acme/", issuer_regexp="^https://issuer"), (), ""),
        (SignerIdentity(subject_regexp="^https://other"), (), "subject mismatch"),
        (SignerIdentity(SUBJECT, issuer_regexp="other"), (), "issuer mismatch"),
        (SignerIdentity(SUBJECT), (("githubWorkflowTrigger", "pu*"),), ""),
        (SignerIdentity(SUBJECT), (("githubWorkflowTrigger", "release"),), "extension mismatch"),
    ],
)
def test_identity_patterns_are_applied(sigstore, identity, extensions, reason):
    payload, notes = sigstore.legacy(sigstore.identify(), DIGEST)
    signer = KEYLESS._replace(identities=(identity,), extensions=extensions)
    assert objection(sigstore, LEGACY, payload, signer, notes) == reason


@pytest.mark.parametrize("part", ["payload", "signature", "certificate"])
def test_a_true_log_entry_for_something_else_proves_nothing(sigstore, part):
    holder = sigstore.identify()
    payload, notes = sigstore.legacy(holder, DIGEST)
    logged = {"payload": payload, "signature": notes["dev.cosignproject.cosign/signature"], "pem": holder.pem.encode()}
    logged |= {
        "payload": {"payload": b"other"},
        "signature": {"signature": b64(signing.sign(holder.key, payload))},
        "certificate": {"pem": sigstore.identify(key=holder.key).pem.encode()},
    }[part]
    notes |= sigstore.notes(holder, sigstore.promise(signing.hashed_record(**logged)))
    assert objection(sigstore, LEGACY, payload, annotations=notes) == "the log entry is for another signature"


@pytest.mark.parametrize("record", [signing.intoto_record, signing.dsse_record])
def test_a_legacy_attestation_is_bound_to_its_log_entry(sigstore, record):
    holder = sigstore.identify()
    (signed, payload), (again, _) = (signing.envelope(holder.key, DIGEST, "scan") for _ in range(2))
    notes = sigstore.notes(holder, sigstore.promise(record(signed, payload, holder.pem.encode())))
    assert objection(sigstore, LEGACY, signed, annotations=notes, kind="scan") == ""
    assert "another signature" in objection(sigstore, LEGACY, again, annotations=notes, kind="scan")


@pytest.mark.parametrize(
    ("make", "hashing"),
    [
        (lambda: rsa.generate_private_key(65537, 2048), hashes.SHA512()),
        (ed25519.Ed25519PrivateKey.generate, hashes.SHA256()),
        (lambda: ec.generate_private_key(ec.SECP384R1()), hashes.SHA256()),
    ],
)
def test_each_kind_of_key(sigstore, make, hashing):
    key, payload = make(), signing.simple_payload(DIGEST)
    notes = {"dev.cosignproject.cosign/signature": b64(signing.sign(key, payload, hashing))}
    signer = Signer(public_pem(key).replace("\n", " "), hashing.name, ignores_log=True)
    assert objection(sigstore, LEGACY, payload, signer, notes) == ""
    assert "another key" in objection(sigstore, LEGACY, payload + b" ", signer, notes)


def test_a_leaf_cannot_issue_certificates(sigstore):
    leaf = issue("leaf", sigstore.root, purpose=CODE_SIGNING)
    forged = issue("forged", leaf, purpose=CODE_SIGNING)
    found = objection(sigstore, NOTARY, signing.jws([forged, leaf], DIGEST), Signer(roots=sigstore.root.pem))
    assert "trusted authority" in found


def test_a_certificate_whose_name_is_malformed(sigstore):
    der = sigstore.identify().der.replace(b"\x0c\x06signer", b"\x40\x06signer")
    with pytest.raises(Rejected, match="a certificate is malformed"):
        der_certificate(der)


def test_notary(sigstore):
    chain, signer = (
        [issue("leaf", sigstore.fulcio, purpose=CODE_SIGNING), sigstore.fulcio],
        Signer(roots=sigstore.root.pem),
    )
    with_rsa = [issue("rsa", sigstore.root, purpose=CODE_SIGNING, key=rsa.generate_private_key(65537, 2048))]
    for_servers = [issue("tls", sigstore.root, purpose=x509.ExtendedKeyUsageOID.SERVER_AUTH)]
    stranger, past = issue("stranger", purpose=CODE_SIGNING), NOW - timedelta(days=1)
    expiry = "io.cncf.notary.expiry"
    for content, reason in [
        (signing.jws(chain, DIGEST), ""),
        (signing.cose(chain, DIGEST), ""),
        (signing.jws(with_rsa, DIGEST, alg="PS256"), ""),
        (signing.cose(with_rsa, DIGEST, {1: -37}), ""),
        (signing.jws(chain, OTHER), "another image"),
        (signing.cose(chain, OTHER), "another image"),
        (signing.jws(chain, DIGEST, alg="none"), "does not fit"),
        (signing.jws(chain, DIGEST, crit=[SCHEME, "plugin"]), "critical headers"),
        (signing.cose(chain, DIGEST, {2: [SCHEME, 99]}), "critical headers"),
        (signing.jws(chain, DIGEST, **{expiry: past.isoformat()}), "has expired"),
        (signing.cose(chain, DIGEST, {expiry: past}), "has expired"),
        (signing.jws([chain[0]._replace(key=new_key()), chain[1]], DIGEST), "is invalid"),
        (signing.jws([stranger], DIGEST), "trusted authority"),
        (signing.jws(for_servers, DIGEST), "signing code"),
        (b"\xd2\x84" + b"\x81" * 5000, "malformed"),
    ]:
        found = objection(
            sigstore, NOTARY, content, signer, media_type="" if content[:1] == b"{" else "application/cose"
        )
        assert reason in found if reason else found == ""
    assert objection(sigstore, NOTARY, signing.jws([stranger], DIGEST), Signer(roots=stranger.pem)) == ""


def test_timestamps(sigstore, tmp_path):
    holder = sigstore.identify(start=NOW - timedelta(minutes=1), life=timedelta(days=1))
    signer = KEYLESS._replace(ignores_log=True, timestamp_chain=sigstore.stamper.pem + sigstore.root.pem)
    payload, notes = sigstore.legacy(holder, DIGEST)
    signature = b64decode(notes["dev.cosignproject.cosign/signature"])
    for stamped, reason in (
        (signature, ""),
        (b"other", "the signature has no timestamp from the attestor's authority"),
    ):
        stamp = dump({"SignedRFC3161Timestamp": b64(sigstore.timestamp(stamped, tmp_path))}).decode()
        assert (
            objection(sigstore, LEGACY, payload, signer, notes | {"dev.sigstore.cosign/rfc3161timestamp": stamp})
            == reason
        )
    signer, envelope = signer._replace(roots=sigstore.fulcio.pem), json.loads(signing.jws([holder], DIGEST))
    assert "timestamp" in objection(sigstore, NOTARY, envelope, signer)
    token = sigstore.timestamp(urlsafe_b64decode(envelope["signature"] + "=="), tmp_path, "-token_out")
    envelope["header"]["io.cncf.notary.timestampSignature"] = b64(token)
    assert objection(sigstore, NOTARY, envelope, signer) == ""


def test_the_shipped_root_is_that_of_the_public_sigstore():
    root = parse_trusted_root((files("proxy.signatures") / "public_root/trusted_root.json").read_bytes())
    assert root.logs[0].log_id.hex() == "c0d23d6ad406973f9559f3ba2d1ca01f84147d8ffc5b8445c224f98b9591801d"
    assert root.authorities[-1].certificates[-1].subject.rfc4514_string() == "CN=sigstore,O=sigstore.dev"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_login_is_for_its_very_host(encoding):
    auths = {
        "https://index.docker.io/v1/": {"auth": b64(b"hub:a:b")},
        "Registry.example.com": {"username": "all", "password": "x"},
        "registry.example.com/team": {"username": "team", "password": "x"},
    }
    logins = parse_docker_config(json.dumps({"auths": auths}).encode(encoding))
    assert login_for(logins, "index.docker.io", "library/a")[:2] == ("hub", "a:b")
    assert [login_for(logins, "registry.example.com", path).username for path in ("team/a", "teams/a")] == [
        "team",
        "all",
    ]
    for host in ("registry.example.com.evil.test", "evil-registry.example.com", "registry.example.com:5000"):
        assert login_for(logins, host, "team/a") is None
