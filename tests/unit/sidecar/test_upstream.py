import gzip
import json
import threading
from contextlib import suppress
from time import monotonic

import pytest
from structlog.testing import capture_logs

from proxy.cli.main import main
from proxy.documents.files import InputError
from proxy.egress import limits
from proxy.egress.rules.url import parse_url
from proxy.model.memory_budget import MemoryBudget
from proxy.model.request import Request
from proxy.model.rule import Phase
from proxy.review.allowance import LimitExceeded
from proxy.review.review_memory import ReviewClaim, ReviewMemory
from proxy.rules.patch.json_patch import apply_patch
from proxy.server.settings import ServerLimits
from proxy.sidecar import upstream as upstream_module
from proxy.sidecar.settings import UpstreamSettings
from proxy.sidecar.upstream import Upstream
from tests.support import forbidden, reviews
from tests.support.neighbour import answering, patch_fields, review_of
from tests.support.pki import Authority
from tests.support.reviews import message_of, patch_of
from tests.support.services import PaperNetwork, Service
from tests.support.waiting import soon

MARKER = "MARKER-91c2"
OBJECT = reviews.config_map(data={"a": "1"})
OURS = {**OBJECT, "data": {"a": "1", "ours": "2"}}


@pytest.fixture
def neighbour():
    with Service(answering()) as service:
        yield service


@pytest.fixture
async def front(neighbour):
    """Makes an Upstream, and gives a function from a review to the response."""
    made = []

    def make(url="http://neighbour.example/hook", network=None, **settings):
        guard = (network or PaperNetwork(neighbour)).guard()
        made.append(upstream := Upstream(UpstreamSettings(parse_url(url), **settings), guard))

        async def forward(phase=Phase.VALIDATE, rest="", seconds=30, operation="CREATE", memory=1 << 29, **ours):
            review = reviews.review(OBJECT, operation)
            request, body = Request(review["request"]), json.dumps(review).encode()
            limits = ServerLimits()
            shared = ReviewMemory(MemoryBudget(memory), max_buffered=limits.max_buffered, max_values=limits.max_values)
            claim = ReviewClaim(shared)
            forwarded = await upstream.forward(phase, rest, body, request, monotonic() + seconds, claim, **ours)
            response = json.loads(forwarded.body)["response"]
            assert (response["uid"], response["allowed"]) == (request.uid, forwarded.allowed)
            return response

        return forward

    yield make
    for upstream in made:
        await upstream.close()


@pytest.mark.parametrize(
    ("url", "rest", "target"),
    [
        ("http://neighbour.example", "", "/?timeout=5s"),
        ("http://neighbour.example", "/inject", "/inject?timeout=5s"),
        ("http://neighbour.example/hook/", "", "/hook/?timeout=5s"),
        ("http://neighbour.example/hook/?a=1", "/b/c%2Fd", "/hook/b/c%2Fd?a=1&timeout=5s"),
    ],
)
async def test_the_rest_of_the_path_goes_under_the_url(front, neighbour, url, rest, target):
    assert (await front(url)(rest=rest))["allowed"]
    assert neighbour.requests[0].target == target


@pytest.mark.parametrize("rest", ["/../admin", "/%2e%2e/admin", "/a%2f..%2f..", "/..;/admin", "/%zz"])
async def test_a_path_cannot_leave_the_url(front, neighbour, rest):
    assert not (await front()(rest=rest))["allowed"]
    assert neighbour.requests == []


async def test_warnings_and_annotations_are_merged(front, neighbour):
    neighbour.answer = answering(warnings=["theirs", "same"], auditAnnotations={"theirs": "1", "both": "theirs"})
    response = await front()(warnings=["same", "ours"], audit_annotations={"both": "ours"})
    assert response["warnings"] == ["same", "ours", "theirs"]
    assert response["auditAnnotations"] == {"theirs": "1", "both": "ours"}


async def test_its_denial_passes_whole_and_without_a_patch(front, neighbour):
    status = {"message": "no", "code": 422, "reason": "Invalid", "details": {"causes": [{"field": "data.a"}]}}
    neighbour.answer = answering(allowed=False, status=status)
    response = await front(upstream_failure_policy="Ignore")(Phase.MUTATE, mutated=OURS)
    assert response["status"] == {"status": "Failure", **status}
    assert "patch" not in response


async def test_one_patch_holds_both_mutations(front, neighbour):
    # The API server takes a replace of a missing key for an add, and webhooks rely on that.
    operations = [{"op": "move", "from": "/data/ours", "path": "/data/moved"}]
    neighbour.answer = answering(**patch_fields(*operations, {"op": "replace", "path": "/data/new", "value": "3"}))
    response = await front()(Phase.MUTATE, mutated=OURS)
    assert json.loads(neighbour.requests[0].body)["request"]["object"] == OURS
    assert apply_patch(OBJECT, patch_of(response))["data"] == {"a": "1", "moved": "2", "new": "3"}


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


