"""Registries that want a login, lead elsewhere, lie, stall or never end."""

import asyncio
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from proxy.egress.client import tls_context
from proxy.lookups.registry import watched_file
from proxy.signatures import layers
from tests.support import reviews, signing
from tests.support.lookup_rig import deny_when
from tests.support.pki import Authority
from tests.support.registry import Registry, image_rig, pod_of, verifying, with_key
from tests.support.services import PaperNetwork, Service
from tests.support.signing import dump

IGNORING = {"spec": {"failurePolicy": "Ignore"}}
PUBLIC = "93.184.216.34"
"""Like every address here that is not loopback, it is only ever given to the dialer of a `PaperNetwork`."""
INWARD = [
    "http://169.254.169.254/a",
    "https://metadata.google.internal/a",
    "https://10.0.0.7/a",
    "https://[::ffff:10.0.0.7]/a",
    "https://inner.example/a",
    "https://mixed.example/a",
    "https://127.0.0.1/a",
    "http://public.example/a",
    "https://public.example:8443/a",
    "file:///etc/passwd",
]


def answering(part, *reply):
    return lambda call: part in call.path and not call.reply(*reply)


def config_for(folder, host, password="secret"):
    (folder / "config.json").write_bytes(dump({"auths": {host: {"username": "user", "password": password}}}))
    return (folder / "config.json",)


@pytest.fixture
def paper(monkeypatch, tmp_path):
    """A registry under public and private names."""
    authority = Authority()
    (tmp_path / "ca.crt").write_bytes(authority.pem)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    tls_context.cache_clear()
    names = {"public.example": [PUBLIC], "cdn.example": [PUBLIC], "inner.example": ["10.0.0.7"]}
    with Registry(authority=authority, names=tuple(names)) as registry:
        yield PaperNetwork(registry, names | {"mixed.example": [PUBLIC, "100.64.0.1"]})
    tls_context.cache_clear()


@pytest.mark.parametrize(
    ("pattern", "host", "options", "is_dialled"),
    [
        ("*", "public.example", {}, True),
        ("inner.example/*", "inner.example", {}, True),
        ("*", "inner.example", {}, False),
        ("inner.example*", "inner.example", {}, False),
        ("*", "mixed.example", {}, False),
        ("*", "public.example:5000", {}, False),
        ("*", "localhost", {}, False),
        ("169.254.169.254/*", "169.254.169.254", {}, False),
        ("*", "public.example", {"egress_strict": True}, False),
        ("public.example/*", "public.example", {"namespace": "default"}, False),
    ],
)
async def test_which_registries_are_dialled(paper, key, pattern, host, options, is_dialled):
    paper.service.signed("app", key)
    async with image_rig(guard=paper.guard(egress_strict="egress_strict" in options)) as rig:
        rig.use(verifying(pattern, with_key(key), policy={"namespace": options.get("namespace", ""), **IGNORING}))
        done = await rig.admit(pod_of(f"{host}/app:v1"))
    assert done.allowed is bool(paper.dialled) is is_dialled
    assert is_dialled or "the egress guard refused" in done.message


@pytest.mark.parametrize("way", ["realm", "redirect"])
async def test_a_realm_or_redirect_that_leads_inward(paper, key, way):
    async with image_rig(guard=paper.guard()) as rig:
        rig.use(verifying("public.example/*", with_key(key), policy=IGNORING))
        for url in INWARD:
            reply = (401, {"WWW-Authenticate": f'Bearer realm="{url}"'}) if way == "realm" else (307, {"Location": url})
            paper.service.before = answering("/v2/", b"", *reply)
            done = await rig.admit(pod_of("public.example/app:v1"))
            assert not done.allowed and "the egress guard refused" in done.message, url
    assert {(addresses[0], port) for addresses, port in paper.dialled} == {(PUBLIC, 443)}


