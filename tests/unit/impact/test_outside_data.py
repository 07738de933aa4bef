"""Rules that go through the whole request, or read a registry."""

import pytest

from tests.support.offline import pod
from tests.support.pki import new_key
from tests.support.registry import Registry, cosign_key, image_policy, verifying, with_key
from tests.support.reviews import pod as pod_with
from tests.unit.impact.makers import denies_if


@pytest.mark.parametrize("members", ["request.*", "values(request)", "(request | *)"])
def test_a_wildcard_over_the_request_reads_the_requester(impact, members):
    by_alice = denies_if(f"{{{{ contains(({members})[].username, 'alice') }}}}", True)
    assert impact([by_alice], objects=[pod("web")]).totals == {"cannot tell": 1}


@pytest.mark.parametrize("kind", ["classic", "cel"])
def test_a_registry_is_read_only_when_asked(impact, kind, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "none"))
    key = new_key()
    with Registry() as registry:
        digests = {"signed": registry.signed("signed", key), "unsigned": registry.push("unsigned")}
        pods = [pod_with(name, image=f"{registry.host}/{name}:v1@{digest}") for name, digest in digests.items()]
        pattern, allowed = f"{registry.host}/*", f"--allow-egress={registry.url}"
        policy = (
            verifying(pattern, with_key(key)) if kind == "classic" else image_policy(pattern, {"ci": cosign_key(key)})
        )
        assert impact([policy], allowed, objects=pods).totals == {"cannot tell": 2}
        assert not registry.requests
        found = impact([policy], allowed, "--registry", objects=pods)
    assert (found.of("newly refused"), found["judgedShare"]) == (["unsigned"], 1)
    assert impact([policy], allowed, "--registry", objects=pods).totals == {"cannot tell": 2}
