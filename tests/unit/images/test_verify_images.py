"""`verifyImages` and `imageRegistry`, through both phases, against a registry of the test's own."""

import json

import pytest

from proxy.kube.client import KubeClient
from proxy.model.rule import Phase
from proxy.policy.lint.mistakes import find_mistakes
from proxy.schemas.catalog import KindCatalog
from tests.support import reviews, signing
from tests.support.engine import load, problems_of
from tests.support.lookup_rig import deny_when, kubeconfig_of, recording_server
from tests.support.pki import new_key
from tests.support.registry import NOTARY, SCAN, image_rig, pod_of, verifying, with_key
from tests.support.signing import b64, dump, public_pem

IGNORING = {"spec": {"failurePolicy": "Ignore"}}
VALIDATION = (Phase.VALIDATE,)


async def test_three_requests_verify_and_pin_ten_containers_and_then_none_is_needed(rig, registry, key):
    digest, image = registry.signed("app", key), f"{registry.host}/app:v1"
    rig.use(verifying(f"{registry.host}/*", with_key(key)))
    for _ in range(2):
        done = await rig.admit(pod_of(*[image] * 10))
        assert done.allowed and done.images == [f"{image}@{digest}"] * 10
        assert len(registry.calls) == 3
    noted = json.loads(done.object["metadata"]["annotations"]["kyverno.io/verify-images"])
    assert noted == {f"{registry.host}/app@{digest}": "pass"}


async def test_a_tag_that_moves_between_requests_cannot_part_the_check_from_the_pin(rig, registry, key):
    good, evil = registry.signed("app", key), registry.push("app", "evil", User="0")
    registry.before = lambda call: "sha256" in call.path and registry.tags.update({("app", "v1"): evil})
    rig.use(verifying(f"{registry.host}/*", with_key(key)))
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).images == [f"{registry.host}/app:v1@{good}"]


async def test_a_pass_for_a_tag_does_not_admit_what_it_points_to_later(rig, registry, key):
    registry.signed("app", key)
    rig.use(verifying(f"{registry.host}/*", with_key(key), mutateDigest=False, verifyDigest=False))
    pod = pod_of(f"{registry.host}/app:v1")
    assert (await rig.admit(pod)).allowed and (await rig.admit(pod)).allowed
    assert registry.calls[3:] == ["HEAD /v2/app/manifests/v1"] * 2  # One for each validating review.
    registry.push("app", User="0")
    assert "no signatures found" in (await rig.admit(pod)).message


async def test_an_image_that_is_signed_after_a_denial_is_admitted_at_once(rig, registry, key):
    digest, pod = registry.push("app"), pod_of(f"{registry.host}/app:v1")
    rig.use(verifying(f"{registry.host}/*", with_key(key)))
    assert not (await rig.admit(pod)).allowed
    registry.sign("app", digest, key)
    done = await rig.admit(pod)
    assert done.allowed and done.images == [f"{registry.host}/app:v1@{digest}"]


async def test_use_cache_false_sees_a_signature_go(rig, registry, key):
    digest, pod = registry.signed("app", key), pod_of(f"{registry.host}/app:v1")
    rig.use(verifying(f"{registry.host}/*", with_key(key), useCache=False))
    assert (await rig.admit(pod)).allowed
    del registry.tags["app", f"{digest.replace(':', '-')}.sig"]
    assert not (await rig.admit(pod)).allowed


async def test_a_signature_copied_from_another_image(rig, registry, key):
    signed, copy = registry.signed("app", key), registry.push("copy")
    registry.tags["copy", f"{copy.replace(':', '-')}.sig"] = registry.tags["app", f"{signed.replace(':', '-')}.sig"]
    rig.use(verifying(f"{registry.host}/*", with_key(key), policy=IGNORING))
    done = await rig.admit(pod_of(f"{registry.host}/copy:v1"))
    assert not done.allowed and "the signature is for another image" in done.message


