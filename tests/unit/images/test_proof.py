"""Ways in which an image might get in without its proof."""

import json

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes

from proxy.lookups.registry import watched_file
from proxy.model.images import Signer
from proxy.model.rule import Phase
from tests.support import signing
from tests.support.bundles import DIGEST
from tests.support.engine import problems_of
from tests.support.pki import new_key
from tests.support.registry import SCAN, cosign_key, image_policy, image_rig, pod_of, verifying, with_key
from tests.support.signing import CODE_SIGNING, b64, issue, public_pem
from tests.unit.images.test_registry_client import IGNORING, answering, config_for, paper  # noqa: F401
from tests.unit.images.test_signatures import LEGACY, NOTARY, objection

MUTATION = (Phase.MUTATE,)
SIGNATURE, LOG_ENTRY = "dev.cosignproject.cosign/signature", "dev.sigstore.cosign/bundle"


def either_kind(kind, pattern, key, failure_policy="Fail", **switches):
    if kind == "classic":
        return verifying(pattern, with_key(key), policy={"spec": {"failurePolicy": failure_policy}}, **switches)
    attestors = {"ci": cosign_key(key)}
    return image_policy(pattern, attestors, failurePolicy=failure_policy, validationConfigurations=switches)


@pytest.mark.parametrize("promise", ["=", "\n"])
def test_a_log_entry_that_nobody_signed(sigstore, key, promise):
    payload = signing.simple_payload(DIGEST)
    signature = b64(signing.sign(key, payload))
    entry = sigstore.promise(signing.hashed_record(payload, signature, public_pem(key).encode()))

    def judged(entry):
        notes = {SIGNATURE: signature, LOG_ENTRY: json.dumps(entry)}
        return objection(sigstore, LEGACY, payload, Signer(public_pem(key)), notes)

    assert judged(entry) == ""
    assert judged(entry | {"SignedEntryTimestamp": promise}) == "the transparency log did not sign the entry"


def test_the_log_must_have_seen_the_certificate_and_not_only_its_key(sigstore):
    holder = sigstore.identify()
    payload, notes = sigstore.legacy(holder, DIGEST)
    record = signing.hashed_record(payload, notes[SIGNATURE], public_pem(holder.key).encode())
    notes |= sigstore.notes(holder, sigstore.promise(record))
    assert objection(sigstore, LEGACY, payload, annotations=notes) == "the log entry is for another signature"


@pytest.mark.parametrize(("is_authority", "path_length"), [(True, None), (False, None), (True, 0)])
def test_the_basic_constraints_of_an_issuer_decide_where_it_has_no_key_usage(sigstore, is_authority, path_length):
    key, root = new_key(), sigstore.root.certificate
    name = x509.Name.from_rfc4514_string("CN=upper")
    validity = root.not_valid_before_utc, root.not_valid_after_utc
    draft = x509.CertificateBuilder(root.subject, name, key.public_key(), 5, *validity)
    draft = draft.add_extension(x509.BasicConstraints(is_authority, path_length), True)
    upper = signing.Holder(key, draft.sign(sigstore.root.key, hashes.SHA256()))
    lower = issue("lower", upper)
    envelope = signing.jws([issue("leaf", lower, purpose=CODE_SIGNING), lower, upper], DIGEST)
    found = objection(sigstore, NOTARY, envelope, Signer(roots=sigstore.root.pem))
    assert (found == "") is (is_authority and path_length is None)


def test_a_strangers_annotation_is_not_quoted(sigstore):
    stranger = issue("stranger", purpose=CODE_SIGNING)
    notes = {"dev.sigstore.cosign/certificate": stranger.pem}
    signer = Signer(roots=sigstore.root.pem, ignores_log=True, ignores_sct=True, annotations=(("env", "prod"),))
    payload = signing.simple_payload(DIGEST, {"env": "run this command"})
    notes[SIGNATURE] = b64(signing.sign(stranger.key, payload))
    assert "trusted authority" in objection(sigstore, LEGACY, payload, signer, notes)


@pytest.mark.parametrize("kind", ["classic", "cel"])
async def test_a_tag_that_is_good_only_after_the_mutating_phase_is_not_stored_unpinned(rig, registry, key, kind):
    rig.use(either_kind(kind, f"{registry.host}/*", key, verifyDigest=False))
    done = await rig.admit(pod_of(f"{registry.host}/app:v1"), phases=MUTATION)
    assert not done.allowed and "no such tag" in done.message


@pytest.mark.parametrize("switches", [{}, {"mutateDigest": False, "verifyDigest": False}])
async def test_the_mutating_phase_denies_an_unsigned_image(rig, registry, key, switches):
    registry.signed("app", key), registry.push("unsigned")
    rig.use(verifying(f"{registry.host}/*", with_key(key), **switches))
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1"), phases=MUTATION)).allowed
    done = await rig.admit(pod_of(f"{registry.host}/unsigned:v1"), phases=MUTATION)
    assert not done.allowed and "no signatures found" in done.message


