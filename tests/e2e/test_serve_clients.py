"""Our connection handler with the HTTP clients of others. Each call must get its own answer on a reused connection."""

import json
import subprocess

import aiohttp
import pytest

from tests.support.proxy import Proxy
from tests.support.reviews import label_policy, pod, review

CASES = {"small": (0, True), "bad": (0, False), "large": (500_000, True), "past": (3_000_000, True), "next": (0, True)}
EXPECTED = [("small", True), ("bad", False), ("large", True), ("past", False), ("next", True)]
BODIES = [
    json.dumps(review({**pod(labels={"team": "a"} if good else {}), "padding": "x" * size}, uid=uid)).encode()
    for uid, (size, good) in CASES.items()
]


def verdicts(answers):
    return [(response["uid"], response["allowed"]) for response in (json.loads(each)["response"] for each in answers)]


def pieces(body):
    return [body[start : start + 7001] for start in range(0, len(body), 7001)]


@pytest.fixture(scope="module")
def proxy():
    with Proxy("--max-review-size=1Mi", policies=[label_policy()]) as running:
        yield running


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["-H", "Transfer-Encoding: chunked"],
        ["-H", "Expect: 100-continue", "--expect100-timeout", "100"],
        ["-H", "Connection: close"],
        ["-H", "Connection: Upgrade", "-H", "Upgrade: h2c"],
        ["--http1.0", "--no-alpn"],
    ],
    ids=["plain", "chunked", "expect", "close", "h2c", "1.0"],
)
def test_curl(proxy, tmp_path, options):
    (tmp_path / "ca").write_bytes(proxy.ca_pem)
    command = ["curl", "-sS"]
    for name, body in zip(CASES, BODIES, strict=True):
        (tmp_path / name).write_bytes(body)
        command += [*options, "--noproxy", "*", "--cacert", "ca", "--data-binary", f"@{name}", "-w", "\n"]
        command += [f"{proxy.url}/validate", "--next"]
    done = subprocess.run(command[:-1], cwd=tmp_path, capture_output=True, check=True, timeout=60)
    assert verdicts(done.stdout.splitlines()) == EXPECTED


@pytest.mark.parametrize("chunked", [False, True])
def test_http_client(proxy, chunked):
    connection, answers = proxy.connect(), []
    connection.connect()
    first = connection.sock

    def call(*request):
        connection.request(*request)
        response = connection.getresponse()
        return response.status, response.read()

    for body in BODIES:
        assert call("HEAD", "/healthz") == (200, b"")
        assert call("PUT", "/validate", pieces(body) if chunked else body)[0] == 405
        assert call("POST", "/validate", b"")[0] == 400
        answers.append(call("POST", "/validate", pieces(body) if chunked else body)[1])
    assert verdicts(answers) == EXPECTED
    assert connection.sock is first
    connection.close()


@pytest.mark.parametrize("options", [{}, {"chunked": True}, {"expect100": True}], ids=["plain", "chunked", "expect"])
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_aiohttp(proxy, options):
    answers = []
    async with aiohttp.ClientSession(proxy.url, connector=aiohttp.TCPConnector(ssl=proxy.tls_context())) as session:
        for body in BODIES:
            async with session.post("/other", data=body, **options) as response:
                assert (response.status, await response.read()) == (404, b"no such path\n")
            async with session.post("/validate", data=body, **options) as response:
                answers.append(await response.read())
    assert verdicts(answers) == EXPECTED