async def test_a_token_is_kept_and_no_credential_follows_a_redirect(paper, key, tmp_path):
    registry = paper.service

    def guarded(call):
        if call.path.startswith("/token"):
            call.reply({"token": "t0ken"})
        elif call.headers["Host"] == "cdn.example":
            return False
        elif call.headers["Authorization"] != "Bearer t0ken":
            challenge = 'Bearer realm="https://cdn.example/token",service="s",scope="repository:other:push"'
            call.reply(b"", 401, {"WWW-Authenticate": challenge})
        elif "/blobs/" in call.path:
            call.reply(b"", 307, {"Location": f"https://cdn.example{call.path}"})
        else:
            return False
        return True

    registry.signed("app", key)
    registry.before = guarded
    async with image_rig(guard=paper.guard(), registry_credentials=config_for(tmp_path, "public.example")) as rig:
        rig.use(verifying("*", with_key(key)))
        assert (await rig.admit(pod_of("public.example/app:v1"))).allowed
    (token,) = [each for each in registry.requests if each.target.startswith("/token")]
    assert parse_qs(urlsplit(token.target).query) == {"service": ["s"], "scope": ["repository:app:pull"]}
    assert token.headers["Authorization"] == "Basic dXNlcjpzZWNyZXQ="
    assert [registry.requests[-1].headers[name] for name in ("Host", "Authorization")] == ["cdn.example", None]


