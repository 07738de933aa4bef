"""Every verdict of `cases/` through `serve`."""

import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from copy import deepcopy
from http.client import HTTPConnection
from pathlib import Path

import pytest
import yaml

from proxy.rules.patch.json_patch import apply_patch
from proxy.signatures.oci import MANIFEST_TYPES
from tests.support import reviews
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.tools.programs import tool

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
LINES = [line.split() for line in (HERE / "cases/expected.txt").read_text().splitlines() if not line.startswith("#")]
ADMITTED = {policy: pods for policy, *pods in LINES}


def four_free_ports():
    while True:
        first = free_port()
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + 4):
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("images") / "run", four_free_ports()
    path = [Path(each).parent for each in (sys.executable, *map(tool, ("cosign", "crane", "docker-registry")))]
    env = {"PATH": os.pathsep.join([*map(str, path), os.environ["PATH"]]), "BASE_PORT": str(port), "HOME": str(folder)}
    subprocess.run([HERE / "signed-images.sh", "start", folder], env=env, check=True, stdout=subprocess.DEVNULL)
    origins = [f"{scheme}://127.0.0.1:{port + n}" for n, scheme in enumerate(("http", "https", "https", "http"))]
    trust = {"DOCKER_CONFIG": str(folder / "docker"), "SSL_CERT_FILE": str(folder / "keys/root.crt")}
    try:
        with Proxy(
            *(f"--allow-egress={each}" for each in origins), "--rule-timeout=9s", policies=[], env=trust
        ) as proxy:
            yield proxy, folder / "cases", port
    finally:
        subprocess.run([HERE / "signed-images.sh", "stop", folder], env=env, check=True)


def admits(proxy, pod):
    mutation = proxy.review(pod, "/mutate")
    return mutation["allowed"] and proxy.allows(apply_patch(pod, reviews.patch_of(mutation)))


def with_digests(pod, port):
    """As a user would pin it by hand."""
    pod = deepcopy(pod)
    for container in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())):
        if found := re.fullmatch(rf"127\.0\.0\.1:{port}/([^:@]+):([^@]+)", container["image"]):
            with closing(HTTPConnection("127.0.0.1", port)) as registry:
                accept = {"Accept": ",".join(MANIFEST_TYPES)}
                registry.request("HEAD", f"/v2/{found[1]}/manifests/{found[2]}", headers=accept)
                if digest := registry.getresponse().getheader("Docker-Content-Digest"):
                    container["image"] += f"@{digest}"
    return pod


@pytest.mark.parametrize(
    ("policy", "offset"),
    [*((policy, 0) for policy in ADMITTED), ("key", 1), ("cel-key", 2), ("cel-keyless", 3), ("notary", 3)],
)
def test_verdicts(served, policy, offset):
    """Through both webhooks, and through each that can decide alone.

    The offsets are those of basic authentication, of tokens, and of the referrers API with redirects.
    """
    proxy, cases, port = served

    def read(name):
        return (cases / f"{name}.yaml").read_text().replace(f"127.0.0.1:{port}/", f"127.0.0.1:{port + offset}/")

    proxy.set_policies([read(policy)])
    pods = {pod["metadata"]["name"]: pod for pod in yaml.safe_load_all(read("pods"))}
    for pod in pods.values():
        pod["metadata"]["namespace"] = "default"
    listed = set(ADMITTED[policy])
    assert len(pods) == 21
    expected = set(pods) - listed if "*" in listed else listed
    assert {name for name in pods if admits(proxy, pods[name])} == expected
    if offset:
        return
    assert {name for name in pods if proxy.allows(with_digests(pods[name], port))} == expected
    if "verifyImages" in read(policy):
        assert {name for name in pods if proxy.allows(pods[name], "/mutate")} == expected
