"""Every verdict of `cases/` through `serve`. docker-registry comes from Debian, and must be on the PATH."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

from proxy.rules.patch.json_patch import apply_patch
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
    if not shutil.which("docker-registry"):
        pytest.skip("docker-registry is not installed")
    folder, port = tmp_path_factory.mktemp("images") / "run", four_free_ports()
    path = [Path(each).parent for each in (sys.executable, tool("cosign"), tool("crane"))]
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
    pod = pod | {"metadata": pod["metadata"] | {"namespace": "default"}}
    mutation = proxy.review(pod, "/mutate")
    return mutation["allowed"] and proxy.allows(apply_patch(pod, reviews.patch_of(mutation)))


@pytest.mark.parametrize(
    ("policy", "offset"),
    [*((policy, 0) for policy in ADMITTED), ("key", 1), ("cel-key", 2), ("cel-keyless", 3), ("notary", 3)],
)
def test_verdicts(served, policy, offset):
    """The offsets are those of basic authentication, of tokens, and of the referrers API with redirects."""
    proxy, cases, port = served

    def read(name):
        return (cases / f"{name}.yaml").read_text().replace(f"127.0.0.1:{port}/", f"127.0.0.1:{port + offset}/")

    proxy.set_policies([read(policy)])
    pods = {pod["metadata"]["name"]: pod for pod in yaml.safe_load_all(read("pods"))}
    listed = set(ADMITTED[policy])
    assert len(pods) == 21
    assert {name for name in pods if admits(proxy, pods[name])} == (set(pods) - listed if "*" in listed else listed)