FAILURES = {
    "not JSON": lambda call: call.reply(MARKER.encode()),
    "not HTTP": lambda call: call.wfile.write(f"{MARKER}\r\n\r\n".encode()),
    "bad gzip": lambda call: call.reply(MARKER.encode() * 3, headers={"Content-Encoding": "gzip"}),
    "not a map": lambda call: call.reply([MARKER]),
    "no response": lambda call: call.reply({**review_of(call), "response": None}),
    "no kind": lambda call: call.reply({**review_of(call), "kind": MARKER}),
    "HTTP error": lambda call: call.reply(review_of(call, warnings=[MARKER]), 500),
    "redirect": lambda call: call.reply(review_of(call), 307, {"Location": f"/{MARKER}"}),
    "too large": answering(warnings=[MARKER * 1000]),
    "wrong uid": answering(uid=MARKER),
    "allowed is text": answering(allowed=MARKER),
    "allowed is a number": answering(allowed=1),
    "odd warning": answering(warnings=[{MARKER: 1}]),
    "odd annotation": answering(auditAnnotations={MARKER: 1}),
    "odd details": answering(allowed=False, status={"message": MARKER, "details": {"causes": 1}}),
    "no patchType": answering(patch="W10="),
    "no base64": answering(patchType="JSONPatch", patch=f"{MARKER}é"),
    "patch does not apply": answering(**patch_fields({"op": "remove", "path": f"/{MARKER}/a"})),
    "patch test fails": answering(**patch_fields({"op": "test", "path": f"/data/{MARKER}", "value": 1})),
    "patch leaves no object": answering(**patch_fields({"op": "replace", "path": "", "value": MARKER})),
    "patch copies without end": answering(
        **patch_fields(
            {"op": "add", "path": "/a", "value": ["x" * 1000]}, *[{"op": "copy", "from": "/a", "path": "/a/-"}] * 15
        )
    ),
    "patch is too deep": answering(**patch_fields({"op": "add", "path": "/deep", "value": nested(400)})),
}


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failure_denies_with_none_of_its_bytes(front, neighbour, failure):
    neighbour.answer = FAILURES[failure]
    with capture_logs() as logs:
        response = await front(max_upstream_reply=4000)(Phase.MUTATE)
    assert not response["allowed"]
    assert message_of(response).startswith("the upstream webhook failed: ")
    assert [(line["event"], line["uid"]) for line in logs] == [("upstream failed", response["uid"])]
    assert MARKER not in f"{response}{logs}"


@pytest.mark.parametrize(
    "extra",
    [{"patchType": "JSONPatch", "patch": "bm8="}, {"patchType": "JSONPatch"}, {"warnings": "one"}, {"status": "no"}],
)
async def test_a_denial_is_never_ignored_for_what_else_it_holds(front, neighbour, extra):
    neighbour.answer = answering(allowed=False, **extra)
    assert not (await front(upstream_failure_policy="Ignore")(Phase.MUTATE))["allowed"]


def chunked(body):
    return b"Transfer-Encoding: chunked\r\n\r\n%x;note\r\n%b\r\n0\r\nTrailer: 1\r\n\r\n" % (len(body), body)


FRAMINGS = {
    "chunked": lambda body: b"HTTP/1.1 200 OK\r\n" + chunked(body),
    "chunked gzip": lambda body: b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n" + chunked(gzip.compress(body)),
    "HTTP/1.0": lambda body: b"HTTP/1.0 200 OK\r\n\r\n" + body,
    "until it closes": lambda body: b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + body,
}


@pytest.mark.parametrize("framing", FRAMINGS)
async def test_any_framing_is_read_from_a_neighbour_that_closes_each_connection(front, neighbour, framing):
    def answer(call):
        call.wfile.write(FRAMINGS[framing](json.dumps(review_of(call)).encode()))
        call.close_connection = True

    neighbour.answer, forward = answer, front()
    assert [(await forward())["allowed"] for _ in range(3)] == [True] * 3


@pytest.mark.parametrize("pause", [0, 0.3], ids=["with data", "alone"])
async def test_a_malformed_chunk_fails_without_waiting_for_the_deadline(front, neighbour, pause):
    def answer(call):
        # More than the socket buffers, so that the head is read before the fault arrives.
        call.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n400000\r\n" + bytes(0x400000))
        call.server.service.closed.wait(pause)
        call.wfile.write(b"\r\nnot a size\r\n")
        call.hang()

    neighbour.answer = answer
    assert "not valid" in message_of(await front(upstream_timeout=20)())


