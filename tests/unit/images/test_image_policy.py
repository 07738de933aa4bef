"""ImageValidatingPolicy, `image.GetMetadata`, TUF and the offline commands."""

import asyncio
import subprocess
import sys
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from proxy.documents.files import InputError
from proxy.model.rule import Phase
from tests.support import reviews, signing
from tests.support.engine import problems_of
from tests.support.offline import command, write
from tests.support.pki import new_key
from tests.support.registry import SCAN, cosign_key, image_policy, image_rig, pod_of, verifying, with_key
from tests.support.signing import NOW, b64, dump, public_pem, sha

KEYLESS = {"identities": [{"subject": signing.SUBJECT, "issuer": signing.ISSUER}]}


async def test_both_formats_are_found_and_selected_images_are_pinned(rig, registry, key):
    legacy, bundled = registry.signed("legacy", key), registry.push("bundled")
    registry.refer("bundled", bundled, signing.BUNDLE, signing.key_bundle(key, bundled))
    registry.push("unsigned")
    rig.use(image_policy(f"{registry.host}/*", {"ci": cosign_key(key)}, failurePolicy="Ignore"))
    done = await rig.admit(reviews.pod(image=f"{registry.host}/legacy:v1"))
    assert done.allowed and len(registry.calls) == 3
    done = await rig.admit(pod_of(f"{registry.host}/legacy:v1", f"{registry.host}/bundled:v1", "other.example/a"))
    assert done.allowed and [each.partition("@")[2] for each in done.images] == [legacy, bundled, ""]
    for image, reason in (("unsigned:v1", "attestors.ci: no signatures found"), ("legacy:v2", "no such tag")):
        done = await rig.admit(reviews.deployment(pod_of(f"{registry.host}/{image}")))
        assert not done.allowed and reason in done.message


async def test_a_tag_that_was_pushed_or_moved_after_a_denial_is_pinned_at_once(rig, registry, key):
    rig.use(image_policy(f"{registry.host}/*", {"ci": cosign_key(key)}))
    pod = pod_of(f"{registry.host}/app:v1")
    assert "no such tag" in (await rig.admit(pod)).message
    registry.push("app", User="0")
    assert "no signatures found" in (await rig.admit(pod)).message
    digest = registry.signed("app", key)
    done = await rig.admit(pod)
    assert done.allowed and done.images == [f"{registry.host}/app:v1@{digest}"]


async def test_required_and_verify_digest(rig, registry, key):
    registry.signed("app", key), registry.push("init")
    image, glob = f"{registry.host}/app:v1", f"{registry.host}/*"
    with_init = pod_of(image, initContainers=[{"name": "init", "image": f"{registry.host}/init:v1"}])
    rig.use(image_policy(glob, {"ci": cosign_key(key)}))
    assert "is not verified: no validation checks" in (await rig.admit(with_init)).message
    assert "does not have a digest" in (await rig.admit(pod_of(image), phases=(Phase.VALIDATE,))).message
    off = dict.fromkeys(("required", "verifyDigest", "mutateDigest"), False)
    rig.use(image_policy(glob, {"ci": cosign_key(key)}, validationConfigurations=off))
    done = await rig.admit(with_init)
    assert done.allowed and done.object == with_init


async def test_a_payload_is_never_an_unverified_one(rig, registry, key):
    for name, signer in (("good", key), ("forged", new_key())):
        registry.attest(name, registry.push(name), signer, {"critical": 0})
    registry.refer("forged", registry.tags["forged", "v1"], "sbom", {"critical": 0})
    attestations = [{"name": "scan", "intoto": {"type": SCAN}}, {"name": "sbom", "referrer": {"type": "sbom"}}]
    for path, name, allowed in (
        ("scan).predicate", "good", True),
        ("scan).predicate", "forged", False),
        ("sbom)", "forged", False),
    ):
        expression = f"images.containers.all(image, extractPayload(image, attestations.{path}.critical == 0)"
        rig.use(
            image_policy("*", {"ci": cosign_key(key)}, expression, attestations=attestations, failurePolicy="Ignore")
        )
        assert (await rig.admit(pod_of(f"{registry.host}/{name}:v1"))).allowed is allowed