@pytest.mark.parametrize("kind", ["classic", "cel"])
@pytest.mark.parametrize(
    ("pattern", "listed", "allowed"),
    [("*", (), False), ("*", ("https://public.example",), True), ("public.example/*", (), True)],
)
async def test_ignore_does_not_cover_a_registry_that_the_requester_chose(paper, key, kind, pattern, listed, allowed):  # noqa: F811
    paper.service.before = answering("/v2/", b"", 503, {"Retry-After": "60"})
    async with image_rig(guard=paper.guard(*listed)) as rig:
        rig.use(either_kind(kind, pattern, key, "Ignore"))
        for image in ("public.example/app:v1", f"public.example/app@{DIGEST}"):
            assert (await rig.admit(pod_of(image)))[:2] == (allowed, "error")


async def test_one_key_counts_once(rig, registry, key):
    registry.signed("app", key)
    pod, glob = pod_of(f"{registry.host}/app:v1", key=public_pem(key)), f"{registry.host}/*"
    twice = [with_key(key), with_key("{{ request.object.spec.key }}")]
    for count, allowed in ((2, False), (1, True), (0, True)):
        rig.use(verifying(glob, attestors=[{"count": count, "entries": twice}]))
        assert (await rig.admit(pod)).allowed is allowed
    expression = "images.containers.all(i, verifyImageSignatures(i, [attestors.a, attestors.b]) == 1)"
    rig.use(image_policy(glob, {"a": cosign_key(key), "b": cosign_key(key)}, expression))
    assert (await rig.admit(pod)).allowed


@pytest.mark.parametrize("kind", ["classic", "cel"])
@pytest.mark.parametrize(
    ("signers", "allowed"), [(["ann"], False), (["ann", "ann"], False), (["ann", "bob"], True), (["bob", "ann"], True)]
)
async def test_one_signer_counts_once_for_entries_that_overlap(registry, sigstore, tmp_path, kind, signers, allowed):
    digest, glob, subjects = registry.push("app"), f"{registry.host}/*", (".", "ann$")
    for name in signers:
        registry.attach("app", digest, "sig", *sigstore.legacy(sigstore.identify(f"https://ci.example/{name}"), digest))
    identities = [{"issuer": signing.ISSUER, "subjectRegExp": subject} for subject in subjects]
    if kind == "classic":
        entries = [{"keyless": each | {"rekor": {"url": registry.url}}} for each in identities]
        policy = verifying(glob, attestors=[{"count": 2, "entries": entries}])
    else:
        attestors = [{"cosign": {"keyless": {"identities": [each]}}} for each in identities]
        expression = "images.containers.all(i, verifyImageSignatures(i, [attestors.a, attestors.b]) >= 2)"
        policy = image_policy(glob, dict(zip("ab", attestors, strict=True)), expression)
    (tmp_path / "root.json").write_text(json.dumps(sigstore.trusted_root()))
    async with image_rig(registry.url, trusted_root=tmp_path / "root.json") as rig:
        rig.use(policy)
        assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed is allowed


@pytest.mark.parametrize(
    ("keyless", "right", "wide"),
    [
        ({"subject": "https://*/{{ request.object.spec.given }}"}, "ann", "*"),
        ({"subject": "{{ request.object.spec.given || 'https://*/bob' }}"}, "https://ci.example/ann", "*"),
        ({"subject": "*", "issuer": "{{ request.object.spec.given }}"}, signing.ISSUER, "*"),
        (
            {"subject": "*", "additionalExtensions": {"githubWorkflowTrigger": "{{request.object.spec.given}}"}},
            "push",
            "*",
        ),
        ({"subjectRegExp": "^https://(ci|cd)[.]example/{{ request.object.spec.given }}$"}, "ann", "bob|"),
        ({"subjectRegExp": "/{{ request.object.spec.given || '(ann|bob)' }}$"}, None, ".+"),
    ],
)
async def test_a_requesters_wildcard_names_no_signer(registry, sigstore, tmp_path, keyless, right, wide):
    digest, image = registry.push("app"), f"{registry.host}/app:v1"
    registry.attach("app", digest, "sig", *sigstore.legacy(sigstore.identify("https://ci.example/ann"), digest))
    (tmp_path / "root.json").write_text(json.dumps(sigstore.trusted_root()))
    async with image_rig(registry.url, trusted_root=tmp_path / "root.json") as rig:
        rig.use(verifying(f"{registry.host}/*", {"keyless": keyless | {"rekor": {"url": registry.url}}}))
        assert [(await rig.admit(pod_of(image, given=given))).allowed for given in (right, wide)] == [True, False]


async def test_a_requesters_wildcard_meets_no_condition_on_an_attestation(rig, registry, key):
    registry.attest("app", registry.push("app"), key, {"team": "shop"})
    same = {"key": "{{ team }}", "operator": "Equals", "value": "{{ request.object.spec.given }}"}
    attestation = {"type": SCAN, "attestors": [{"entries": [with_key(key)]}], "conditions": [{"all": [same]}]}
    rig.use(verifying(f"{registry.host}/*", attestations=[attestation]))
    pods = [pod_of(f"{registry.host}/app:v1", given=given) for given in ("shop", "*")]
    assert [(await rig.admit(pod)).allowed for pod in pods] == [True, False]