async def test_a_realm_named_over_plain_http_gets_no_credentials(registry, key, tmp_path):
    with Service(lambda call: call.reply({"token": "a"})) as realm:
        registry.before = answering("/v2/", b"", 401, {"WWW-Authenticate": f'Bearer realm="{realm.url}"'})
        async with image_rig(registry.url, realm.url, registry_credentials=config_for(tmp_path, registry.host)) as rig:
            rig.use(verifying("*", with_key(key)))
            assert not (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed
        assert {each.headers["Authorization"] for each in realm.requests} == {None}


async def test_a_tenant_gets_neither_our_login_nor_what_it_fetched(registry, key, tmp_path, monkeypatch):
    monkeypatch.setattr(watched_file, "_LOOK_EVERY", 0)
    registry.signed("app", key)
    refuse, pod = answering("/", b"", 401, {"WWW-Authenticate": "Basic"}), pod_of(f"{registry.host}/app:v1")
    registry.before = lambda call: call.headers["Authorization"] != "Basic dXNlcjpzZWNyZXQ=" and refuse(call)
    async with image_rig(registry.url, registry_credentials=config_for(tmp_path, registry.host, "old")) as rig:
        rig.use(verifying("*", with_key(key)))
        assert "refused our credentials" in (await rig.admit(pod)).message
        config_for(tmp_path, registry.host)
        assert (await rig.admit(pod)).allowed
        rig.use(verifying("*", with_key(key), policy={"namespace": "default"}))
        assert "we have none" in (await rig.admit(pod)).message


async def test_unverified_tls_needs_both_the_policy_and_the_list(key):
    with Registry(authority=Authority()) as registry:
        registry.signed("app", key)
        async with image_rig(registry.url) as rig:
            for insecure in (True, False):
                rig.use(verifying("*", with_key(key), imageRegistryCredentials={"allowInsecureRegistry": insecure}))
                assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed is insecure


async def test_only_what_anyone_could_read_is_shown(paper):
    paper.service.push("app", User="marker")
    for host, shown in (("{{ 'public.example' }}", "marker"), ("inner.example", "[redacted]")):
        context = [
            {"name": "a", "imageRegistry": {"reference": f"{host}/app:v1", "jmesPath": "configData.config.User"}}
        ]
        async with image_rig(guard=paper.guard()) as rig:
            rig.use(reviews.policy(context=context, validate=deny_when(1, "Equals", 1, "{{ a }}")))
            assert (await rig.admit(reviews.pod())).message == shown


def endless_pages(call):
    link = {"Link": f'<{call.path.partition("?")[0]}?n=1>; rel="next"'}
    return answering("/referrers/", {"schemaVersion": 2}, 200, link)(call)


def listing(count, kind="manifests", **fields):
    entries = [{"digest": f"sha256:{number:064x}", "size": 1, **fields} for number in range(count)]
    return {"schemaVersion": 2, kind: entries}


@pytest.mark.parametrize(
    ("kind", "before", "reason"),
    [
        ("Cosign", answering("/v1", b"MARKER", 404), "no such tag"),
        ("Cosign", answering("/v1", b"MARKER", 401), "HTTP 401"),
        ("Cosign", answering("/v1", b"MARKER"), "a manifest is malformed"),
        ("Cosign", answering("/v1", listing(0), 200, {"Docker-Content-Digest": f"sha256:{'0' * 64}"}), "not match"),
        ("Cosign", answering("/blobs/", b"MARKER"), "does not match its digest"),
        ("Cosign", answering("/blobs/", b" " * 9999), "larger than"),
        ("Cosign", answering("/v1", b" " * (5 << 20)), "larger than"),
        ("Cosign", answering("/v2/", b"", 302, {"Location": "/v2/MARKER"}), "redirects more than 3"),
        ("Cosign", answering(".sig", listing(101, "layers")), "more than 100 signatures"),
        ("Cosign", answering(".sig", listing(4, "layers", size=9_000_000)), "32 MiB"),
        ("Cosign", answering(".sig", listing(1, "layers", size=10_000_001)), "larger than"),
        ("Cosign", answering(".sig", listing(1, "layers", digest="sha256:../../MARKER")), "malformed"),
        ("SigstoreBundle", answering("/referrers/", listing(51)), "more than 50 referrers"),
        ("SigstoreBundle", endless_pages, "more than 10 pages"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_lie_or_a_passed_bound_is_a_denial_under_ignore_too(rig, registry, key, kind, before, reason):
    registry.signed("app", key)
    registry.before = before
    rig.use(verifying("*", with_key(key), type=kind, policy=IGNORING))
    done = await rig.admit(pod_of(f"{registry.host}/app:v1"))
    assert done[:2] == (False, "fail") and reason in done.message and "MARKER" not in done.message


async def test_too_many_images_or_an_invalid_one_is_a_denial(rig, registry, key):
    rig.use(verifying("*", with_key(key), policy=IGNORING))
    for images in ([f"{registry.host}/app:{number}" for number in range(65)], ["not valid"]):
        assert (await rig.admit(pod_of(*images)))[:2] == (False, "fail")
    assert registry.calls == []


async def test_only_an_outage_is_an_error_and_it_hides_no_unsigned_image(rig, registry, key):
    registry.signed("app", key), registry.push("unsigned")
    registry.before = answering("/down/", b"", 503)
    rig.use(verifying("*", with_key(key), policy=IGNORING))
    assert (await rig.admit(pod_of(f"{registry.host}/down:v1", f"{registry.host}/app:v1")))[:2] == (True, "error")
    assert not (await rig.admit(pod_of(f"{registry.host}/down:v1", f"{registry.host}/unsigned:v1"))).allowed
    rig.use(verifying("*", with_key(key)))
    assert (await rig.admit(pod_of(f"{registry.host}/down:v1")))[:2] == (False, "error")


async def test_a_stall_ends_at_the_deadline_holds_nobody_up_and_its_fetch_goes_on(rig, registry, key):
    registry.signed("slow", key), registry.signed("app", key)
    released, slow = threading.Event(), pod_of(f"{registry.host}/slow:v1")
    registry.before = lambda call: "/slow/" in call.path and not released.wait()
    rig.use(verifying("*", with_key(key)), rule_timeout=0.2)
    assert (await rig.admit(slow)).status == "error"
    rig.use(verifying("*", with_key(key)))
    waiting = [asyncio.create_task(rig.admit(slow)) for _ in range(5)]
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed
    released.set()
    assert all(done.allowed for done in await asyncio.gather(*waiting))
    assert sum("/slow/" in call for call in registry.calls) == 3


async def test_retry_after_is_waited_for_or_else_remembered(rig, registry, key):
    registry.signed("app", key)
    rig.use(verifying("*", with_key(key)))
    registry.before = lambda call: len(registry.calls) == 1 and not call.reply(b"", 429, {"Retry-After": "0"})
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed
    registry.before = answering("/", b"", 429, {"Retry-After": "600"})
    for tag in ("v2", "v3"):
        assert (await rig.admit(pod_of(f"{registry.host}/app:{tag}"))).status == "error"
    assert len(registry.calls) == 5


async def test_referrers_are_read_page_by_page(rig, registry, key):
    digest = registry.push("app")
    registry.refer("app", digest, signing.BUNDLE, signing.key_bundle(key, digest))
    first = answering("/referrers/", listing(60, artifactType="sbom"), 200, {"Link": '</v2/x?last=a>; rel="next"'})
    registry.before = lambda call: "?last=a" not in call.path and first(call)
    rig.use(verifying("*", with_key(key), type="SigstoreBundle"))
    assert (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed


async def test_signatures_are_checked_off_the_event_loop_and_a_crash_is_a_denial(rig, registry, key, monkeypatch):
    threads = []
    monkeypatch.setattr(layers, "check_layer", lambda *_: [threads.append(threading.current_thread())][1])
    registry.signed("app", key)
    rig.use(verifying("*", with_key(key), policy=IGNORING))
    assert not (await rig.admit(pod_of(f"{registry.host}/app:v1"))).allowed
    assert threads and threading.current_thread() not in threads