async def test_expressions_give_keys_images_and_the_selection(rig, registry, key):
    digest = registry.signed("app", key)
    attestor = {"cosign": {"key": {"expression": "variables.key"}, "ctlog": {"insecureIgnoreTlog": True}}}
    policy = image_policy(
        "",
        {"ci": attestor},
        "images.extra.all(i, verifyImageSignatures(i, [attestors.ci]) == 1 && getImageData(i).config.name == 'app')",
        matchImageReferences=[{"expression": "image(ref).repository() == 'app'"}],
        images=[{"name": "extra", "expression": "[object.spec.extra, 'other']"}],
        variables=[{"name": "key", "expression": "object.spec.key"}],
        failurePolicy="Ignore",
    )
    rig.use(policy)
    for text, allowed in ((public_pem(key), True), (public_pem(new_key()), False), ("", False)):
        assert (await rig.admit(reviews.pod(extra=f"{registry.host}/app@{digest}", key=text))).allowed is allowed


async def test_a_digest_of_a_private_image_may_enter_a_patch_from_cel(rig, registry):
    digest, rules = registry.push("app"), image_policy("", {})["spec"]["matchConstraints"]
    for member, image in (("resolvedImage", f"{registry.host}/app:v1@{digest}"), ("config.name", None)):
        value = f"image.GetMetadata(object.spec.containers[0].image).{member}"
        patch = {"expression": f"[JSONPatch{{op: 'add', path: '/spec/containers/0/image', value: {value}}}]"}
        spec = {"matchConstraints": rules, "mutations": [{"patchType": "JSONPatch", "jsonPatch": patch}]}
        rig.use(
            {"apiVersion": "policies.kyverno.io/v1", "kind": "MutatingPolicy", "metadata": {"name": "a"}, "spec": spec}
        )
        done = await rig.admit(pod_of(f"{registry.host}/app:v1"))
        assert (done.images[0] if done.allowed else None) == image


def tuf_repository(trusted_root):
    signer = ed25519.Ed25519PrivateKey.generate()
    owner = {
        "keytype": "ed25519",
        "scheme": "ed25519",
        "keyval": {"public": signer.public_key().public_bytes_raw().hex()},
    }
    files, keyid = {"targets/trusted_root.json": trusted_root}, sha(dump(owner)).hex()

    def role(name, **body):
        body |= {"_type": name, "spec_version": "1.0", "version": 1, "expires": f"{NOW + timedelta(days=1):%FT%TZ}"}
        files[f"{name}.json"] = dump(
            {"signed": body, "signatures": [{"keyid": keyid, "sig": signer.sign(dump(body)).hex()}]}
        )
        return {f"{name}.json": {"version": 1}}

    roles = {name: {"keyids": [keyid], "threshold": 1} for name in ("root", "targets", "snapshot", "timestamp")}
    role("root", keys={keyid: owner}, roles=roles, consistent_snapshot=False)
    target = {"length": len(trusted_root), "hashes": {"sha256": sha(trusted_root).hex()}}
    role("timestamp", meta=role("snapshot", meta=role("targets", targets={"trusted_root.json": target})))
    return files


@pytest.fixture
def mirror(registry, sigstore):
    """The registry also serves TUF, and has the keyless image `app`."""
    files, digest = tuf_repository(dump(sigstore.trusted_root())), registry.push("app")
    registry.before = lambda call: call.path[5:] in files and not call.reply(files[call.path[5:]])
    registry.refer("app", digest, signing.BUNDLE, sigstore.bundle(sigstore.identify(), digest))
    return files