async def test_entries_that_ask_for_other_annotations_need_a_signature_each(rig, registry, key):
    digest, pod = registry.push("app"), pod_of(f"{registry.host}/app:v1")
    entries = [with_key(key), with_key(key, annotations={"stage": "qa"})]
    rig.use(verifying(f"{registry.host}/*", attestors=[{"count": 2, "entries": entries}], useCache=False))
    registry.sign("app", digest, key, annotations={"stage": "qa"})
    assert not (await rig.admit(pod)).allowed
    registry.sign("app", digest, key, annotations={"stage": "build"})
    assert (await rig.admit(pod)).allowed


@pytest.mark.parametrize(
    ("pattern", "image"),
    [
        ("r.example/*", "r.example:0443/app"),
        ("r.example:5000/*", "r.example:05000/app"),
        ("R.example/*", "r.example/a"),
    ],
)
async def test_no_spelling_of_a_host_gets_round_a_pattern(rig, key, pattern, image):
    rig.use(verifying(pattern, with_key(key)))
    assert not (await rig.admit(pod_of(image))).allowed


@pytest.mark.parametrize("kind", ["classic", "cel"])
@pytest.mark.parametrize("group", ["containers", "initContainers", "ephemeralContainers"])
async def test_an_update_that_brings_an_unsigned_image(rig, registry, key, kind, group):
    stored = pod_of(f"{registry.host}/app@{registry.signed('app', key)}")
    added = {"name": "new", "image": f"{registry.host}/bad@{registry.push('bad')}"}
    updated = stored | {"spec": stored["spec"] | {group: [*stored["spec"].get(group, ()), added]}}
    rig.use(either_kind(kind, f"{registry.host}/*", key))
    assert (await rig.admit(stored, "UPDATE", old=stored)).allowed
    fields = {"subResource": "ephemeralcontainers"} if group == "ephemeralContainers" else {}
    assert not (await rig.admit(updated, "UPDATE", old=stored, **fields)).allowed


def test_a_policy_that_only_requires_what_others_verify_is_refused():
    policy = image_policy("*", {}, "true", validationConfigurations={"required": True})
    assert "what other policies verify does not count" in str(problems_of(policy))


async def test_an_image_that_an_exception_allows_is_not_required(rig, registry, key):
    allowed, other = (f"{registry.host}/{name}:v1" for name in ("private", "other"))
    registry.push("other")
    expression = (
        "images.containers.all(i, i in exceptions.allowedImages || verifyImageSignatures(i, [attestors.ci]) > 0)"
    )
    spec = {"policyRefs": [{"name": "images", "kind": "ImageValidatingPolicy"}], "images": [allowed]}
    exception = {"apiVersion": "policies.kyverno.io/v1", "kind": "PolicyException", "metadata": {"name": "e"}}
    rig.use(image_policy("*", {"ci": cosign_key(key)}, expression), exception | {"spec": spec})
    assert (await rig.admit(pod_of(allowed))).allowed
    assert not (await rig.admit(pod_of(allowed, other))).allowed


async def test_prepared_questions_keep_no_answer(registry, key, tmp_path, monkeypatch):
    monkeypatch.setattr(watched_file, "_LOOK_EVERY", -1)
    second, digest = new_key(), registry.signed("app", key)
    registry.sign("app", digest, second)
    good, bad = f"{registry.host}/app@{digest}", f"{registry.host}/bad@{registry.signed('bad', key)}"
    async with image_rig(registry.url, registry_credentials=config_for(tmp_path, registry.host)) as rig:

        async def allows(*images):
            return (await rig.admit(pod_of(*images), phases=(Phase.VALIDATE,))).allowed

        rig.use(verifying(f"{registry.host}/*", with_key(key), with_key(second)))
        assert await allows(good, "other") and await allows(good, "other")
        assert not await allows(good, bad) and not await allows(good, bad)
        del registry.tags["app", f"{digest.replace(':', '-')}.sig"]
        assert await allows(good)
        config_for(tmp_path, registry.host, "another password")
        assert not await allows(good)
        config_for(tmp_path, registry.host)
        rig.registries._resolver._memory.cache.clear()
        assert not await allows(good) and not await allows(good)


async def test_the_image_of_a_volume_needs_its_proof_too(rig, registry, key):
    digest = registry.signed("app", key)
    registry.push("unsigned")

    def mounting(name):
        volumes = [
            {"name": "scratch", "emptyDir": {}},
            {"name": "tools", "image": {"reference": f"{registry.host}/{name}"}},
        ]
        return pod_of(f"{registry.host}/app:v1", volumes=volumes)

    for kind in ("cel", "classic"):
        rig.use(either_kind(kind, f"{registry.host}/*", key))
        done = await rig.admit(mounting("unsigned:v1"))
        assert not done.allowed and "/unsigned:v1" in done.message
    assert not (await rig.admit(mounting(f"unsigned@{registry.push('unsigned')}"), phases=(Phase.VALIDATE,))).allowed
    done = await rig.admit(mounting("app:v1"))
    assert done.allowed and done.object["spec"]["volumes"][1]["image"]["reference"].endswith(f"app:v1@{digest}")
