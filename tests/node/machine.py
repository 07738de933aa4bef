"""A cluster with one real node. The control plane runs on loopback, and only the node is emulated."""

import hashlib
import json
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.ports import free_port
from tests.tools.programs import ROOT, tool

HERE = Path(__file__).parent
CACHE = (ROOT / ".tools" / "node").resolve()
RUN = CACHE / "run"
SHARE = RUN / "share"
API_ADDRESS = "10.0.2.100"
"""Where the guest finds the API server. QEMU leads it to the host's loopback."""
PATIENCE = 420
"""Seconds. An emulated node on a busy machine is slow, and only a failing stage waits this long."""


def until(check, what, timeout=PATIENCE):
    """Waits for a true value, and returns it. It asks seldom, to leave the processor to the guest."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"still waiting for {what} after {timeout} s"
        time.sleep(1)
    return value


def node_sh(command, *arguments):
    return [HERE / "node.sh", command, CACHE, *map(str, arguments)]


def build_guest():
    subprocess.run(node_sh("build", Path(tool("kubelet")).parent), check=True)


def build_image(project):
    """The tag of the project's image, which is built unless one of the same sources is cached."""
    with tempfile.TemporaryDirectory() as folder:
        # From a copy, so that an edit during the build cannot end up under the wrong tag.
        for name in ("proxy", "config/policies", ".pins"):
            shutil.copytree(project / name, Path(folder, name), ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("Dockerfile", "pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(project / name, folder)
        digest = hashlib.sha256()
        for path in sorted(filter(Path.is_file, Path(folder).rglob("*"))):
            digest.update(bytes(path.relative_to(folder)) + path.read_bytes())
        tag = f"sources-{digest.hexdigest()[:12]}"
        if not (CACHE / "images" / f"{tag}.tar").exists():
            built = subprocess.run(node_sh("image", folder, tag), capture_output=True, text=True)
            assert built.returncode == 0, built.stdout + built.stderr
    return tag


def load_image(tag):
    if not (SHARE / f"{tag}.loaded").exists():
        (SHARE / f"{tag}.wanted").touch()
        until((SHARE / f"{tag}.loaded").exists, f"the node to import {tag}")


class NodeControlPlane(Cluster):
    """It reaches Services and the kubelet only through the tunnel at `tunnel_socket`, which ends in the guest."""

    def __init__(self, tunnel_socket):
        super().__init__(RUN, controllers=True)
        self.authority.write(self.folder, "127.0.0.1", API_ADDRESS, "10.96.0.1")
        node_token = secrets.token_hex(16)
        users = f"{self.tokens['admin']},admin,admin,system:masters\n{node_token},system:node:node,node,system:nodes\n"
        tunnel = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": str(tunnel_socket)}}}
        egress = {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": "cluster", "connection": tunnel}],
        }
        self._apiserver_flags = (
            f"--advertise-address={API_ADDRESS}",
            "--endpoint-reconciler-type=lease",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=Node",
            f"--token-auth-file={self._write('node-tokens.csv', users)}",
            f"--egress-selector-config-file={self._write('egress.json', json.dumps(egress))}",
            "--kubelet-preferred-address-types=InternalIP",
        )
        self._share_kubeconfig("node", node_token)
        self._share_kubeconfig("admin", self.tokens["admin"])

    def start_controllers(self):
        super().start_controllers()
        self._spawn("kube-scheduler", f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")

    def _share_kubeconfig(self, name, token):
        config = json.loads(self._write_kubeconfig(f"{name}.conf", {name: token}).read_text())
        server = {"server": f"https://{API_ADDRESS}:{self.port}", "certificate-authority": "ca.crt"}
        config["clusters"][0]["cluster"] = server
        shutil.copy(self.ca_file, SHARE)
        (SHARE / f"{name}.conf").write_text(json.dumps(config))


class RunningCluster(Cluster):
    """The calls of a Cluster, on one that `boot` started in this or in another process."""

    def __init__(self):
        self.folder, self.kubeconfig = RUN, RUN / "kubeconfig"
        config = json.loads(self.kubeconfig.read_text())
        self.server = config["clusters"][0]["cluster"]["server"]
        self.port = int(self.server.rpartition(":")[2])
        self.tokens = {each["name"]: each["user"]["token"] for each in config["users"]}
        self._tls = ssl.create_default_context(cafile=RUN / "ca.crt")
        self._resources = {}


def is_running():
    """Whether an earlier `--keep` still holds a cluster."""
    try:
        socket.create_connection(("127.0.0.1", RunningCluster().port)).close()
    except OSError:
        return False
    return True


@contextmanager
def _process(command, log):
    with (RUN / log).open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def boot():
    """Entered once the node is Ready. The logs of the last run stay in RUN."""
    shutil.rmtree(RUN, ignore_errors=True)
    (SHARE / "logs").mkdir(parents=True)
    RUN.chmod(0o700)
    shutil.copy(HERE / "guest.sh", SHARE)
    with ExitStack() as stack:
        tunnel_socket, tunnel_port = Path(stack.enter_context(tempfile.TemporaryDirectory()), "tunnel"), free_port()
        cluster = NodeControlPlane(tunnel_socket)
        relay = ["socat", f"UNIX-LISTEN:{tunnel_socket},fork,backlog=128", f"TCP:127.0.0.1:{tunnel_port}"]
        stack.enter_context(_process(relay, "tunnel.log"))
        guest = stack.enter_context(_process(node_sh("boot", cluster.port, tunnel_port), "console.log"))
        stack.enter_context(cluster)

        def node_is_ready():
            assert guest.poll() is None, (RUN / "console.log").read_text(errors="replace")[-3000:]
            conditions = (cluster.get("/api/v1/nodes/node") or {}).get("status", {}).get("conditions", [])
            return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

        until(node_is_ready, "the node")
        yield