async def test_a_policys_tuf_mirror_must_follow_from_its_root(rig, registry, mirror):
    for root, allowed in ((mirror["root.json"], True), (tuf_repository(b"")["root.json"], False)):
        tuf = {"mirror": f"{registry.url}/tuf", "root": {"data": b64(root)}}
        rig.use(image_policy("*", {"ci": {"cosign": {"keyless": KEYLESS, "tuf": tuf}}}, failurePolicy="Ignore"))
        assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed is allowed


async def test_the_operators_root_is_refreshed_outside_any_review(registry, mirror, tmp_path):
    (tmp_path / "root.json").write_bytes(mirror["root.json"])
    async with image_rig(registry.url, tuf_mirror=f"{registry.url}/tuf", tuf_root=tmp_path / "root.json") as rig:
        rig.use(image_policy("*", {"ci": {"cosign": {"keyless": KEYLESS}}}))
        assert not (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed
        assert not any("/tuf" in call for call in registry.calls)
        rig.registries.tidy()
        async with asyncio.timeout(60):
            while not (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed:
                await asyncio.sleep(0.1)


@pytest.mark.parametrize("setting", ["trusted_root", "registry_credentials"])
async def test_a_bad_file_stops_the_start(tmp_path, setting):
    path = tmp_path / "bad.json"
    path.write_text("[]")
    with pytest.raises(InputError, match=r"bad\.json: .* is malformed"):
        async with image_rig(**{setting: path if setting == "trusted_root" else (path,)}):
            pass


@pytest.mark.parametrize(
    ("cosign", "namespace", "cause"),
    [
        ({"key": {"kms": "gcpkms://a"}}, "", "KMS keys are not supported"),
        ({"keyless": {"identities": []}}, "", "at least one identity"),
        ({"keyless": KEYLESS, "tuf": {"mirror": "https://a.example"}}, "team", "cannot name a TUF repository"),
        ({"keyless": KEYLESS, "source": {"PullSecrets": [{"name": "a"}]}}, "team", "cannot read Secrets"),
    ],
)
def test_mistakes_are_refused_at_load(cosign, namespace, cause):
    (problem,) = problems_of(image_policy("*", {"ci": {"cosign": cosign}}, namespace=namespace))
    assert cause in problem


def test_a_process_that_verifies_nothing_loads_nothing_for_it():
    code = "import sys, proxy.app.assembly, proxy.policy.classic.policy, proxy.policy.cel.kyverno_policy"
    done = subprocess.run([sys.executable, "-c", f"{code}; print(*sys.modules)"], capture_output=True, text=True)
    loaded = set(done.stdout.split())
    assert "proxy.lookups.registry.on_demand" in loaded
    assert not loaded & {"proxy.signatures", "proxy.model.images", "proxy.policy.images", "cbor2", "tuf"}


def test_offline_commands_call_only_with_the_flag_and_explain_each_signature(registry, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    registry.sign("app", registry.signed("app", new_key()), key)
    write("p.yaml", verifying(f"{registry.host}/*", with_key(key)))
    write("r.yaml", pod_of(f"{registry.host}/app:v1"))
    row = {"policy": "rules", "rule": "check", "kind": "Pod", "resources": ["web"], "result": "pass"}
    write("kyverno-test.yaml", {"name": "t", "policies": ["p.yaml"], "resources": ["r.yaml"], "results": [row]})
    flags = ("--allow-egress", registry.url, "--rule-timeout", "60s")
    done = command("apply", "p.yaml", "-r", "r.yaml", *flags)
    assert done.status == 1 and "without --registry" in done.out
    assert command("test", ".", *flags).status == 1 and registry.calls == []
    done = command("apply", "p.yaml", "-r", "r.yaml", "--registry", "--explain", *flags)
    assert done.status == 0 and "pass: 1, fail: 0" in done.out
    assert (
        done.out.count("does not count: the signature was made with another key")
        == done.out.count("format counts")
        == 1
    )
    assert command("test", ".", "--registry", *flags).status == 0
