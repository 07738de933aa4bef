"""Our verdicts on bundles beside those of sigstore-python, which is given its trusted root and so calls nobody."""

import socket

import pytest

from tests.support.bundles import DIGEST, FORGERIES, MANIFEST
from tests.support.signing import ISSUER, SUBJECT, dump
from tests.unit.images.test_signatures import BUNDLE, objection

pytestmark = pytest.mark.slow


def oracle_accepts(bundle, root_file):
    from sigstore.errors import Error
    from sigstore.models import Bundle, TrustedRoot
    from sigstore.verify import Verifier, policy

    verifier = Verifier(trusted_root=TrustedRoot.from_file(str(root_file)))
    identity = policy.Identity(identity=SUBJECT, issuer=ISSUER)
    try:
        parsed = Bundle.from_json(dump(bundle))
        if "messageSignature" in bundle:
            verifier.verify_artifact(MANIFEST, parsed, identity)
            return True
        _, statement = verifier.verify_dsse(parsed, identity)
    except (Error, ValueError):
        return False
    return DIGEST.partition(":")[2].encode() in statement  # It leaves the subject to its caller.


@pytest.mark.parametrize("name", FORGERIES)
def test_we_agree_with_sigstore_python(sigstore, name, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("the oracle must stay offline"))
    forge, reason = FORGERIES[name]
    bundle = forge(sigstore)
    (tmp_path / "root.json").write_bytes(dump(sigstore.trusted_root()))
    assert oracle_accepts(bundle, tmp_path / "root.json") == (not objection(sigstore, BUNDLE, bundle)) == (not reason)