async def test_the_validating_phase_trusts_no_annotation_and_no_earlier_phase(rig, registry, key):
    registry.signed("app", key)
    swapped = f"{registry.host}/other@{registry.push('other')}"
    rig.use(verifying(f"{registry.host}/*", with_key(key)))
    pod = pod_of(swapped)
    pod["metadata"]["annotations"] = {"kyverno.io/verify-images": json.dumps({swapped: "pass"})}
    assert not (await rig.admit(pod, phases=VALIDATION)).allowed
    assert "missing digest" in (await rig.admit(pod_of(f"{registry.host}/app:v1"), phases=VALIDATION)).message


async def test_pinning_follows_every_other_mutation(rig, registry, key):
    digest, image = registry.signed("app", key), f"{registry.host}/app:v1"
    patch = {"spec": {"containers": [{"name": "c0", "image": image}]}}
    rig.use(verifying(f"{registry.host}/*", with_key(key)), reviews.policy("zz", mutate={"patchStrategicMerge": patch}))
    assert (await rig.admit(pod_of("app"))).images == [f"{image}@{digest}"]


async def test_no_call_for_an_image_that_is_unselected_skipped_unchanged_or_excused(rig, registry, key):
    policy = verifying(f"{registry.host}/team/*", with_key(key), skipImageReferences=["*/team/debug:*"])
    spec = {"match": {"any": [{"resources": {"names": ["excused"]}}]}}
    spec["exceptions"] = [{"policyName": "rules", "ruleNames": ["check"]}]
    rig.use(policy, {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e"}, "spec": spec})
    stored = pod_of(f"{registry.host}/team/app:v1")
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).status is None
    assert (await rig.admit(pod_of(f"{registry.host}/team/debug:v1"))).status == "skip"
    assert (await rig.admit(stored, "UPDATE", old=stored))[:2] == (True, "skip")
    assert (await rig.admit(pod_of(f"{registry.host}/team/app:v1", name="excused"))).status == "skip"
    assert registry.calls == []


@pytest.mark.parametrize(
    ("pattern", "image"),
    [
        ("r.example/app:*", f"r.example/app@sha256:{'a' * 64}"),
        ("r.example/app:v1", f"r.example/app:v1@sha256:{'a' * 64}"),
        ("r.example/*", "R.Example/app"),
        ("r.example/*", "r.example:443/app"),
        ("docker.io/nginx*", "index.docker.io/library/nginx"),
        ("docker.io/library/*", "nginx"),
    ],
)
async def test_no_spelling_gets_round_a_pattern(rig, key, pattern, image):
    rig.use(verifying(pattern, with_key(key)))
    assert not (await rig.admit(pod_of(image))).allowed


async def test_counts_nesting_and_one_fetch_for_all_attestors(rig, registry, key):
    second, absent, pod = new_key(), new_key(), pod_of(f"{registry.host}/app:v1")
    registry.sign("app", registry.signed("app", key), second)
    nested = {"attestor": {"count": 1, "entries": [with_key(absent), with_key(second)]}}
    entries = [with_key(public_pem(key) + public_pem(absent)), nested]
    rig.use(verifying(f"{registry.host}/*", attestors=[{"count": 2, "entries": entries}]))
    assert (await rig.admit(pod)).allowed and len(registry.calls) == 3
    rig.use(verifying(f"{registry.host}/*", attestors=[{"entries": entries}]))
    assert ".attestors[0].entries[1].keys: no matching signatures" in (await rig.admit(pod)).message


async def test_the_cache_is_by_the_final_key(rig, registry, key):
    registry.signed("app", key)
    keys = {"ours": public_pem(key), "theirs": public_pem(new_key()), "none": ""}
    context = [{"name": "keys", "variable": {"value": keys}}]
    attestor = with_key("{{ keys.{{ request.namespace }} }}")
    rig.use(verifying(f"{registry.host}/*", attestor, policy={"context": context, **IGNORING}))
    verdicts = [(await rig.admit(pod_of(f"{registry.host}/app:v1", namespace=name))).allowed for name in (*keys, "x")]
    assert verdicts == [True, False, False, False]


def attesting(registry, key, **more):
    conditions = [{"all": [{"key": "{{ critical }}", "operator": "LessThanOrEquals", "value": "{{ most }}"}]}]
    attestation = {"type": SCAN, "name": "scan", "attestors": [{"entries": [with_key(key)]}], "conditions": conditions}
    context = [{"name": "most", "variable": {"jmesPath": "to_number(request.object.metadata.name)"}}]
    return verifying(f"{registry.host}/*", attestations=[attestation], policy={"context": context, **IGNORING}, **more)


async def test_conditions_hold_for_every_statement_in_every_review(rig, registry, key):
    digest, image = registry.push("app"), f"{registry.host}/app:v1"
    registry.attest("app", digest, key, {"critical": 0})
    registry.attest("app", digest, key, {"critical": 3, "most": 99})
    registry.attest("app", digest, new_key(), {"critical": 9})
    rig.use(attesting(registry, key))
    assert (await rig.admit(pod_of(image, name="3"))).allowed
    assert sum(call.endswith("/v1") for call in registry.calls) == 1
    assert "verifiedCount: 0, requiredCount: 1" in (await rig.admit(pod_of(image, name="2"))).message
    rig.use(
        attesting(registry, key, validate=deny_when("{{ scan.critical }}", "Equals", 0, "{{ image.tag }} {{ scan }}"))
    )
    assert "failed: v1 [redacted]" in (await rig.admit(pod_of(image, name="3"))).message


@pytest.mark.parametrize(("kind", "predicate"), [("https://example.com/other", {"critical": 0}), (SCAN, {"a": 1})])
async def test_the_signed_type_decides_and_a_missing_field_is_a_denial(rig, registry, key, kind, predicate):
    registry.attest("app", registry.push("app"), key, predicate, kind)
    rig.use(attesting(registry, key))
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1", name="0")))[:2] == (False, "fail")


@pytest.mark.parametrize("has_api", [True, False])
async def test_a_bundle_with_a_key_and_the_hint_for_the_other_format(rig, registry, key, has_api):
    registry.has_referrers_api, digest, pod = has_api, registry.push("app"), pod_of(f"{registry.host}/app:v1")
    registry.refer("app", digest, signing.BUNDLE, signing.key_bundle(key, digest))
    rig.use(verifying(f"{registry.host}/*", with_key(key), type="SigstoreBundle"))
    assert (await rig.admit(pod)).allowed
    rig.use(verifying(f"{registry.host}/*", with_key(key)))
    assert "the image has a Sigstore bundle" in (await rig.admit(pod)).message


async def test_a_notary_attestation_must_be_signed_and_name_the_image(rig, registry, sigstore):
    chain = [signing.issue("leaf", sigstore.root, purpose=signing.CODE_SIGNING)]
    digests = {name: registry.push(name) for name in ("good", "unsigned", "copied")}
    for name, digest in digests.items():
        report = registry.refer(
            name, digest, "scan", {"of": name}, subject=digests["good" if name == "copied" else name]
        )
        if name != "unsigned":
            registry.refer(name, report, NOTARY, signing.jws(chain, report))
    attestation = {"type": "scan", "attestors": [{"entries": [{"certificates": {"cert": sigstore.root.pem}}]}]}
    rig.use(verifying(f"{registry.host}/*", type="Notary", attestations=[attestation]))
    assert [(await rig.admit(pod_of(f"{registry.host}/{name}:v1"))).allowed for name in digests] == [True, False, False]


async def test_the_log_is_searched_only_for_the_signers_signature_without_an_entry(rig, registry, key, sigstore):
    def search(call):
        if call.command == "POST":
            promised = sigstore.promise(dump(json.loads(call.body)["entries"][0]))
            proof = {"signedEntryTimestamp": promised["SignedEntryTimestamp"]}
            call.reply([{"uuid": promised["Payload"] | {"verification": proof}}] if is_logged else [])
        return call.command == "POST"

    registry.before, rekor = search, {"url": registry.url, "pubkey": public_pem(sigstore.rekor)}
    rig.use(verifying(f"{registry.host}/*", {"keys": {"publicKeys": public_pem(key), "rekor": rekor}}))
    registry.signed("stranger", new_key())
    assert not (await rig.admit(pod_of(f"{registry.host}/stranger:v1"))).allowed
    assert not any(call.startswith("POST") for call in registry.calls)
    for is_logged in (True, False):
        registry.signed(f"app{is_logged:d}", key)
        assert (await rig.admit(pod_of(f"{registry.host}/app{is_logged:d}:v1"))).allowed is is_logged


async def test_keyless_under_the_operators_root_and_not_under_the_public_one(rig, registry, sigstore, tmp_path):
    digest, pod = registry.push("app"), pod_of(f"{registry.host}/app:v1")
    registry.attach("app", digest, "sig", *sigstore.legacy(sigstore.identify(), digest))
    policy = verifying(f"{registry.host}/*", {"keyless": {"subject": signing.SUBJECT, "rekor": {"url": registry.url}}})
    rig.use(policy)
    assert "a log that is not trusted" in (await rig.admit(pod)).message
    (tmp_path / "root.json").write_text(json.dumps(sigstore.trusted_root()), "utf-8-sig")
    async with image_rig(registry.url, trusted_root=tmp_path / "root.json") as own:
        own.use(policy)
        assert (await own.admit(pod)).allowed


async def test_autogen_extractors_and_another_repository(rig, registry, key):
    digest, image = registry.push("app"), f"{registry.host}/app:v1"
    registry.sign("signatures", digest, key)
    elsewhere = {"repository": f"{registry.host}/signatures"}
    rig.use(verifying(f"{registry.host}/*", with_key(key, **elsewhere)))
    done = await rig.admit(reviews.deployment(pod_of(image)))
    assert done.object["spec"]["template"]["spec"]["containers"][0]["image"] == f"{image}@{digest}"
    options = {"kinds": ["Task"], "imageExtractors": {"Task": [{"path": "/spec/steps/*/image"}]}}
    rig.use(verifying(f"{registry.host}/*", with_key(key), policy=options, **elsewhere))
    task = {
        "apiVersion": "a.example/v1",
        "kind": "Task",
        "metadata": {"name": "a"},
        "spec": {"steps": [{"image": image}]},
    }
    done = await rig.admit(task)
    assert done.allowed and done.object["spec"] == {"steps": [{"image": f"{image}@{digest}"}]}


async def test_audit_changes_nothing_and_foretells_enforce(rig, registry, key):
    registry.signed("app", key)
    rig.use(verifying(f"{registry.host}/*", with_key(key), failureAction="Audit"))
    pod = pod_of(f"{registry.host}/app:v1")
    assert await rig.admit(pod) == (True, "pass", "", pod)
    assert (await rig.admit(pod_of(f"{registry.host}/app:v2")))[:2] == (True, "fail")


async def test_keys_and_logins_from_secrets(registry, key, tmp_path):
    registry.signed("app", key)
    config = dump({"auths": {registry.host: {"username": "a", "password": "b"}}})
    data = {"data": {"cosign.pub": b64(public_pem(key).encode()), ".dockerconfigjson": b64(config)}}
    stored = {
        f"/api/v1/namespaces/{place}" for place in ("home/secrets/login", "ci/secrets/key", "default/secrets/own")
    }
    registry.before = lambda call: (
        call.headers["Authorization"] != "Basic YTpi" and not call.reply(b"", 401, {"WWW-Authenticate": "Basic"})
    )
    attestor = {"keys": {"secret": {"namespace": "ci", "name": "key"}, "rekor": {"ignoreTlog": True}}}
    pod = pod_of(f"{registry.host}/app:v1", imagePullSecrets=[{"name": "own"}])
    with recording_server(lambda path: (200, data) if path in stored else (404, {})) as api:
        client = await KubeClient.connect(kubeconfig_of(api, tmp_path))
        for opted_in in (False, True):
            async with image_rig(registry.url, client=client, use_pull_secrets=opted_in) as rig:
                rig.use(verifying("*", attestor, imageRegistryCredentials={"secrets": ["missing", "login"]}))
                assert (await rig.admit(pod)).allowed
                rig.use(verifying("*", attestor))
                assert (await rig.admit(pod)).allowed is opted_in
        await client.close()


def reading_images(**rule):
    context = [{"name": "data", "imageRegistry": {"reference": "{{ request.object.spec.containers[0].image }}"}}]
    return reviews.policy(context=context, **IGNORING, **rule)


async def test_registry_data_of_an_index_is_hidden_and_its_digest_may_enter_a_patch(rig, registry):
    images = [
        {"digest": registry.push("app", arch, User=arch), "platform": {"os": "linux", "architecture": arch}}
        for arch in ("arm64", "amd64")
    ]
    digest = registry.tags["app", "v1"] = registry.put({"schemaVersion": 2, "manifests": images})["digest"]
    pod, user = pod_of(f"{registry.host}/app:v1"), "{{ data.configData.config.User }}"
    rig.use(reading_images(validate=deny_when(user, "Equals", "amd64", f"{user} {{{{ data.identifier }}}}")))
    assert (await rig.admit(pod)).message == "[redacted] v1"
    assert (await rig.admit(pod_of(f"{registry.host}/app:v2")))[:2] == (False, "fail")
    for value, label in (("{{ data.resolvedImage }}", f"{registry.host}/app@{digest}"), (user, None)):
        rig.use(reading_images(mutate={"patchStrategicMerge": {"metadata": {"labels": {"a": value}}}}))
        assert (await rig.admit(pod)).object["metadata"].get("labels", {}).get("a") == label


async def test_a_kms_rule_is_an_error_only_for_its_images(rig, registry):
    rig.use(verifying(f"{registry.host}/*", {"keys": {"kms": "awskms:///alias/a"}}), broken=True)
    assert (await rig.admit(pod_of("other.example/app"))).allowed
    done = await rig.admit(pod_of(f"{registry.host}/app"))
    assert not done.allowed and "cosign public-key" in done.message


@pytest.mark.parametrize(
    ("entry", "options", "cause"),
    [
        ({"keyless": {"subjectRegexp": "a"}}, {}, 'did you mean "subjectRegExp"'),
        ({"keyless": {"subjectRegExp": "("}}, {}, "missing )"),
        ({"keyless": {"additionalExtensions": {"trigger": "a"}}}, {}, "unknown extension"),
        ({"keys": {"publicKeys": "text"}}, {}, "not one or more PEM public keys"),
        ({"attestor": {"entries": []}}, {}, "a set needs entries"),
        ({"keyless": {}}, {"imageRegistryCredentials": {"allowInsecureRegistry": True}}, "--allow-egress lists"),
        ({"keyless": {"rekor": {"url": "https://a.example"}}}, {"policy": {"namespace": "t"}}, "namespaced policy"),
        ({"keys": {"publicKeys": "k8s://t/key"}}, {"policy": {"namespace": "t"}}, "cannot read Secrets"),
        ({"keyless": {}}, {"policy": {"namespace": "t"}, "imageRegistryCredentials": {"secrets": ["a"]}}, "Secrets"),
    ],
)
def test_mistakes_are_refused_at_load(entry, options, cause):
    (problem,) = problems_of(verifying("r.example/*", entry, **options))
    assert cause in problem


def test_weak_rules_load_with_a_warning(key):
    more = {"attestations": [{"type": SCAN}], "imageRegistryCredentials": {"providers": ["amazon"]}}
    document = verifying("r.example/*", with_key(key), with_key(key), **more)
    (policy,) = load(document).policies
    warnings = " ".join(map(str, find_mistakes(document, KindCatalog(), policy)))
    assert all(each in warnings for each in ("listed twice", "no attestors of its own", "no cloud provider"))