async def test_a_resting_connection_that_speaks_unasked_is_dropped(front, neighbour):
    resting, dropped = threading.Event(), threading.Event()

    def answer(call):
        call.reply(review_of(call))
        resting.wait(20)
        call.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        with suppress(OSError):
            call.connection.recv(1)
        dropped.set()

    neighbour.answer = answer
    assert (await front()())["allowed"]
    resting.set()
    await soon(dropped.is_set, timeout=limits.KEEP_ALIVE - 5)


async def test_a_patch_is_a_failure_where_none_can_be(front, neighbour):
    neighbour.answer = answering(**patch_fields({"op": "add", "path": "", "value": {}}))
    assert "not valid" in message_of(await front()(Phase.VALIDATE))
    assert "does not apply" in message_of(await front()(Phase.MUTATE, operation="DELETE"))


async def test_the_sooner_of_two_deadlines_ends_the_call(front, neighbour):
    neighbour.answer = lambda call: call.hang()
    assert "in time" in message_of(await front(upstream_timeout=0.05)(seconds=600))
    assert "in time" in message_of(await front(upstream_timeout=600)(seconds=0.05))
    assert "in time" in message_of(await front()(seconds=-1))


async def test_an_ignored_failure_warns_and_keeps_our_patch(front, neighbour):
    neighbour.answer = FAILURES["patch does not apply"]
    response = await front(upstream_failure_policy="Ignore")(Phase.MUTATE, mutated=OURS)
    assert apply_patch(OBJECT, patch_of(response)) == OURS
    assert "does not apply" in response["warnings"][0]


async def test_the_upstream_may_be_loopback_but_never_a_forbidden_address(front, neighbour):
    network = PaperNetwork(neighbour)
    forward = front(network=network)
    for address in forbidden.ADDRESSES:
        network.names["neighbour.example"] = [address]
        assert not (await forward())["allowed"], address
    assert network.dialled == []
    network.names["neighbour.example"] = ["127.0.0.1"]
    assert (await forward())["allowed"]


async def test_its_ca_is_checked_and_reloaded(front, tmp_path, monkeypatch):
    monkeypatch.setattr(upstream_module, "_CA_CHECK_INTERVAL", -1)
    authority, ca_file = Authority(), tmp_path / "ca.crt"
    ca_file.write_bytes(Authority("other").pem)
    with Service(answering(), authority=authority, names=["neighbour.example"]) as secure:
        forward = front("https://neighbour.example", PaperNetwork(secure), upstream_ca=ca_file)
        assert not (await forward())["allowed"]
        for content in (authority.pem, b""):  # An unusable file leaves the last good CA in force.
            ca_file.write_bytes(content)
            assert (await forward())["allowed"]
    with pytest.raises(InputError, match="no PEM certificate"):
        front("https://neighbour.example", upstream_ca=ca_file)
    with pytest.raises(InputError, match="needs an https upstream"):
        front(upstream_ca=ca_file)


async def test_a_neighbour_on_loopback_can_keep_the_certificate_of_its_service(front, tmp_path):
    authority, ca_file, name = Authority(), tmp_path / "ca.crt", "webhook.payments.svc"
    ca_file.write_bytes(authority.pem)
    with Service(answering(), authority=authority, names=[name]) as secure:
        for server_name, allowed in (("", False), ("other.payments.svc", False), (name, True)):
            forward = front(secure.url, PaperNetwork(secure), upstream_ca=ca_file, upstream_server_name=server_name)
            assert (await forward())["allowed"] is allowed
    with pytest.raises(InputError, match="upstream-server-name needs an https upstream"):
        front(upstream_server_name=name)


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--upstream-server-name=neighbour:9443", "the host is malformed"),
        ("--upstream=neighbour:9443", "must begin with http"),
        ("--egress-listen=0.0.0.0:0", "not on loopback"),
        ("--egress-listen=:0", "not on loopback"),
    ],
)
def test_a_bad_setting_is_refused_by_name(capsys, flag, words):
    with pytest.raises(SystemExit):
        main(["serve", flag, "--help"])
    assert words in capsys.readouterr().err


async def test_an_answer_that_finds_no_memory_is_a_refusal_under_any_failure_policy(front, neighbour):
    def heavy(call):
        response = {"uid": json.loads(call.body)["request"]["uid"], "allowed": True, "extra": [{}] * 500_000}
        call.reply({"kind": "AdmissionReview", "apiVersion": "admission.k8s.io/v1", "response": response})

    neighbour.answer, forward = heavy, front(upstream_failure_policy="Ignore")
    assert (await forward())["allowed"]
    with pytest.raises(LimitExceeded, match="max-memory"):
        await forward(memory=16 << 20)
